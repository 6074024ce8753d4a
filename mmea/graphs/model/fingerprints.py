"""Record fingerprints, which identify a record by its values where its identifier is only a row number.

A fingerprint is text such as `1of2.1f3a09bc44.77d2`. It opens with the record's rank among the records with equal
values, and their count. An entry for each attribute follows: a checksum of the attribute's name, then one of its values
unless it is empty. Ignored columns are not in the graph, and so leave no trace. Browsers and decision files store this
format, and the review page has a second implementation of `FingerprintIndex`.
"""

import zlib
from collections import defaultdict
from collections.abc import Container, Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.graph import Graph

ATTRIBUTE_CODE_LENGTH = 4
MAX_KEYED_ENTRY_COUNT = 12
"""The number of entries for a record with a key, whose fingerprint only tells it from one in another data set."""

Entries = dict[str, str]
"""The value checksums of a fingerprint by attribute checksum; "" for an empty cell."""


def find_numbered_records(graph: Graph) -> NDArray[np.bool_]:
    """Return the mask of the entities of `graph` whose identifier may be a row number.

    A merged or stored graph has no table layouts. There, identifiers count as row numbers if those of one source have
    no gaps.
    """
    if graph.reading is not None and all(layout.key for layout in graph.reading.layouts):
        return np.zeros(len(graph), bool)
    identifiers = graph.entities.cast(pl.String).rename("id").to_frame()
    parts = identifiers.select(pl.col("id").str.extract_groups(r"^(?<source>(?:[^/]+/)*)(?<number>[0-9]{1,9})$"))
    number = pl.col("number").cast(pl.Int64)
    # Saved row numbers, under an empty header, have gaps where the frame was filtered.
    is_consecutive = (number.max() <= pl.len()).over("source") | (graph.reading is not None)
    return parts.unnest("id").select(number.is_not_null() & is_consecutive).to_series().to_numpy()


def compute_fingerprints(graph: Graph) -> pl.Series:
    """Return the fingerprint of each entity of `graph`."""
    codes = pl.Series("code", [encode_attribute(name) for name in graph.attributes], pl.String)
    facts = pl.DataFrame({"row": graph.facts[:, 0], "code": codes.gather(graph.facts[:, 1]), "value": graph.values})
    facts = facts.drop_nulls().cast({"value": pl.String})
    checksums = np.fromiter(map(zlib.crc32, facts["value"].str.to_lowercase().cast(pl.Binary)), np.int64, len(facts))
    cells = facts.select("row", "code", checksum=checksums).group_by("row", "code").agg(pl.col("checksum").sum())
    # Format the low 24 bits as hexadecimal digits in one call, which polars cannot do.
    low_bytes = cells["checksum"].to_numpy().astype(">u4").view(np.uint8).reshape(-1, 4)[:, 1:]
    digits = np.frombuffer(low_bytes.tobytes().hex().encode(), "S6")
    cells = cells.with_columns(checksum=pl.Series(digits, dtype=pl.Binary).cast(pl.String))

    records = pl.DataFrame(
        {"row": np.arange(len(graph)), "id": graph.entities, "numbered": find_numbered_records(graph)}
    )
    all_cells = records.filter("numbered").select("row").join(codes.unique().to_frame(), how="cross")
    cells = cells.join(all_cells, ["row", "code"], "full", coalesce=True).sort("row", "code")
    entries = cells.group_by("row").agg(entries=pl.col("code") + pl.col("checksum").fill_null(""))
    records = records.join(entries, "row", "left", maintain_order="left")

    entry_list = pl.col("entries")
    entry_list = pl.when("numbered").then(entry_list).otherwise(entry_list.list.head(MAX_KEYED_ENTRY_COUNT))
    records = records.with_columns(entries=entry_list.list.join(".").fill_null(""))
    records = records.sort(pl.col("id").cast(pl.String).str.len_bytes(), "id")
    copy_rank = pl.int_range(1, pl.len() + 1).over("entries")
    fingerprint = pl.format("{}of{}.{}", copy_rank, pl.len().over("entries"), "entries")
    return records.select("row", fingerprint=fingerprint).sort("row")["fingerprint"]


def encode_attribute(name: str) -> str:
    """Return the checksum of the attribute `name`, ignoring case."""
    return f"{zlib.crc32(name.casefold().encode()) & 0xFFFF:04x}"


def restrict_fingerprint(fingerprint: str, attribute_codes: Container[str]) -> str:
    """Return `fingerprint` with only the entries of `attribute_codes`, so without those of newly ignored columns."""
    copy_rank, *entries = fingerprint.split(".")
    return ".".join([copy_rank, *(entry for entry in entries if entry[:ATTRIBUTE_CODE_LENGTH] in attribute_codes)])


def _parse_entries(fingerprint: str) -> Entries:
    """Return the entries of `fingerprint`."""
    entries = filter(None, fingerprint.split(".")[1:])
    return {entry[:ATTRIBUTE_CODE_LENGTH]: entry[ATTRIBUTE_CODE_LENGTH:] for entry in entries}


class FingerprintIndex:
    """Finds the numbered records of `graph` by fingerprints that were computed from another version of its data."""

    def __init__(self, graph: Graph) -> None:
        self._fingerprints = compute_fingerprints(graph)
        self._sources = graph.entities.str.replace(r"[^/]*$", "")
        rows = np.flatnonzero(find_numbered_records(graph))
        row_numbers = graph.entities.gather(rows).str.extract(r"([0-9]+)$").cast(pl.Int64)
        self._numbered_rows = rows[row_numbers.arg_sort().to_numpy()]
        self._codes = {encode_attribute(name) for name in graph.attributes}
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}

    def find_rows(self, identifier: str, fingerprint: str) -> list[int]:
        """Return the rows in the source of `identifier` that equal `fingerprint` in all attributes that both have."""
        entries = _parse_entries(restrict_fingerprint(fingerprint, self._codes))
        if not any(entries.values()):
            return []
        source = "".join(identifier.rpartition("/")[:2])
        rows = self._get_index(entries).get((source, *entries.values()), [])
        copy_rank, _, copy_count = fingerprint.partition(".")[0].partition("of")
        # Copies keep their order, so the rank tells them apart unless they are mixed with other records now.
        is_same_group = copy_count == str(len(rows)) or _parse_entries(fingerprint).keys() == self._codes
        ranked_rows = [row for rank, row in enumerate(rows, 1) if str(rank) == copy_rank]
        return ranked_rows if is_same_group and ranked_rows else rows

    def compute_agreement(self, row: int, fingerprint: str) -> float:
        """Return the share of the non-empty entries of `fingerprint` that the record at `row` still has."""
        current_entries = _parse_entries(self._fingerprints[row])
        entries = _parse_entries(restrict_fingerprint(fingerprint, self._codes))
        matches = [current_entries.get(code) == checksum for code, checksum in entries.items() if checksum]
        return sum(matches) / max(len(matches), 1)

    def _get_index(self, attribute_codes: Iterable[str]) -> dict[tuple[str, ...], list[int]]:
        """Return the numbered rows in table order, by their source and their checksums for `attribute_codes`."""
        codes = tuple(attribute_codes)
        if codes not in self._indexes:
            index = self._indexes[codes] = defaultdict(list)
            rows = self._numbered_rows
            records = zip(rows.tolist(), self._sources.gather(rows), self._fingerprints.gather(rows), strict=True)
            for row, source, fingerprint in records:
                entries = _parse_entries(fingerprint)
                index[source, *(entries.get(code, "") for code in codes)].append(row)
        return self._indexes[codes]
