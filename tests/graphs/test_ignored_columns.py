import io
import random
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import mmea
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.model.column_names import match_column_names
from mmea.graphs.schema.table import ReadOptions

SECRET_PREFIX = "zq7x"


def generate_people(start, stop, secret_column="ssn"):
    rows = []
    for index in range(start, stop):
        rng = random.Random(index)
        name = " ".join("".join(rng.choices("abcdefghiklmnoprstu", k=6)).title() for _ in range(2))
        secret = f"{SECRET_PREFIX}{rng.randrange(10**8)}"
        rows.append({secret_column: secret, "id2": f"K{index}", "name": name, "email": f"{name[:6]}@example.org"})
    return pl.DataFrame(rows)


def read_all_output(directory):
    """Concatenate the files under `directory`, with arrays and the tables inside them decompressed."""
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    for path in directory.rglob("*.npz"):
        with np.load(path) as arrays:
            for content in (array.tobytes() for array in arrays.values()):
                is_parquet = content.startswith(b"PAR1")
                contents.append(pl.read_parquet(io.BytesIO(content)).write_csv().encode() if is_parquet else content)
    return b"".join(contents).decode(errors="ignore").replace("\0", "").lower()


def test_ignored_and_unrelated_values_appear_in_no_output(tmp_path):
    database, output = tmp_path / "crm.sqlite", tmp_path / "output"
    output.mkdir()

    def insert_people(people):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.executemany("insert into people values (?, ?, ?, ?)", people.rows())

    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(f"""
            create table people (ssn text primary key, id2 text, name text, email text);
            create table staff (id2 integer, name text, password_hash text);
            insert into staff values (1, 'root', '{SECRET_PREFIX}hash');
        """)
    insert_people(generate_people(0, 40))
    generate_people(20, 60, "S.S.N.").write_csv(tmp_path / "shop.csv")
    generate_people(60, 70, "Ssn").rename({"email": "E-Mail"}).write_csv(tmp_path / "batch.csv")
    files = {"out": output / "clusters.csv", "merged": output / "merged.csv", "review": output / "review.html"}

    mmea.cluster(database, tmp_path / "shop.csv", ignore=["ssn"], run=output / "run", **files)
    assert SECRET_PREFIX not in read_all_output(output)

    insert_people(generate_people(70, 75))
    mmea.update(output / "run", database, source="crm")
    result = mmea.update(output / "run", tmp_path / "batch.csv", source="shop", overwrite=True, **files)
    assert len(result.clusters) == 95
    assert "E-Mail" not in result.merged.columns
    assert generate_people(69, 70)["email"].item() in result.merged["email"]
    content = read_all_output(output)
    assert "example.org" in content
    assert SECRET_PREFIX not in content


def test_relation_to_an_ignored_key_holds_the_new_identifiers():
    people = generate_people(0, 20).with_columns(boss=pl.col("ssn").first())
    graph = read_graph(mmea.Registry(), people, 0, hints=ReadOptions(ignore=("ssn",)))
    assert set(graph.entities) == set(people["id2"])
    assert set(graph.entities.gather(graph.triples[:, 2])) == {"K0"}
    assert not graph.values.str.contains(SECRET_PREFIX).any()


def test_key_option_cannot_be_ignored():
    with pytest.raises(mmea.MMEAError, match="--key ssn is also passed to --ignore"):
        read_graph(mmea.Registry(), generate_people(0, 5), 0, hints=ReadOptions(key="ssn", ignore=("SSN",)))


def test_column_names_match_only_if_unambiguous():
    names = ["E-Mail", "STRASSE", "Price $", "town", "Town", "AB"]
    known_names = ["email", "Straße", "price €", "town", "a b", "a_b"]
    assert match_column_names(names, known_names) == {"E-Mail": "email", "STRASSE": "Straße"}
