"""Workbooks are read as their sheets show them, and tables are written without losing a cell."""

import csv
import datetime
import logging
import struct
import zipfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from python_calamine import load_workbook

from mmea import MMEAError
from mmea_formats.files.dispatch import read_grids
from mmea_formats.writers.tables import Csv, Tsv, Workbook

FIXTURE_DIRECTORY = Path(__file__).parent / "workbooks"


@pytest.fixture
def path(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mmea")
    return tmp_path / "g.xlsx"


@contextmanager
def create_sheet(path, rows, options=None):
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet = workbook.add_worksheet("People")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        yield workbook, sheet


def read_columns(path, sheet_name=None):
    (grid,) = read_grids(path, table=sheet_name)
    return grid.to_named_frame().to_dict(as_series=False)


def patch_archive(source, target, member, old, new):
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert old in contents[member]
    contents[member] = contents[member].replace(old, new)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return target


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (501, "00000", "00501"),
        (123456, "00000", "123456"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (7, '"AB"-000', "AB-007"),
        (0.155, "0%", "15.5%"),
        (1299.5, "#,##0.00", "1299.5"),
        (12.5, '0.0 "days"', "12.5"),
        (1.5e-10, "General", "0.00000000015"),
        (52.1234567891234, "General", "52.1234567891234"),
        (0.1 + 0.2, "General", "0.3"),
        (1234567890123456, "General", "1234567890123456"),
        (0.5625, "hh:mm", "13:30:00"),
        (1.5, "[h]:mm", "36:00:00"),
        (43831.5, "yyyy-mm-dd hh:mm", "2020-01-01 12:00:00"),
        (-5, "yyyy-mm-dd", "1899-12-25"),
        (True, "General", "true"),
    ],
)
def test_cells_keep_their_displayed_value(path, value, number_format, expected):
    with create_sheet(path, [["id", "value"], ["a"]]) as (workbook, sheet):
        sheet.write("B2", value, workbook.add_format({"num_format": number_format}))
    assert read_columns(path)["value"] == [expected]


def test_times_gain_no_date_in_the_1904_system(path):
    with create_sheet(path, [["day", "time"]], {"date_1904": True}) as (workbook, sheet):
        sheet.write("A2", datetime.date(2020, 1, 1), workbook.add_format({"num_format": "d/m/yy"}))
        sheet.write("B2", 0.5625, workbook.add_format({"num_format": "hh:mm"}))
    assert read_columns(path) == {"day": ["2020-01-01"], "time": ["13:30:00"]}


def test_merged_range_fills_each_of_its_records(path):
    with create_sheet(path, [["id", "town"], ["a"], ["b"], [], ["c", "Oslo"]]) as (_, sheet):
        sheet.merge_range("B2:B4", "Rome")
    assert read_columns(path) == {"id": ["a", "b", "c"], "town": ["Rome", "Rome", "Oslo"]}


@pytest.mark.parametrize("id_cells", ["A2:A3", "A2", "A3"])
def test_merged_headings_prefix_their_columns(path, id_cells):
    rows = [[], [], [None, "town", "zip", "town", "zip"], ["a", "Rome", 100, "Pisa", 561]]
    with create_sheet(path, rows) as (_, sheet):
        sheet.merge_range("A1:E1", "Our people")
        (sheet.merge_range if ":" in id_cells else sheet.write)(id_cells, "id")
        sheet.merge_range("B2:C2", "Home")
        sheet.merge_range("D2:E2", "Work")
    expected = {"id": ["a"], "Home town": ["Rome"], "Home zip": ["100"], "Work town": ["Pisa"], "Work zip": ["561"]}
    assert read_columns(path) == expected


def test_merged_headings_do_not_prefix_unique_columns(path):
    with create_sheet(path, [[], ["id", "first", "last"], ["a", "Ann", "Lee"]]) as (_, sheet):
        sheet.merge_range("B1:C1", "Name")
    assert read_columns(path) == {"id": ["a"], "first": ["Ann"], "last": ["Lee"]}


def test_only_numeric_cells_rule_out_a_thousands_point(path):
    with create_sheet(path, [["id", "text", "number"], ["a", "1.200", 1.234]]):
        pass
    assert read_grids(path)[0].decimal_columns == ["number"]


def test_merged_heading_without_subheadings_consumes_no_record(path):
    with create_sheet(path, [["id"], ["a", "Ann", "Lee"], ["b", "Bob", "Ray"]]) as (_, sheet):
        sheet.merge_range("B1:C1", "name")
    assert read_columns(path) == {"id": ["a", "b"], "name": ["Ann", "Bob"], "name (3)": ["Lee", "Ray"]}


