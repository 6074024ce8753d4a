"""Conversion of a table with a known layout to identifiers, values and triples."""

from collections.abc import Callable

import attrs
import polars as pl

from mmea.graphs.model.graph import positions
from mmea.graphs.model.layout import TableLayout
from mmea.graphs.model.values.missing import PLACEHOLDER_VALUES
from mmea.graphs.schema.keys import generate_row_numbers
from mmea.graphs.schema.table import Table


@attrs.frozen(eq=False)
class TableRecords:
    """The content of one table after its layout is applied."""

    ids: pl.Series
    """The identifier of each row's entity."""
    values: pl.DataFrame
    """One column for each attribute."""
    triples: pl.DataFrame
    """The text columns `subject`, `predicate` and `object`."""
    layout: TableLayout
    kinds: dict[str, str]
    """The kinds that the file format declares, by attribute."""
    key_description: str = ""
    natural_key: str | None = None
    """The attribute that duplicates the identifiers. It is compared only if the other graph shares its values."""


def apply_layout(table: Table, layout: TableLayout, get_target_names: Callable[[pl.Series], pl.Series]) -> TableRecords:
    """Convert `table` by `layout`. `get_target_names` returns the names of the rows that a column references."""
    cells, key = table.cells, layout.key
    if key and layout.is_foreign_key:
        cells = (cells.explode(key) if cells[key].dtype == pl.List else cells).drop_nulls(key)
    ids = layout.prefix + (generate_row_numbers(len(cells)) if key is None else cells[key])
    triples = [_build_triples(ids, cells[name], prefix) for name, prefix in layout.relations.items() if name in cells]
    no_triples = _build_triples(ids[:0], ids[:0], "")
    values = [
        (get_target_names(cells[name]) if name in layout.relations else cells[name]).alias(attribute)
        for name, attribute in layout.attributes.items()
        if name in cells and not (name in layout.relations and cells[name].dtype == pl.List)
    ]
    kinds = {attribute: table.kinds[name] for name, attribute in layout.attributes.items() if name in table.kinds}
    return TableRecords(ids, pl.DataFrame(values), pl.concat([*triples, no_triples]), layout, kinds)


def look_up_names(keys: pl.Series, ids: pl.Series, names: pl.Series) -> pl.Series:
    """Return, for each of `keys`, the value of `names` in the first row of `ids` that has it, or null."""
    rows = pl.Series(positions(keys, ids.set(~ids.is_first_distinct(), None)))
    return names.gather(rows.set(rows < 0, None))


def _build_triples(ids: pl.Series, column: pl.Series, target_prefix: str) -> pl.DataFrame:
    """Build a triple from each of `ids` to each key in its cell of `column`, except for placeholders."""
    table = pl.DataFrame({"subject": ids, "object": column})
    table = (table.explode("object") if column.dtype == pl.List else table).drop_nulls()
    table = table.filter(~pl.col("object").is_in(PLACEHOLDER_VALUES) | pl.col("object").is_in(ids.implode()))
    return table.select("subject", predicate=pl.lit(column.name), object=target_prefix + pl.col("object"))
