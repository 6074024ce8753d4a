"""The review page: one HTML file for checking links or clusters."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import attrs
import polars as pl

from mmea import (
    FORMULA,
    Findings,
    Graph,
    GraphPair,
    Writer,
    compute_fingerprints,
    encode_attribute,
    not_negative,
    restrict_fingerprint,
)
from mmea_review.pairs import encode_reasons, rank_questions
from mmea_review.records import build_membership_table, build_record_table, compute_checksum

BLOCK_SIZE = 256
"""The number of records, or of pairs' reasons, in a compressed block. The page decompresses blocks on demand."""
GZIP_LEVEL = 4

Blocks = Iterator[tuple[str, str]]
"""The page's data as (block name, JSON text) tuples."""


class Review(Writer):
    """A page that asks about the most informative pairs. Its decisions download as a file of links.

    Args:
        pictured: The number of top-ranked pairs that are shown with images, which dominate the size of a page.
    """

    suffixes = (".html", ".htm")

    pictured: int = not_negative(default=5000)

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write a page of `links` alone, without values or candidates, to `path`."""
        _write_page(self._generate_blocks(_build_findings(links), partial=True), path)

    def show(self, findings: Findings, path: Path) -> None:
        """Write the page of `findings` to `path`."""
        _write_page(self._generate_blocks(findings, partial=False), path)

    def _generate_blocks(self, findings: Findings, partial: bool) -> Blocks:
        """Yield the data of the page for `findings`. A `partial` page has only the records that are in a link."""
        is_clustered = findings.clusters is not None
        graphs = findings.pair.graphs[: 1 if is_clustered else 2]
        candidates = rank_questions(findings.candidates())
        measure = "confidence" if "confidence" in candidates else "score"
        # The page indexes the records of both graphs in one sequence.
        first_right = 0 if is_clustered else len(findings.pair.left)
        pairs = candidates.select(
            "left", pl.col("right") + first_right, "linked", "known", "asked", value=pl.col(measure).round(6)
        )
        records = build_record_table(graphs, pairs, self.pictured, partial)
        metadata = _describe_decisions(findings, pairs, records, first_right) | {
            "clustered": is_clustered,
            "partial": partial,
            "measure": measure,
            "threshold": findings.threshold,
            "topK": findings.top_k,
            "firstRight": first_right,
            "attributeCodes": [sorted(map(encode_attribute, graph.attributes)) for graph in graphs],
            "blockSize": BLOCK_SIZE,
            "formula": FORMULA,
        }
        yield "metadata", json.dumps(metadata)
        yield "pairs", _encode_columns(pairs)
        yield "records", _encode_columns(records.drop("details").hstack(build_membership_table(findings).get_columns()))
        if not partial:
            yield "fingerprints", json.dumps(pl.concat(map(compute_fingerprints, graphs)).to_list())
        yield from _split_blocks("details", records["details"])
        yield from _split_blocks("reasons", encode_reasons(candidates, findings.reasons))


def _describe_decisions(
    findings: Findings, pairs: pl.DataFrame, records: pl.DataFrame, first_right: int
) -> dict[str, Any]:
    """Return the metadata on the input decisions of `findings`, with checksums of those and of `records`."""
    rejected = [[left, right + first_right] for left, right in findings.rejected.tolist()]
    accepted = pairs.filter("known").select("left", "right").sort(pl.all()).rows()
    return {
        "rejected": rejected,
        "unresolved": _restrict_unresolved(findings),
        "baseline": compute_checksum(json.dumps([accepted, sorted(rejected)])),
        "dataset": compute_checksum(f"{records['checksum'].sum()} {records['id'].str.join(' ').item()}"),
    }


def _restrict_unresolved(findings: Findings) -> list[list[str]]:
    """Return the unresolved decisions of `findings`, without fingerprint entries of columns that are ignored now."""
    side_codes = [set(map(encode_attribute, graph.attributes)) for graph in findings.pair.graphs]
    return [
        [left, right, decision, *map(restrict_fingerprint, fingerprints, side_codes, strict=True)]
        for left, right, decision, *fingerprints in findings.unresolved
    ]


def _split_blocks(name: str, rows: pl.Series) -> Blocks:
    """Yield the JSON texts `rows` as numbered blocks of the table `name`, except blocks that are all null."""
    for start in range(0, len(rows), BLOCK_SIZE):
        block = rows.slice(start, BLOCK_SIZE)
        if block.count():
            yield f"{name}{start // BLOCK_SIZE}", f"[{block.fill_null('null').str.join(',').item()}]"


def _build_graph(links: pl.DataFrame, side: int, end: str) -> Graph:
    """Return a graph of the entities in the column `end` of `links`, with their names if `links` has them."""
    no_triples = pl.DataFrame(schema=dict.fromkeys(("head", "relation", "tail"), pl.String))
    graph = Graph.from_tables(side, no_triples, entities=links[end])
    if f"{end}_name" not in links:
        return graph
    names = dict(links.select(end, f"{end}_name").iter_rows())
    return attrs.evolve(graph, names=pl.Series([names[entity] for entity in graph.entities], dtype=pl.String))


def _build_findings(links: pl.DataFrame) -> Findings:
    """Return the findings that `links` alone gives. The least confident link is asked first."""
    pair = GraphPair(_build_graph(links, 0, "left"), _build_graph(links, 1, "right"))
    measure = links.columns[2]
    candidates = links.select(
        measure,
        left=pair.left.rows(links["left"]),
        right=pair.right.rows(links["right"]),
        linked=True,
        known="known" if "known" in links else False,
        lesson=-pl.col(measure),
    )
    return Findings(links, pair, lambda rows: [[]] * len(rows), lambda: candidates)


def _encode_columns(table: pl.DataFrame) -> str:
    """Return `table` as JSON with an array for each column, which parses much faster than an object for each row."""
    return table.cast({pl.Boolean: pl.UInt8}).select(pl.all().implode()).write_ndjson()


def _render_template() -> Sequence[str]:
    """Return the HTML before and after the data, with the style sheet and the scripts inlined."""
    package = files(__package__)
    # An import map lets the scripts be ordinary modules within the one file.
    scripts = {
        script.name: "data:text/javascript;base64," + base64.b64encode(script.read_bytes()).decode()
        for script in package.iterdir()
        if script.name.endswith(".js")
    }
    html = package.joinpath("page.html").read_text()
    html = html.replace("/* style */", package.joinpath("page.css").read_text())
    html = html.replace("/* scripts */", json.dumps({"imports": scripts}, sort_keys=True))
    return html.split("<!-- data -->")


def _write_page(blocks: Blocks, path: Path) -> None:
    """Write the page with the data `blocks` to `path`."""
    head, tail = _render_template()
    with path.open("w") as file:
        file.write(head)
        for name, text in blocks:
            # Base64 text cannot close its script element.
            encoded = base64.b64encode(gzip.compress(text.encode(), GZIP_LEVEL, mtime=0)).decode()
            file.write(f'<script type="application/gzip" id="data-{name}">{encoded}</script>\n')
        file.write(tail)
