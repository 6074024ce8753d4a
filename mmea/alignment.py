"""The `align` command: read two graphs, match them, select links and write them."""

from collections.abc import Container, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, get_args

import attrs
import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.components import Writer
from mmea.graphs.loading.dispatch import read_links
from mmea.graphs.loading.inputs import (
    Inputs,
    Source,
    list_input_paths,
    override_featurizer_device,
    read_known_links,
    to_source_list,
)
from mmea.graphs.model.findings import Findings
from mmea.graphs.model.graph import Links, no_links
from mmea.graphs.output.writing import select_writers, validate_output_paths, write_outputs
from mmea.graphs.schema.column_options import (
    ColumnPairs,
    append_output_columns,
    parse_type_options,
    resolve_attribute_pairs,
    resolve_output_columns,
    split_names,
)
from mmea.matching.links import (
    LinkSelection,
    build_link_table,
    compute_link_metrics,
    list_link_candidates,
    select_links,
)
from mmea.matching.matcher import Counterparts, Matcher, State, Task
from mmea.matching.method import DEFAULT_RECIPE
from mmea.runs.carryover import carry_over_added_records
from mmea.runs.directory import Run
from mmea.runs.methods import load_method, load_or_solve_run, read_run_options, resolve_device, specify_run
from mmea.runs.records import StoredRecords
from mmea.support.errors import MMEAError, convert_system_errors, suggest_options, unknown

REUSED_INPUT_OPTIONS = ("left_key", "right_key", "left_encoding", "right_encoding")
"""The options of `Inputs` that a run's `recipe.yaml` supplies as defaults, beside `types` and `ignore`."""


@attrs.frozen(eq=False)
class Alignment:
    """The result of `align`."""

    links: pl.DataFrame
    """The columns `left`, `right` and `confidence` or `score`, any entity names, and `known` if links were given."""
    sizes: tuple[int, int]
    """The entity count of each graph."""
    expected_precision: float | None
    """The mean confidence of the new links."""
    metrics: dict[str, float] | None
    """Precision, recall and F1 against the reference, their strict variants, and the underlying counts."""
    written: list[Path]
    """The paths of the output files."""
    correspondences: pl.DataFrame | None = None
    """The pairs of attributes whose values correspond, if the matcher learns any."""
    new_links: Links = attrs.field(factory=no_links, repr=False)
    """The predicted links, as rows of the graphs."""


