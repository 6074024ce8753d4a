"""The `cluster` command: read any number of sources as one graph, cluster its records and write the clusters."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.components import Verdicts
from mmea.graphs.loading.dispatch import read_links, read_table
from mmea.graphs.loading.inputs import Inputs, Source, read_known_links, to_source_list
from mmea.graphs.model.graph import GraphPair, Indices, chained, no_links, positions
from mmea.graphs.output.writing import validate_output_paths
from mmea.graphs.schema.column_options import ColumnPairs, parse_type_options, resolve_attribute_pairs, split_names
from mmea.graphs.schema.table import Table
from mmea.matching.clusters import compute_pairwise_metrics, compute_sample_metrics
from mmea.matching.matcher import Task
from mmea.matching.method import DEFAULT_RECIPE, Solution
from mmea.runs.carryover import carry_over_added_records
from mmea.runs.clusters import CLUSTER_IDS_KEY, Clusters, add_cluster_ids, select_cluster_outputs, write_clusters
from mmea.runs.directory import Run
from mmea.runs.methods import load_method, load_or_solve_run, read_run_options, resolve_device, specify_run
from mmea.runs.records import StoredRecords
from mmea.support.errors import MMEAError, convert_system_errors, suggest_options, unknown

MAX_DUPLICATE_FREE_SOURCES = 60

type Evaluator = Callable[[Indices], dict[str, float]]
"""Computes the metrics of a clustering from the cluster ID of each record."""


@convert_system_errors()
@suggest_options
def cluster(
    *files: Source,
    out: str | Path | None = None,
    merged: str | Path | None = None,
    links: Source | Sequence[Source] = (),
    reference: Source | None = None,
    review: str | Path | None = None,
    run: str | Path | None = None,
    no_duplicates: Sequence[str] = (),
    key: str | None = None,
    types: ColumnPairs = (),
    ignore: Sequence[str] = (),
    correspond: ColumnPairs = (),
    agree: ColumnPairs = (),
    encoding: str | None = None,
    images: Sequence[str] = (),
    recipe: str | Path = DEFAULT_RECIPE,
    device: str = "auto",
    overwrite: bool = False,
    **overrides: Any,
) -> Clusters:
    """Find the records that describe the same entity, within one source or across any number.

    Args:
        files: The sources, in any format that `align` reads. A source is named after its file or, for a data frame,
            its position.
        out: The output table with each record's cluster: .tsv, .csv, .xlsx or .parquet.
        merged: An output table with one merged record for each cluster, and the provenance of each value.
        links: A file of known pairs, or of a review's decisions. With several sources, a record is SOURCE/ID in it.
        reference: The truth to evaluate the result against: a table with the columns `id` and `cluster`, a file of all
            true pairs, or a sample of accepted and rejected pairs.
        review: An .html file for a page on which to review the clusters.
        run: A directory in which to store the records and the model, for `mmea update` and `mmea explain`.
        no_duplicates: A source that contains no duplicates, or `all`. May be repeated, as may `links` and the options
            from `types` on.
        key: The key column; by default it is detected.
        types: COLUMN=TYPE, such as `zip=code`.
        ignore: A column to exclude.
        correspond: ONE=OTHER, two columns with the same meaning.
        agree: A column in which duplicates never differ.
        encoding: The encoding of the text files; by default it is detected.
        images: A directory of images that are named after the records, once for each source in turn.
        recipe: The method, by name or file. A run's recipe.yaml also supplies that run's column options.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        overwrite: Replace the output files if they exist, and `run` if it holds a different or damaged run.
        overrides: Any key of the recipe.
    """
    registry, link_sources, labels = Registry(trusting=True), to_source_list(links), _derive_source_labels(files)
    outputs = select_cluster_outputs(registry, out, merged, review, overwrite)
    stored_run = Run(Path(run)) if run else None
    output_paths = [*(path for path, _ in outputs.values()), *(stored_run.file_paths if stored_run else ())]
    validate_output_paths(output_paths, [*files, reference, recipe, *link_sources])
    stored_options = read_run_options(recipe, registry)
    duplicate_free_sources = _resolve_duplicate_free_sources(split_names(no_duplicates), labels) or tuple(
        index for index in stored_options.get("clean", ()) if index < len(labels)
    )
    method = load_method(recipe, overrides, registry)
    input_settings = {
        "left_key": key or stored_options.get("left_key"),
        "left_encoding": encoding or stored_options.get("left_encoding"),
        "types": stored_options.get("types", {}) | parse_type_options(types),
        "ignore": list(dict.fromkeys([*stored_options.get("ignore", ()), *split_names(ignore)])),
    }
    inputs = Inputs.from_settings(registry, input_settings, device)

    def embed_images(records: StoredRecords) -> StoredRecords:
        return attrs.evolve(
            records, graphs=(inputs.embed_graph_images(records.graphs[0], "images" in method.collect_inputs()),)
        )

    graph_by_label = inputs.read_sources(registry, dict(zip(labels, files, strict=True)), to_source_list(images))
    input_records = embed_images(StoredRecords.from_sources(graph_by_label))
    del graph_by_label  # the records hold a copy
    with stored_run.lock() if stored_run else nullcontext():
        records = carry_over_added_records(stored_run, input_records, inputs.ignore) if stored_run else input_records
        records = records if records is input_records else embed_images(records)
        pair = records.pair
        corresponding = resolve_attribute_pairs(
            "--correspond", correspond or stored_options.get("correspond", ()), pair
        )
        if correspond or "clusters" not in stored_options:  # a run of `cluster` stores both directions
            corresponding += tuple((right, left) for left, right in corresponding)
        agreeing = resolve_attribute_pairs("--agree", agree or stored_options.get("agree", ()), pair)
        evaluate = None if reference is None else _read_reference(registry, reference, records)
        known = _read_consistent_links(registry, link_sources, pair)
        task = Task(
            pair,
            train=known.same,
            valid=no_links(),
            seed=method.seed,
            device=resolve_device(method.matcher, device),
            rejected=known.different,
            correspond=corresponding,
            agree=agreeing,
            sources=records.sources,
            clean=duplicate_free_sources,
            kept=bool(run),
        )

        def solve(_checkpoint_path: Path | None = None) -> Solution:
            state = add_cluster_ids(method.matcher.cluster(task), records)
            return Solution(state, sorted(method.matcher.inputs_used(state)))

        if stored_run:
            data_settings = {"clusters": input_settings, "clean": list(duplicate_free_sources)}
            specification = specify_run(method, task, data_settings, input_records.pair.fingerprint())
            state = load_or_solve_run(stored_run, specification, task, records, solve, overwrite=overwrite)
        else:
            state = solve().state
    result = write_clusters(method.matcher, state, task, records, outputs, overwrite, known.unresolved_decisions)
    return attrs.evolve(result, metrics=evaluate(state[CLUSTER_IDS_KEY]) if evaluate else None)


def _derive_source_labels(files: Sequence[Any]) -> list[str]:
    """Name each of `files` by the shortest form of its path that makes all names distinct."""
    if not files:
        raise MMEAError("cluster: name at least one file, as in `mmea cluster customers.csv --out clusters.tsv`")
    paths = [
        Path(file).resolve() if isinstance(file, str | Path) else Path(str(position))
        for position, file in enumerate(files, 1)
    ]
    for labels in (
        [path.name.partition(".")[0] for path in paths],
        [path.name for path in paths],
        [f"{path.parent.name}-{path.name}" for path in paths],
        [str(path) for path in paths],
    ):
        if len(set(labels)) == len(paths):
            return labels
    raise MMEAError(f"{next(path for path in paths if paths.count(path) > 1)}: is given twice")


def _resolve_duplicate_free_sources(names: Sequence[str], labels: list[str]) -> tuple[int, ...]:
    """Return the indices into `labels` of the sources that `names` refer to, by label, path or `all`."""
    requested = {name if name in labels else Path(name).name.partition(".")[0] for name in names}
    if unknown_names := requested - {*labels, "all"}:
        raise unknown("--no_duplicates", "source", min(unknown_names), [*labels, "all"])
    indices = tuple(index for index, label in enumerate(labels) if label in requested or "all" in requested)
    if len(indices) > MAX_DUPLICATE_FREE_SOURCES:
        raise MMEAError(f"--no_duplicates: names {len(indices)} sources, but the limit is {MAX_DUPLICATE_FREE_SOURCES}")
    return indices


def _read_consistent_links(registry: Registry, link_sources: Sequence[Any], pair: GraphPair) -> Verdicts:
    """Read `link_sources`, and raise `MMEAError` if accepted pairs connect the records of a rejected pair."""
    known = read_known_links(registry, link_sources, pair)
    components = chained(len(pair.left), known.same)
    contradictions = known.different[components[known.different[:, 0]] == components[known.different[:, 1]]]
    if len(contradictions):
        left, right = pair.left.entities.gather(contradictions[0])
        raise MMEAError(f"--links: {left} and {right} are rejected, and yet joined by accepted pairs")
    return attrs.evolve(known, same=known.same[known.same[:, 0] != known.same[:, 1]])


def _read_reference(registry: Registry, reference: Any, records: StoredRecords) -> Evaluator:
    """Read `reference`. A file with rejected pairs is a sample, and says nothing about the pairs that it omits."""
    table = read_table(registry, reference)
    columns = {name.strip().lower(): name for name in (table.cells.columns if table else ())}
    if table and {"id", "cluster"} <= columns.keys():
        return partial(compute_pairwise_metrics, true_clusters=_parse_true_clusters(table, columns, records))
    verdicts = read_links(registry, reference, records.pair)
    if len(verdicts.different):
        return partial(compute_sample_metrics, accepted=verdicts.same, rejected=verdicts.different)
    return partial(compute_pairwise_metrics, true_clusters=chained(len(records.sources), verdicts.same))


def _parse_true_clusters(table: Table, columns: dict[str, str], records: StoredRecords) -> Indices:
    """Return each record's cluster in `table`, or -1. `columns` maps lowercase names to those of `table`."""
    graph, identifiers = records.pair.left, table.cells[columns["id"]]
    if "source" in columns and len(records.labels) > 1:
        rows = graph.rows(table.cells[columns["source"]] + "/" + identifiers)
    else:
        unqualified = records.graphs[0].entities
        unambiguous = unqualified.set(unqualified.is_duplicated(), None)
        rows = np.maximum(graph.rows(identifiers), positions(identifiers, unambiguous))
    is_resolved = rows >= 0
    message = "names no record, or one in each of several sources"
    table.report_rows(pl.Series(~is_resolved), message, not is_resolved.any())
    cluster_labels = table.cells[columns["cluster"]].rank("dense").cast(int).fill_null(-1).to_numpy()
    true_clusters = np.full(len(graph), -1)
    true_clusters[rows[is_resolved]] = cluster_labels[is_resolved]
    return true_clusters
