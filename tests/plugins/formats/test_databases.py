import os
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest

import mmea
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.schema.table import ReadOptions
from mmea_formats.graphs.tables import Table

REGISTRY = mmea.Registry()
SHOP = """
    create table brands (id integer primary key, code integer unique, name text);
    create table products (id integer primary key, sku text, title text, brand integer references brands(code));
    insert into brands values (1, 3, 'Acme'), (2, 1, 'Bosch'), (3, 2, 'Canon');
    insert into products values (1, 'AX-1', 'Anvil', 3), (2, 'DR-7', 'Drill', 1), (3, 'LZ-3', 'Lens', 2),
        (4, 'SW-2', 'Saw', 1);
"""


@pytest.fixture(params=["sqlite", "duckdb"])
def create_database(request, tmp_path):
    def create(script):
        path = tmp_path / f"data.{request.param}"
        (create_sqlite if request.param == "sqlite" else create_duckdb)(path, script)
        return path

    return create


def create_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def create_duckdb(path, script):
    with duckdb.connect(path) as connection:
        connection.execute(script)
    return path


def read_database(path, table=None, **hints):
    return read_graph(REGISTRY, path, 0, Table(table=table), ReadOptions(**hints))


def get_values(graph, attribute):
    cells = graph.get_cells().filter(attribute=attribute)
    return dict(zip(graph.entities.gather(cells["entity"]), cells["value"], strict=True))


def get_edges(graph):
    return {(graph.entities[head], graph.entities[tail]) for head, _, tail in graph.triples.tolist()}


def test_foreign_key_to_a_unique_column_is_honored(create_database):
    graph = read_database(create_database(SHOP))
    assert get_values(graph, "brand") == {"1": "Acme", "2": "Bosch", "3": "Canon", "4": "Bosch"}
    assert get_edges(graph) == {("1", "brands/1"), ("2", "brands/2"), ("3", "brands/3"), ("4", "brands/2")}


def test_foreign_key_follows_a_key_option(create_database):
    barcodes = """
        create table barcodes (product integer references products(id), ean text);
        insert into barcodes values (2, 'x40'), (2, 'x41'), (1, 'x40');
    """
    graph = read_database(create_database(SHOP + barcodes), key="sku")
    assert get_values(graph, "ean") == {"DR-7": "x40; x41", "AX-1": "x40"}


def test_foreign_key_to_an_unread_table_is_no_relation(create_database):
    assert not get_edges(read_database(create_database(SHOP), "products"))


def test_composite_keys_identify_and_reference_rows(create_database):
    path = create_database("""
        create table branches (country integer, nr integer, town text, primary key (country, nr));
        create table people (tenant integer, id integer, name text, country integer, branch integer,
            primary key (tenant, id), foreign key (country, branch) references branches (country, nr));
        insert into branches values (49, 3, 'Berlin'), (49, 1, 'Hamburg'), (33, 1, 'Paris');
        insert into people values (1, 1, 'Ann', 49, 3), (1, 2, 'Bob', 49, 1), (2, 1, 'Cy', 33, 1), (2, 2, 'Di', 33, 1);
    """)
    graph = read_database(path)
    assert get_values(graph, "name") == {"1+1": "Ann", "1+2": "Bob", "2+1": "Cy", "2+2": "Di"}
    assert get_edges(graph) == {("1+1", "49+3"), ("1+2", "49+1"), ("2+1", "33+1"), ("2+2", "33+1")}
    graph = read_database(path, ignore=("tenant",))
    assert get_values(graph, "name") == {"1": "Ann", "2": "Bob", "3": "Cy", "4": "Di"}


def test_junction_table_becomes_relations(create_database):
    stock = """
        create table stock (product integer references products(id), maker integer references brands(id),
            primary key (product, maker));
        insert into stock values (1, 2), (1, 3);
    """
    graph = read_database(create_database(SHOP + stock))
    assert len(graph) == 7
    assert {("1", "brands/2"), ("1", "brands/3")} < get_edges(graph)


def test_ignored_key_is_replaced_in_foreign_keys(create_database):
    path = create_database("""
        create table people (ssn text primary key, name text);
        create table phones (owner text references people(ssn), phone text);
        insert into people values ('S-71', 'Ann'), ('S-93', 'Bob');
        insert into phones values ('S-93', '555'), ('S-93', '556'), ('S-71', '555');
    """)
    graph = read_database(path, ignore=("ssn",))
    assert get_values(graph, "phone") == {"Bob": "555; 556", "Ann": "555"}
    assert set(read_database(path, "phones", ignore=("ssn",)).values) <= {"555", "556"}


def test_unrelated_table_is_left_out(create_database, caplog):
    staff = "create table staff (id integer primary key, secret text); insert into staff values (1, 'hunter2');"
    path = create_database(SHOP + staff)
    assert "hunter2" not in read_database(path).values
    assert "'staff': is left out" in caplog.text
    assert read_database(path, key="staff/id").values.to_list() == ["hunter2"]


def test_view_is_read_only_if_named(create_database):
    path = create_database(SHOP + "create view tools as select id, title from products where brand = 1")
    assert get_values(read_database(path, "tools"), "title") == {"2": "Drill", "4": "Saw"}
    assert len(read_database(path)) == 7


def test_table_name_may_start_with_sqlite(tmp_path):
    script = "create table sqlitedata (id integer primary key, name text); insert into sqlitedata values (1, 'Ann')"
    assert read_database(create_sqlite(tmp_path / "data.db", script)).values.to_list() == ["Ann"]


@pytest.mark.parametrize("has_log", [False, True])
def test_wal_database_is_read_without_writing_to_its_directory(tmp_path, monkeypatch, has_log):
    source, directory = tmp_path / "data.db", tmp_path / "read_only"
    directory.mkdir()
    with closing(sqlite3.connect(source)) as connection:
        connection.executescript("pragma journal_mode = wal;" + SHOP + "pragma wal_checkpoint;" * (not has_log))
        for name in ["data.db", "data.db-wal"][: 1 + has_log]:
            (tmp_path / name).copy_into(directory)
    # Permissions do not restrict the root user.
    monkeypatch.setattr(os, "access", lambda path, mode: path != directory)
    assert len(read_database(directory / "data.db")) == 7
    assert len(list(directory.iterdir())) == 1 + has_log


def test_duckdb_schemas_are_kept_apart(tmp_path):
    script = "".join(
        f"create schema {schema}; create table {schema}.people (person_id text primary key, name text);"
        f"insert into {schema}.people values ('P1', '{name}');"
        for schema, name in (("a", "Ann"), ("b", "Bob"))
    )
    path = create_duckdb(tmp_path / "data.duckdb", script)
    assert set(read_database(path).entities) == {"P1", "b.people/P1"}
    assert read_database(path, "b.people").values.to_list() == ["Bob"]


def test_duckdb_types_are_converted(tmp_path):
    script = """
        create table events as select 'e1' as id, timestamptz '2020-01-01 23:30:00-02' as moment,
            timestamp 'infinity' as until, [date '-infinity', date '2020-02-03'] as days, 'inf'::double as size,
            [interval 2 days, interval 1 hour] as spans,
            {'end': timestamptz 'infinity', 'gap': interval 3 days} as info,
            timestamp '2020-03-04' as midnight
    """
    cells = read_database(create_duckdb(tmp_path / "data.duckdb", script)).get_cells()
    assert dict(cells.select("attribute", pl.col("value")).rows()) == {
        "moment": "2020-01-02 01:30:00",
        "days": "2020-02-03",
        "spans": "2 days; 01:00:00",
        "info.gap": "3 days",
        "midnight": "2020-03-04",
    }