@convert_system_errors()
@suggest_options
def align(
    left: Source,
    right: Source,
    *,
    out: str | Path | None = None,
    links: Source | Sequence[Source] = (),
    reference: Source | None = None,
    review: str | Path | None = None,
    run: str | Path | None = None,
    left_key: str | None = None,
    right_key: str | None = None,
    types: ColumnPairs = (),
    ignore: Sequence[str] = (),
    correspond: ColumnPairs = (),
    agree: ColumnPairs = (),
    columns: Sequence[str] = (),
    left_encoding: str | None = None,
    right_encoding: str | None = None,
    left_images: str | Path | None = None,
    right_images: str | Path | None = None,
    left_vectors: str | Path | None = None,
    right_vectors: str | Path | None = None,
    threshold: float | None = None,
    top_k: int | None = None,
    counterparts: Counterparts = "auto",
    recipe: str | Path = DEFAULT_RECIPE,
    device: str = "auto",
    overwrite: bool = False,
    **overrides: Any,
) -> Alignment:
    """Find the entities that two graphs share.

    Args:
        left: An RDF file, a table, a workbook, a database, or a directory of these. From Python, also a data frame.
        right: The same for the other graph.
        out: The output file. Its extension selects the format: .tsv, .csv, .xlsx, .parquet, .nt, .rdf or .sssom.tsv.
        links: A file of known links, or of a review's decisions. May be repeated.
        reference: A file of true links to evaluate the result against. The method never sees it.
        review: An .html file for a page on which to review the links.
        run: A directory in which to store the records and the model, for `mmea explain`, `mmea update` and reruns.
        left_key: The key column of the left rows; by default it is detected.
        right_key: The same for the right.
        types: COLUMN=TYPE, such as `zip=code`, `born=month_first` or `boss=relation`. May be repeated, as may the
            next four.
        ignore: A column to exclude.
        correspond: LEFT=RIGHT, two columns with the same meaning.
        agree: LEFT=RIGHT, two columns in which matching entities never differ.
        columns: A column of either graph to write beside the links.
        left_encoding: The text encoding of the left files, such as cp1250; by default it is detected.
        right_encoding: The same for the right.
        left_images: A directory of images that are named after the left entities.
        right_images: The same for the right.
        left_vectors: A table or .npz file of your own vectors, to compare instead of images.
        right_vectors: The same for the right.
        threshold: The minimum confidence of a link; by default 0.5.
        top_k: The maximum number of links of a left entity; by default its best match and that match's duplicates.
            Further matches also need a lower threshold.
        counterparts: The cardinality of the links, from left to right. With `auto`, it is estimated from the data.
        recipe: The method, by name or file. A run's recipe.yaml also supplies that run's column options.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        overwrite: Replace `out` and `review` if they exist, and `run` if it holds a different or damaged run.
        overrides: `left_reader`, `right_reader`, `image_features`, `writer`, or any key of the recipe.
    """
    registry, link_sources = Registry(trusting=True), to_source_list(links)
    writers = select_writers(registry, out, review, _pop_overrides(overrides, ["writer"]).get("writer"), overwrite)
    stored_options = read_run_options(recipe, registry)
    input_options = {
        "left_images": left_images,
        "right_images": right_images,
        "left_key": left_key,
        "right_key": right_key,
        "left_encoding": left_encoding,
        "right_encoding": right_encoding,
    }
    input_settings = {key: stored_options[key] for key in REUSED_INPUT_OPTIONS if key in stored_options}
    input_settings |= _pop_overrides(overrides, attrs.fields_dict(Inputs))
    input_settings |= {key: str(value) for key, value in input_options.items() if value}
    inputs = Inputs.from_settings(registry, input_settings, device, left_vectors, right_vectors).changed(
        types=stored_options.get("types", {}) | parse_type_options(types),
        ignore=list(dict.fromkeys([*stored_options.get("ignore", ()), *split_names(ignore)])),
    )
    origin = inputs.describe_origin(left, right)
    stored_run = Run(Path(run)) if run else None
    output_paths = [*writers, *(stored_run.file_paths if stored_run else ())]
    validate_output_paths(output_paths, [*list_input_paths(origin), reference, recipe, *link_sources])
    if _pop_overrides(overrides, ["data"]):
        raise MMEAError("--data: is an option of `mmea fit`. The graphs of `mmea align` are LEFT and RIGHT.")
    method = load_method(recipe, overrides, registry)
    matcher, resolved_device = method.matcher, resolve_device(method.matcher, device)
    selection = LinkSelection(threshold, top_k)
    selection.validate(matcher)
    counterparts = _resolve_counterparts(counterparts, stored_options)

    pair = inputs.read_pair(registry, left, right)
    corresponding = resolve_attribute_pairs("--correspond", correspond or stored_options.get("correspond", ()), pair)
    agreeing = resolve_attribute_pairs("--agree", agree or stored_options.get("agree", ()), pair)
    extra_columns = resolve_output_columns(split_names(columns), pair)
    with stored_run.lock() if stored_run else nullcontext():
        input_records = StoredRecords.from_pair(pair)
        records = carry_over_added_records(stored_run, input_records, inputs.ignore) if stored_run else input_records
        truth = None if reference is None else read_links(registry, reference, records.pair)
        known = read_known_links(registry, link_sources, records.pair)
        if matcher.needs_embeddings() and not len(known.same):
            raise MMEAError(f"the recipe {method.name} trains on known links. Pass --links, or use {DEFAULT_RECIPE}.")
        reads_images = "images" in method.collect_inputs()
        input_pair = inputs.embed_pair_images(pair, reads_images)
        pair = input_pair if records is input_records else inputs.embed_pair_images(records.pair, reads_images)
        task = Task(
            pair,
            train=known.same,
            valid=no_links(),
            seed=method.seed,
            device=resolved_device,
            rejected=known.different,
            correspond=corresponding,
            agree=agreeing,
            counterparts=counterparts,
            kept=bool(run),
        )
        with override_featurizer_device(method, str(resolved_device)):
            if stored_run:
                specification = specify_run(method, task, {"own": origin}, input_pair.fingerprint())
                records = attrs.evolve(records, graphs=pair.graphs)
                solve = partial(method.solve, task)
                state = load_or_solve_run(stored_run, specification, task, records, solve, overwrite=overwrite)
            else:
                state = method.solve(task).state

    result = write_links(matcher, state, task, writers, overwrite, selection, extra_columns, known.unresolved_decisions)
    if truth is None:
        return result
    metrics = compute_link_metrics(result.new_links, truth.same, known.same, truth.different)
    return attrs.evolve(result, metrics=metrics)


def write_links(
    matcher: Matcher,
    state: State,
    task: Task,
    writers: Mapping[Path, Writer],
    overwrite: bool,
    selection: LinkSelection,
    extra_columns: Mapping[str, tuple[int, int]] = frozendict(),
    unresolved_decisions: Sequence[tuple[str, ...]] = (),
) -> Alignment:
    """Select the links of `state` by `selection`, and write them with `extra_columns` through `writers`."""
    pair = task.pair
    new_links, scores = select_links(matcher, state, pair.sizes, task.train, task.rejected, task.device, selection)
    entities, names = [graph.entities for graph in pair.graphs], [graph.names for graph in pair.graphs]
    table = build_link_table(entities, names, task.train, new_links, scores, matcher.calibrated)
    table = append_output_columns(table, extra_columns, pair)
    findings = Findings(
        table,
        pair,
        reasons=partial(matcher.reasons, state, task),
        candidates=partial(list_link_candidates, matcher, state, task, new_links, scores, selection.top_k),
        rejected=task.rejected,
        threshold=selection.threshold,
        top_k=selection.top_k,
        unresolved=unresolved_decisions,
    )
    write_outputs({path: partial(writer.show, findings) for path, writer in writers.items()}, overwrite)
    expected_precision = float(scores.mean()) if matcher.calibrated and len(scores) else None
    correspondences = _get_value_correspondences(matcher, state, task)
    return Alignment(table, pair.sizes, expected_precision, None, list(writers), correspondences, new_links)


def _get_value_correspondences(matcher: Matcher, state: State, task: Task) -> pl.DataFrame | None:
    correspondences = matcher.correspondences(state, task)
    if correspondences is None or "source" not in correspondences:
        return None
    return correspondences.filter(pl.col("source") == "values")


def _resolve_counterparts(counterparts: Counterparts, stored_options: Mapping[str, Any]) -> Counterparts:
    if counterparts == "auto":
        counterparts = stored_options.get("counterparts", "auto")
    if counterparts not in get_args(Counterparts):
        raise unknown("--counterparts", "value", counterparts, get_args(Counterparts))
    return counterparts


def _pop_overrides(overrides: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """Remove and return the entries of `overrides` whose dotted key starts with one of `names`."""
    return {key: overrides.pop(key) for key in list(overrides) if key.partition(".")[0] in names}
