"""Test how `update` recognizes the source, columns and rows of a batch."""

import polars as pl
import pytest
from synthetic_data import generate_duplicates, generate_people

import mmea
from mmea import MMEAError

CRM_TABLE = generate_people(100)
SHOP_TABLE = generate_duplicates(CRM_TABLE, "s").rename({"family": "surname", "born": "dob", "street": "address"})
KEYLESS_TABLE = CRM_TABLE.select("sex", pl.exclude("id", "sex"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(name, table):
    table.write_csv(name)
    return name


def count_by_source(result):
    return dict(result.clusters["source"].value_counts().rows())


def test_keyless_export_with_inserted_row_adds_only_that_row():
    table = pl.concat([KEYLESS_TABLE[1:], KEYLESS_TABLE[5]])
    before = mmea.cluster(table, run="run").clusters
    after = mmea.update("run", pl.concat([KEYLESS_TABLE[0], table])).clusters
    assert set(after["id"]) - set(before["id"]) == {"101"}
    assert len(after) == 101
    assert len(mmea.update("run", pl.concat([KEYLESS_TABLE[0], table, KEYLESS_TABLE[5]]).reverse()).clusters) == 102


def test_keyless_batch_keeps_its_copy_of_stored_row():
    mmea.cluster(KEYLESS_TABLE[:80], run="run")
    assert len(mmea.update("run", pl.concat([KEYLESS_TABLE[80:], KEYLESS_TABLE[3]])).clusters) == 101


@pytest.mark.parametrize("batch", [CRM_TABLE, CRM_TABLE[80:]], ids=["full export", "new rows"])
@pytest.mark.parametrize(
    "shop", [SHOP_TABLE, generate_duplicates(CRM_TABLE, "s")], ids=["other columns", "same columns"]
)
def test_source_is_recognized_under_another_file_name(batch, shop):
    mmea.cluster(write_table("crm.csv", CRM_TABLE[:80]), write_table("shop.csv", shop), run="run")
    assert count_by_source(mmea.update("run", write_table("march.csv", batch))) == {"crm": 100, "shop": 100}


def test_ambiguous_source_must_be_named():
    mmea.cluster(write_table("crm.csv", CRM_TABLE[:40]), write_table("shop.csv", CRM_TABLE[40:80]), run="run")
    with pytest.raises(MMEAError, match=r"crm, shop\. Pass --source"):
        mmea.update("run", write_table("march.csv", CRM_TABLE[80:]))
    assert count_by_source(mmea.update("run", "march.csv", new_source=True))["march"] == 20


@pytest.mark.parametrize(
    ("name", "batch"), [("cmr", CRM_TABLE[80:]), ("CRM", CRM_TABLE[80:]), ("customers", CRM_TABLE)]
)
def test_misspelled_source_is_rejected(name, batch):
    mmea.cluster(write_table("crm.csv", CRM_TABLE[:80]), write_table("shop.csv", SHOP_TABLE), run="run")
    with pytest.raises(MMEAError, match=f"unknown source '{name}'. Did you mean 'crm'"):
        mmea.update("run", batch, source=name)


def test_headers_match_regardless_of_case():
    mmea.cluster(pl.concat([CRM_TABLE, generate_duplicates(CRM_TABLE[:30], "a")]), run="run")
    batch = generate_duplicates(CRM_TABLE[50], "n")
    lookup = mmea.Lookup("run")
    assert lookup(batch.rename(str.upper).row(0, named=True)).equals(lookup(batch.row(0, named=True)))
    columns = mmea.update("run").merged.columns
    assert mmea.update("run", batch.rename(str.title)).merged.columns == columns


def test_merged_values_are_as_typed():
    addresses = [f"Flat {index}; X House; Block C" for index in range(39)] + ["Rose Cottage\nMill Lane"]
    table = generate_people(40).with_columns(street=pl.Series(addresses))
    table = table.with_columns(
        pl.when(pl.col("id").is_in(["p1", "p35"])).then(pl.lit("Null")).otherwise("family").alias("family")
    )
    mmea.cluster(table[:30], run="run")
    merged = mmea.update("run", table[30:]).merged
    assert set(merged["family", "street"].rows()) == set(table["family", "street"].rows())
