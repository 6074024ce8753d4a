"""The page's data about each record."""

import base64
import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import numpy as np
import polars as pl

from mmea import Findings, Graph, GraphPair, MMEAError, find_numbered_records, open_picture

MAX_RELATION_COUNT = 30
"""The number of relations that are shown for a record in each direction."""
MAX_IMAGE_COUNT = 3
THUMBNAIL_PIXELS = 160
JPEG_QUALITY = 85
SUMMARY_VALUE_COUNT = 3
MAX_SUMMARY_LENGTH = 80


def build_record_table(
    graphs: Sequence[Graph], pairs: pl.DataFrame, image_pair_count: int, partial: bool
) -> pl.DataFrame:
    """Return the `id`, `name`, `checksum`, `numbered` flag and JSON `details` of each record of `graphs`.

    Images are embedded for as many records as the first `image_pair_count` of `pairs` can hold.
    """
    table = pl.concat(describe_records(graph, partial) for graph in graphs)
    image_paths = [graph.image_files.get(row, ()) for graph in graphs for row in range(len(graph))]
    display_order = pl.Series(np.r_[pairs.select("left", "right").to_numpy().ravel(), np.arange(len(table))])
    illustrated = set(display_order.unique(maintain_order=True).head(2 * image_pair_count))
    images = [
        _encode_thumbnails(paths) if paths and row in illustrated else None for row, paths in enumerate(image_paths)
    ]
    table = table.with_columns(images=pl.Series(images, dtype=pl.List(pl.String)))
    details = pl.struct("keys", "values", "omitted", "images").struct.json_encode()
    return table.select("id", "name", "checksum", "numbered", details=details)


def describe_records(graph: Graph, partial: bool) -> pl.DataFrame:
    """Return the identity and the displayed statements of each record of `graph`, which if `partial` has no values."""
    rows, attributes = graph.facts.T
    keys = _get_local_names(graph.attributes).gather(attributes)
    facts = pl.DataFrame({"row": rows, "key": keys, "value": graph.values})
    value = pl.col("value")
    summaries = _aggregate_by_record(
        graph,
        facts.drop_nulls(),
        content=value.sort().str.join("\n"),
        summary=value.head(SUMMARY_VALUE_COUNT).str.join(", ").str.head(MAX_SUMMARY_LENGTH),
    ).with_columns(name=pl.lit(None, pl.String) if graph.names is None else graph.names)
    names = summaries.select(pl.coalesce("name", "summary", _get_local_names(graph.entities))).to_series()

    statements = pl.concat([facts.with_columns(value.fill_null(""), shown=True), *_list_relations(graph, names)])
    shown = pl.col("shown")
    details = _aggregate_by_record(
        graph, statements, keys=pl.col("key").filter(shown), values=value.filter(shown), omitted=(~shown).sum()
    )

    # A record without values is identified by the graph that contains it.
    without_images = attrs.evolve(graph, images=None)
    graph_checksum = "" if partial else GraphPair(without_images, without_images).fingerprint()
    contents = summaries.select(pl.coalesce("content", "name", pl.lit(graph_checksum))).to_series()
    return details.with_columns(
        id=graph.entities,
        name=names,
        checksum=pl.Series(map(compute_checksum, contents), dtype=pl.Int64),
        numbered=pl.Series(find_numbered_records(graph) & (not partial)),
    )


def _aggregate_by_record(graph: Graph, table: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
    """Return the aggregates `columns` of `table` by its column `row`, with a row for every record of `graph`."""
    all_rows = pl.DataFrame({"row": np.arange(len(graph))})
    return all_rows.join(table.group_by("row").agg(**columns), "row", "left", maintain_order="left")


def _list_relations(graph: Graph, names: pl.Series) -> list[pl.DataFrame]:
    """Return the outgoing and the incoming triples of `graph` as statements whose values are `names`."""
    heads, relations, tails = graph.triples.T
    tables = []
    for rows, neighbors, arrow in ((heads, tails, "→ "), (tails, heads, "← ")):
        keys = (arrow + _get_local_names(graph.relations)).gather(relations)
        edges = pl.DataFrame({"row": rows, "key": keys, "value": names.gather(neighbors)})
        tables.append(edges.with_columns(shown=pl.int_range(pl.len()).over("row") < MAX_RELATION_COUNT))
    return tables


def compute_checksum(content: str) -> int:
    """Return the checksum of `content`. Browsers store it with decisions, so the algorithm must not change."""
    return int.from_bytes(hashlib.blake2s(content.encode(), digest_size=4).digest())


def _get_local_names(iris: pl.Series) -> pl.Series:
    """Return the last segment of each of `iris`."""
    return iris.str.replace(r"^\w+://.*[/#]([^/#]+)$", "$1")


def _encode_thumbnails(paths: tuple[Path, ...]) -> list[str]:
    """Return the first images of `paths` as small base64 JPEG files."""
    thumbnails = []
    for path in paths[:MAX_IMAGE_COUNT]:
        # A corrupt image was reported when the images were embedded.
        with suppress(MMEAError), io.BytesIO() as file:
            open_picture(path, THUMBNAIL_PIXELS).save(file, "JPEG", quality=JPEG_QUALITY)
            thumbnails.append(base64.b64encode(file.getvalue()).decode())
    return thumbnails


def build_membership_table(findings: Findings) -> pl.DataFrame:
    """Return the `cluster` and `confidence` of each record of `findings` in graph order, or no columns for links."""
    if findings.clusters is None:
        return pl.DataFrame()
    graph, table = findings.pair.left, findings.links
    rows = graph.rows(table.select(pl.format("{}/{}", "source", "id")).to_series())
    if (rows < 0).any():
        rows = graph.rows(table["id"])
    confidence = table["confidence"].gather(np.argsort(rows)).cast(pl.Float64).round(4)
    return pl.DataFrame({"cluster": findings.clusters, "confidence": confidence})
