"""The validation that every file of links goes through."""

import numpy as np
import polars as pl

from mmea import GraphPair, Links, Split, no_links
from mmea_formats.files.lines import Lines

LINK_ENDS: tuple[str, ...] = ("left", "right")
LINK_STRUCT = pl.struct(*LINK_ENDS)


def resolve_links(lines: Lines, pair: GraphPair) -> Links:
    """Return the distinct rows of `pair` that the columns `left` and `right` of `lines` name."""
    links = np.column_stack(
        [lines.resolve_entity_rows("left", pair.left, "left"), lines.resolve_entity_rows("right", pair.right, "right")]
    )
    is_first = LINK_STRUCT.is_first_distinct()
    lines.warn_if_any(~is_first, "the link of {left} and {right} is repeated, and counts once")
    # Within one graph, the links of a cluster share records.
    if pair.left is not pair.right:
        for end in LINK_ENDS:
            lines.warn_if_any(
                is_first & ~pl.col(end).is_first_distinct(), f"{{{end}}} has a second link; both are kept"
            )
    return np.unique(links, axis=0)


def resolve_split(train: Lines, valid: Lines | None, test: Lines, pair: GraphPair) -> Split:
    """Return the links of `train`, `valid` and `test` as rows of `pair`. A link in two of them is an error."""
    parts = [part for part in (train, valid, test) if part]
    for index, part in enumerate(parts):
        for earlier_part in parts[:index]:
            _validate_disjoint(part, earlier_part)
    return Split(
        resolve_links(train, pair), resolve_links(valid, pair) if valid else no_links(), resolve_links(test, pair)
    )


def _validate_disjoint(part: Lines, earlier_part: Lines) -> None:
    """Raise an error if `part` repeats a link of `earlier_part`, and warn if it repeats an entity."""
    file_name = earlier_part.path.name
    earlier_links = earlier_part.table.select(LINK_STRUCT).to_series().implode()
    part.raise_if_any(LINK_STRUCT.is_in(earlier_links), f"the link of {{left}} and {{right}} is in {file_name} as well")
    for end in LINK_ENDS:
        is_repeated = pl.col(end).is_in(earlier_part[end].implode())
        part.warn_if_any(is_repeated, f"{{{end}}} has another link in {file_name}; both are kept")