@pytest.mark.parametrize("stored_result", [b"<v>0</v>", b"<v />", b"<v></v>", b""])
def test_uncalculated_formula_is_an_error(path, stored_result):
    with create_sheet(path, [["id", "first", "full"], ["a", "Ann", '=B2&" Lee"'], ["b", "Bob"]]):
        pass
    patch_archive(path, path, "xl/worksheets/sheet1.xml", b"</f><v>0</v>", b"</f>" + stored_result)
    with pytest.raises(MMEAError, match="formula in C2 has no stored result"):
        read_columns(path)


def test_calculated_formulas_and_uncalculated_totals_are_read(path):
    with create_sheet(path, [["id", "first", "full"], ["a", "Ann"]]) as (_, sheet):
        sheet.write_formula("C2", '=B2&" Lee"', None, "Ann Lee")
    assert read_columns(path)["full"] == ["Ann Lee"]
    with create_sheet(path, [["id", "count"], ["a", 2], ["b", 3], ["Total", "=SUM(B2:B3)"]]):
        pass
    assert read_columns(path)["count"][:2] == ["2", "3"]


def test_hidden_columns_and_sheets_are_left_out(path, caplog):
    with create_sheet(path, [["id", "ssn", "name"], ["a", "123", "Ann"], ["b", "456", "Bob"]]) as (workbook, sheet):
        sheet.set_column("B:B", None, None, {"hidden": True})
        hidden_sheet = workbook.add_worksheet("Salaries")
        hidden_sheet.write_column("A1", ["id", "a", "b"])
        hidden_sheet.write_column("B1", ["salary", 1, 2])
        hidden_sheet.hide()
    assert read_columns(path) == {"id": ["a", "b"], "name": ["Ann", "Bob"]}
    assert "hidden column 'ssn' is left out" in caplog.text
    assert "hidden sheet 'Salaries' is left out" in caplog.text
    assert read_columns(path, "Salaries")["salary"] == ["1", "2"]


def test_hidden_column_of_xlsb_is_left_out(tmp_path):
    visible, hidden = (struct.pack("<BB4IH", 60, 18, 0, 0, 1536, 0, flags) for flags in (2, 3))
    source = FIXTURE_DIRECTORY / "people.xlsb"
    path = patch_archive(source, tmp_path / "g.xlsb", "xl/worksheets/sheet1.bin", visible, hidden)
    assert list(read_columns(path)) == ["name", "born", "height"]


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_formatting_of_other_workbook_formats(suffix):
    """The fixtures, saved by xlwt and odfpy, have a hidden column, a merged range and the number format 00000."""
    columns = read_columns(FIXTURE_DIRECTORY / f"formatted.{suffix}")
    assert columns == {"id": ["a", "b"], "town": ["Rome", "Rome"], "zip": ["00501", "00502"]}


def test_long_cell_is_truncated_with_a_warning_and_the_row_is_complete(path, caplog):
    Workbook().write(pl.DataFrame({"id": ["a"], "notes": ["x" * 40_000], "town": ["Rome"]}), path)
    assert read_columns(path) == {"id": ["a"], "notes": ["x" * 32_767], "town": ["Rome"]}
    assert "truncated to Excel's limit of 32,767 characters, first B2 in the column 'notes'" in caplog.text


def test_table_wider_than_a_sheet_is_an_error(path):
    with pytest.raises(MMEAError, match="16,384 columns, and the table has 16,385"):
        Workbook().write(pl.DataFrame({str(index): [1] for index in range(16_385)}), path)
    assert not path.exists()


def test_workbook_keeps_values_as_typed(path):
    values = ["a\nb", "a  b\tc", "=1+1", "{=A1}", "007", "http://a.org", "<r>x</r>", "_x000D_", "a\x01b"]
    Workbook().write(pl.DataFrame({"value": values}), path)
    rows = load_workbook(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [value for (value,) in rows[1:]] == values


@pytest.mark.parametrize("writer", [Tsv(), Csv()])
def test_delimited_text_keeps_values_as_typed_and_escapes_formulas(tmp_path, caplog, writer):
    values = ["Flat 1\nX House", "a  b\tc", "a\rb", "-", "@ann"]
    writer.write(pl.DataFrame({"user_name": [*values, "\t=1+1"]}), tmp_path / "out")
    with (tmp_path / "out").open(newline="") as file:
        rows = list(csv.reader(file, delimiter=writer.separator))
    assert [value for (value,) in rows[1:]] == [*values, "'\t=1+1"]
    assert "1 values of the column 'user_name' look like formulas" in caplog.text
