"""The formatting of worksheets that changes what they show, and that calamine does not report."""

import io
import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import attrs
lazy import xlrd

from mmea_formats.files.cell_values import parse_number_format

type CellIndex = tuple[int, int]
"""The zero-based row and column of a cell."""
type CellRange = tuple[CellIndex, CellIndex]
"""The first and the last cell of a rectangle."""

MAX_COLUMN_COUNT = 16_384
"""The number of columns in an Excel worksheet."""
BUILTIN_NUMBER_FORMATS = {"9": "0%", "10": "0.00%"}
XML_PREFIX = r"(?:\w+:)?"
CELL_START = rf'<{XML_PREFIX}c(?=\s)(?=[^>]*\sr="([A-Z]{{1,3}})([0-9]{{1,7}})")'
FORMULA_PATTERN = re.compile(
    rf"{CELL_START}([^>]*)(?<!/)>\s*<{XML_PREFIX}f\b[^>]*?(?:/>|>([^<]*)</[^>]*>)\s*"
    rf"(?:<{XML_PREFIX}(?:v|is)\b[^>]*?(?:/>|>([^<]*)))?"
)
NEGATIVE_NUMBER_PATTERN = re.compile(rf"{CELL_START}[^>]*>\s*<{XML_PREFIX}v>(-[0-9]+(?:\.[0-9]+)?)<")
XLSB_SHEET_RECORD, XLSB_COLUMN_RECORD, XLSB_SHEET_DATA_RECORD = 156, 60, 145
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@attrs.define
class SheetFormatting:
    """The formatting of one worksheet."""

    hidden_columns: set[int] = attrs.field(factory=set)
    number_formats: dict[CellIndex, str] = attrs.field(factory=dict)
    """The format codes that `parse_number_format` supports."""
    uncalculated_formulas: dict[CellIndex, str] = attrs.field(factory=dict)
    """The text of each formula that has no stored result."""
    negative_numbers: dict[CellIndex, float] = attrs.field(factory=dict)
    """The stored value of each negative cell, since calamine reads a negative date as a time of day."""
    date_epoch_year: int = 1900
    merged_ranges: list[CellRange] | None = None
    """The merged cells, for the one format in which calamine does not report them."""


def read_formatting(data: bytes) -> dict[str, SheetFormatting]:
    """Read the formatting of each sheet, by name, from the .xlsx, .xlsb, .ods or .xls file in `data`."""
    if not data.startswith(b"PK"):
        return _read_xls_formatting(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "content.xml" in archive.namelist():
            return _read_ods_formatting(archive)
        if "xl/workbook.bin" in archive.namelist():
            return _read_xlsb_formatting(archive)
        return _read_xlsx_formatting(archive)


def parse_column_letters(letters: str) -> int:
    """Convert column `letters` such as `AB` to a zero-based index."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _get_cell_index(match: re.Match[str]) -> CellIndex:
    """Return the cell that a `match` of `CELL_START` refers to."""
    return int(match[2]) - 1, parse_column_letters(match[1])


def _read_relationships(archive: zipfile.ZipFile, workbook_member: str) -> dict[str, str]:
    """Return the archive member that each relationship identifier of `workbook_member` refers to."""
    directory, name = posixpath.split(workbook_member)
    members = {member.lower().replace("\\", "/"): member for member in archive.namelist()}
    relationships = ElementTree.fromstring(archive.read(members[f"{directory}/_rels/{name}.rels".lower().lstrip("/")]))
    targets = {item.attrib["Id"]: posixpath.join(directory, item.attrib["Target"]) for item in relationships}
    return {key: members.get(posixpath.normpath(path).lstrip("/").lower(), path) for key, path in targets.items()}


def _read_xlsx_formatting(archive: zipfile.ZipFile) -> dict[str, SheetFormatting]:
    workbook_members = [name for name in archive.namelist() if re.search(r"(?i)(^|[/\\])workbook\d*\.xml$", name)]
    workbook = ElementTree.fromstring(archive.read(workbook_members[0]))
    members = _read_relationships(archive, workbook_members[0].replace("\\", "/"))
    style_formats = _read_xlsx_style_formats(archive)
    is_stale = any(_is_true(item.get("fullCalcOnLoad")) for item in workbook.iterfind("{*}calcPr"))
    is_1904 = any(_is_true(item.get("date1904")) for item in workbook.iterfind("{*}workbookPr"))
    sheets = {}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        member = next((members.get(value) for name, value in sheet.attrib.items() if name.endswith("}id")), None)
        if member not in archive.namelist():
            continue
        xml = archive.read(str(member)).decode(errors="replace")
        negative_cells = NEGATIVE_NUMBER_PATTERN.finditer(xml) if "v>-" in xml else iter(())
        sheets[sheet.attrib["name"]] = SheetFormatting(
            hidden_columns=_find_xlsx_hidden_columns(xml),
            number_formats=_find_xlsx_number_formats(xml, style_formats),
            uncalculated_formulas=_find_uncalculated_formulas(xml, is_stale),
            negative_numbers={_get_cell_index(match): float(match[3]) for match in negative_cells},
            date_epoch_year=1904 if is_1904 else 1900,
        )
    return sheets


def _is_true(attribute: str | None) -> bool:
    return attribute in ("1", "true")


def _read_xlsx_style_formats(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the supported number format of each cell style that has one, by the style's index."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    format_ids = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    style_codes = [codes.get(format_id, BUILTIN_NUMBER_FORMATS.get(format_id, "")) for format_id in format_ids]
    return {str(index): code for index, code in enumerate(style_codes) if parse_number_format(code)}


def _find_xlsx_hidden_columns(xml: str) -> set[int]:
    hidden_columns: set[int] = set()
    for tag in re.findall(rf"<{XML_PREFIX}col\s[^>]*>", xml[: xml.find("sheetData")]):
        attributes = dict(re.findall(r"""(\w+)=["']([^"']*)""", tag))
        if _is_true(attributes.get("hidden")) or float(attributes.get("width", 1)) == 0:
            first, last = max(int(attributes["min"]), 1), min(int(attributes["max"]), MAX_COLUMN_COUNT)
            hidden_columns.update(range(first - 1, last))
    return hidden_columns


def _find_xlsx_number_formats(xml: str, style_formats: dict[str, str]) -> dict[CellIndex, str]:
    if not style_formats:
        return {}
    cells = re.finditer(rf'{CELL_START}[^>]*\ss="({"|".join(style_formats)})"', xml)
    return {_get_cell_index(match): style_formats[match[3]] for match in cells}


def _find_uncalculated_formulas(xml: str, is_stale: bool) -> dict[CellIndex, str]:
    """Find the formulas in `xml` with no result. `is_stale` means that the workbook asks to be recalculated."""
    if not re.search(r"[<:]f[ >/]", xml):
        return {}
    formulas = list(FORMULA_PATTERN.finditer(xml))
    # XlsxWriter stores the placeholder 0 for every result.
    if not (is_stale and all(match[5] == "0" for match in formulas)):
        # A text result may be empty.
        formulas = [match for match in formulas if not match[5] and not re.search(r'\st="(str|inlineStr)"', match[3])]
    return {_get_cell_index(match): match[4] or "" for match in formulas}


def _iterate_xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the payload of each BIFF12 record in `data`."""
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        record_type = _read_varint(stream)
        yield record_type, stream.read(_read_varint(stream))


def _read_varint(stream: io.BytesIO) -> int:
    """Read an integer of up to four bytes, each with seven bits and a continuation bit."""
    value = 0
    for shift in range(0, 28, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if not byte & 0x80:
            break
    return value


def _read_xlsb_formatting(archive: zipfile.ZipFile) -> dict[str, SheetFormatting]:
    members = _read_relationships(archive, "xl/workbook.bin")
    sheets = {}
    for record_type, payload in _iterate_xlsb_records(archive.read("xl/workbook.bin")):
        if record_type == XLSB_SHEET_RECORD:
            # Two integers precede two length-prefixed UTF-16 strings: the relationship identifier and the name.
            id_end = 12 + 2 * struct.unpack_from("<I", payload, 8)[0]
            member = members[payload[12:id_end].decode("utf-16-le")]
            name = payload[id_end + 4 :].decode("utf-16-le")
            sheets[name] = SheetFormatting(_find_xlsb_hidden_columns(archive.read(member)))
    return sheets


def _find_xlsb_hidden_columns(data: bytes) -> set[int]:
    hidden_columns: set[int] = set()
    for record_type, payload in _iterate_xlsb_records(data):
        if record_type == XLSB_SHEET_DATA_RECORD:
            break
        if record_type == XLSB_COLUMN_RECORD:
            first, last, _width, _style, flags = struct.unpack_from("<4IH", payload)
            if flags & 1:
                hidden_columns.update(range(first, min(last + 1, MAX_COLUMN_COUNT)))
    return hidden_columns


def _read_xls_formatting(data: bytes) -> dict[str, SheetFormatting]:
    workbook = xlrd.open_workbook(
        file_contents=data,
        formatting_info=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
        logfile=io.StringIO(),
    )
    codes = {key: number_format.format_str or "" for key, number_format in workbook.format_map.items()}
    style_codes = {style.xf_index: codes.get(style.format_key, "") for style in workbook.xf_list}
    style_formats = {index: code for index, code in style_codes.items() if parse_number_format(code)}
    sheets = {}
    for sheet in workbook.sheets():
        hidden_columns = {index for index, column in sheet.colinfo_map.items() if column.hidden}
        number_formats = {
            (row_index, column_index): style_formats[cell.xf_index]
            for row_index in range(sheet.nrows if style_formats else 0)
            for column_index, cell in enumerate(sheet.row(row_index))
            if cell.xf_index in style_formats
        }
        sheets[sheet.name] = SheetFormatting(hidden_columns, number_formats)
    return sheets


def _read_ods_formatting(archive: zipfile.ZipFile) -> dict[str, SheetFormatting]:
    sheets = {}
    formatting = SheetFormatting(merged_ranges=[])
    row_index = column_index = 0
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{ODS_TABLE}table-column":
                column_end = column_index + _get_ods_count(element, "columns-repeated")
                if element.get(f"{ODS_TABLE}visibility") == "collapse":
                    formatting.hidden_columns.update(range(column_index, min(column_end, MAX_COLUMN_COUNT)))
                column_index = column_end
            elif element.tag == f"{ODS_TABLE}table-row":
                _add_ods_row(formatting, element, row_index)
                row_index += _get_ods_count(element, "rows-repeated")
                element.clear()
            elif element.tag == f"{ODS_TABLE}table":
                sheets[element.get(f"{ODS_TABLE}name", "")] = formatting
                formatting = SheetFormatting(merged_ranges=[])
                row_index = column_index = 0
    return sheets


def _get_ods_count(element: ElementTree.Element, name: str) -> int:
    """Return the attribute `table:number-NAME` of `element`, which defaults to 1."""
    return max(int(element.get(f"{ODS_TABLE}number-{name}", 1)), 1)


def _add_ods_row(formatting: SheetFormatting, row: ElementTree.Element, row_index: int) -> None:
    """Add the merged ranges, number formats and uncalculated formulas of `row` to `formatting`."""
    column_index = 0
    for cell in row:
        cell_index = (row_index, column_index)
        height, width = _get_ods_count(cell, "rows-spanned"), _get_ods_count(cell, "columns-spanned")
        if height * width > 1 and formatting.merged_ranges is not None:
            formatting.merged_ranges.append((cell_index, (row_index + height - 1, column_index + width - 1)))
        value_type = cell.get(ODS_VALUE_TYPE)
        displayed_text = "".join(cell.itertext())
        if value_type == "percentage":
            formatting.number_formats[cell_index] = "0%"
        elif value_type == "float" and re.fullmatch(r"0[0-9]+|[0-9]+(-[0-9]+)+", displayed_text):
            formatting.number_formats[cell_index] = re.sub("[0-9]", "0", displayed_text)
        elif value_type is None and not len(cell) and (formula := cell.get(f"{ODS_TABLE}formula")):
            formatting.uncalculated_formulas[cell_index] = formula.partition("=")[2]
        column_index += _get_ods_count(cell, "columns-repeated")
