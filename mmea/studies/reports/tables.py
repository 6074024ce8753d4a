"""Construction of a study's tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

import attrs

from mmea.studies.reports.estimates import Estimate, estimate_mean, estimate_metric, estimate_paired_difference
from mmea.studies.reports.results import IMAGE_INPUT, METRIC_TITLES, Condition, DatasetKey, RunResult
from mmea.studies.reports.study import (
    IMAGE_TEST_SETS,
    Curve,
    Runs,
    Study,
    collect_published_metrics,
    compute_break_even_ratios,
    estimate_subset_hits,
    get_comparable_publication,
)
from mmea.studies.reports.table import Cell, Column, ReportTable, Row, RowGroup

METHOD_COLUMNS = [
    Column("Method"),
    Column("Matcher", is_detail=True),
    Column("Images", is_detail=True),
    Column("Seeds", "d", is_detail=True),
]
DIFFERENCE_METRICS = ("hits@1", "hits@10", "mrr")
INTERVAL_CAPTION = "Means over seeds ± half the 95% t interval."
SIGNIFICANCE_CAPTION = f"{INTERVAL_CAPTION} In bold, the interval excludes 0."

RowBuilder = Callable[[Condition, dict[str, Runs]], Iterable[Row]]
"""A function that returns the rows for one condition, given each method's runs under it."""


def build_tables(study: Study) -> dict[str, ReportTable]:
    """Return the nonempty tables of `study`, by kind."""
    tables = [
        _build_methods_table(study),
        _build_results_table(study),
        _build_break_even_table(study),
        _build_differences_table(study),
        _build_wrong_images_table(study),
        _build_image_breakdown_table(study),
        _build_degree_breakdown_table(study),
        _build_weights_table(study),
        _build_cost_table(study),
    ]
    return {table.name: attrs.evolve(table, name=f"{study.key}-{table.name}") for table in tables if table.groups}


def format_images_heading(condition: Condition) -> str:
    """Return the image ratio and the mask of `condition` as a heading."""
    images = "all images" if condition.image_ratio == 1 else f"image ratio {condition.image_ratio:g}"
    return f"{images} ({condition.mask} mask)" if condition.mask else images


def _format_dataset_heading(dataset: DatasetKey, wrong_images: float) -> str:
    parts = [str(dataset)]
    if dataset.seed_ratio is not None:
        parts.append(f"{100 * dataset.seed_ratio:g}% of links known")
    if wrong_images:
        parts.append(f"{100 * wrong_images:g}% wrong images")
    return ", ".join(parts)


def _build_methods_table(study: Study) -> ReportTable:
    rows = []
    for method, runs in study.runs_by_method.items():
        inputs = ", ".join(sorted({*run.inputs for run in runs}))
        rows.append(Row([method, runs[0].matcher, runs[0].schedule, inputs, len(runs)]))
    columns = [*map(Column, ("Method", "Matcher", "Schedule", "Inputs")), Column("Runs", "d")]
    groups = [RowGroup("", _get_group_keys(study), rows)]
    return ReportTable("methods", "Methods", "The inputs that each method reads.", columns, groups)


def _build_results_table(study: Study) -> ReportTable:
    def build_rows(_: Condition, methods: dict[str, Runs]) -> list[Row]:
        metric_columns = [
            _mark_best([estimate_metric(runs, metric) for runs in methods.values()], lower_is_better=metric == "mr")
            for metric in METRIC_TITLES
        ]
        rows = [
            Row([*_get_method_cells(runs), *cells])
            for runs, *cells in zip(methods.values(), *metric_columns, strict=True)
        ]
        return _insert_published_rows(rows, methods, list(METRIC_TITLES), required_metric="hits@1")

    columns = [Column(title, ",.1f" if metric == "mr" else ".3f") for metric, title in METRIC_TITLES.items()]
    caption = f"Test links, left to right. {INTERVAL_CAPTION} The best mean of each group is bold."
    return _build_condition_table(study, "results", "Results", caption, columns, build_rows)


def _build_differences_table(study: Study) -> ReportTable:
    def build_rows(condition: Condition, methods: dict[str, Runs]) -> Iterator[Row]:
        for method, runs in methods.items():
            gains = [study.estimate_gain(condition, method, metric) for metric in DIFFERENCE_METRICS]
            if gains[0]:
                yield Row([*_get_method_cells(runs, gains[0].count), study.baselines[method], *gains])

    columns = [Column("Baseline", is_detail=True)]
    columns += [Column(f"Δ {METRIC_TITLES[metric]}", "+z.3f") for metric in DIFFERENCE_METRICS]
    caption = f"Each run minus the baseline's run of the same seed and data. {SIGNIFICANCE_CAPTION}"
    return _build_condition_table(study, "differences", "Paired differences", caption, columns, build_rows)


def _build_wrong_images_table(study: Study) -> ReportTable:
    def build_rows(condition: Condition, methods: dict[str, Runs]) -> Iterator[Row]:
        if not condition.wrong_images:
            return
        for method, runs in methods.items():
            clean_runs = study.get_clean_runs(condition, method)
            if seeds := {run.seed for run in runs} & {run.seed for run in clean_runs}:
                paired_sides = [[run for run in side if run.seed in seeds] for side in (clean_runs, runs)]
                means = [estimate_metric(side, "hits@1") for side in paired_sides]
                differences = [estimate_paired_difference(runs, clean_runs, metric) for metric in ("hits@1", "mrr")]
                yield Row([*_get_method_cells(runs, len(seeds)), *means, *differences])

    columns = [Column("Hits@1 with none", ".3f"), Column("Hits@1", ".3f")]
    columns += [Column("Δ Hits@1", "+z.3f"), Column("Δ MRR", "+z.3f")]
    caption = f"Each run minus that of the same seed with no wrong images. {SIGNIFICANCE_CAPTION}"
    return _build_condition_table(study, "wrong-images", "The cost of wrong images", caption, columns, build_rows)


def _build_image_breakdown_table(study: Study) -> ReportTable:
    caption = (
        "By which ends of a test link have an image. TS1: both; TS2: at least one; TS3: exactly one; TS4: at most"
        f" one; TS5: neither. {INTERVAL_CAPTION}"
    )
    columns = [Column(name, ".3f") for name in IMAGE_TEST_SETS]
    build_rows = _create_row_builder(
        lambda runs: [estimate_subset_hits(runs, "images", labels) for labels in IMAGE_TEST_SETS.values()]
    )
    return _build_condition_table(study, "by-images", "Hits@1 by images", caption, columns, build_rows)


def _build_degree_breakdown_table(study: Study) -> ReportTable:
    caption = f"By the lower degree of a test link's two ends. {INTERVAL_CAPTION}"
    columns = [Column(f"Degree {label}", ".3f") for label in study.degree_labels]
    build_rows = _create_row_builder(
        lambda runs: [estimate_subset_hits(runs, "degree", [label]) for label in study.degree_labels]
    )
    return _build_condition_table(study, "by-degree", "Hits@1 by degree", caption, columns, build_rows)


def _build_weights_table(study: Study) -> ReportTable:
    caption = f"Each modality's mean share of the joint embedding. {INTERVAL_CAPTION}"
    columns = [Column(name, ".3f") for name in study.modalities]
    build_rows = _create_row_builder(
        lambda runs: [estimate_mean(run.modality_weights.get(name) for run in runs) for name in study.modalities]
    )
    return _build_condition_table(study, "weights", "Modality weights", caption, columns, build_rows)


def _build_cost_table(study: Study) -> ReportTable:
    def build_row(runs: Runs) -> Row:
        devices = ", ".join(sorted({run.device for run in runs}))
        mean_count = estimate_mean(run.parameter_count for run in runs)
        parameter_count = round(mean_count.mean) if mean_count else None
        seconds = estimate_mean(run.seconds for run in runs)
        return Row([*_get_method_cells(runs), devices, parameter_count, seconds, estimate_metric(runs, "mrr")])

    def build_rows(_: Condition, methods: dict[str, Runs]) -> list[Row]:
        rows = [build_row(runs) for runs in methods.values()]
        return _insert_published_rows(rows, methods, ["device", "parameters", "seconds", "mrr"], "seconds")

    columns = [Column("Device", is_detail=True), Column("Parameters", ",.0f")]
    columns += [Column("Seconds", ",.1f"), Column("MRR", ".3f")]
    caption = f"The time is that of a whole run. {INTERVAL_CAPTION}"
    return _build_condition_table(study, "cost", "Parameters and time", caption, columns, build_rows)


def _build_break_even_table(study: Study) -> ReportTable:
    groups = []
    ratios_by_method: dict[str, list[float | None]] = {}
    for (dataset, wrong_images), curves in study.curves.items():
        rows = []
        masks: set[str] = set()
        for method, curve in curves.items():
            if image_runs := _select_runs_with_images(curve):
                rows.append(_build_break_even_row(curve, image_runs[-1]))
                masks |= {runs[0].condition.mask for runs in image_runs} - {""}
                if not wrong_images:
                    ratios_by_method.setdefault(method, []).append(compute_break_even_ratios(curve)[0])
        mask = " and ".join(sorted(masks))
        heading = _format_dataset_heading(dataset, wrong_images) + (f" ({mask} masks)" if mask else "")
        groups.append(
            RowGroup(heading, {**_get_group_keys(study, dataset), "Wrong images": wrong_images, "Mask": mask}, rows)
        )
    if len(study.datasets) > 1:
        heading = f"Mean over the {len(study.datasets)} data sets"
        rows = list(_build_mean_break_even_rows(study, ratios_by_method))
        groups.append(RowGroup(heading, _get_group_keys(study) | {"Data": heading}, rows))
    columns = [*METHOD_COLUMNS, Column("Hits@1 at 0", ".3f")]
    columns += [Column(title, ".4g") for title in ("Break-even", "Ahead from", "Clearly from")]
    caption = (
        "Break-even: the lowest image ratio at which mean Hits@1 is above that at 0. Ahead from: the mean stays above"
        " at every larger ratio. Clearly from: so does the paired 95% interval. Only the ratios that were run count."
    )
    return _add_citations(study, ReportTable("break-even", "Break-even ratio", caption, columns, groups))


def _select_runs_with_images(curve: Curve) -> list[Runs]:
    """Return the runs of `curve` that read images, or an empty list if none can be paired with a run at ratio 0."""
    image_runs = [runs for ratio, runs in curve.items() if ratio and any(IMAGE_INPUT in run.inputs for run in runs)]
    is_comparable = 0 in curve and any(estimate_paired_difference(runs, curve[0], "hits@1") for runs in image_runs)
    return image_runs if is_comparable else []


def _build_break_even_row(curve: Curve, image_runs: Runs) -> Row:
    cells: list[Cell] = ["never" if ratio is None else ratio for ratio in compute_break_even_ratios(curve)]
    seed_count = len(curve[0])
    if seed_count == 1:
        cells[-1] = None  # A single seed has no confidence interval.
    return Row([*_get_method_cells(image_runs, seed_count), estimate_metric(curve[0], "hits@1"), *cells])


def _build_mean_break_even_rows(study: Study, ratios_by_method: dict[str, list[float | None]]) -> Iterator[Row]:
    dataset_keys = {(dataset.name, dataset.seed_ratio) for dataset in study.datasets}
    for method, ratios in ratios_by_method.items():
        if len(ratios) < len(study.datasets):
            continue
        reached_ratios = [ratio for ratio in ratios if ratio is not None]
        missing_count = len(ratios) - len(reached_ratios)
        mean = f"never on {missing_count}" if missing_count else fmean(reached_ratios)
        run = study.runs_by_method[method][0]
        yield Row([method, run.matcher, "yes", None, None, mean, None, None])
        publication = get_comparable_publication(run)
        if publication and run.schedule in publication.break_even:
            published_datasets, published_mean = publication.break_even[run.schedule]
            if published_datasets == dataset_keys:
                name = _format_published_name(run)
                yield Row([name, None, "yes", None, None, published_mean, None, None], is_published=True)


def _build_condition_table(
    study: Study, name: str, title: str, caption: str, columns: list[Column], build_rows: RowBuilder
) -> ReportTable:
    """Return a table with the method columns, then `columns`, and a group of rows for each condition of `study`."""
    groups = []
    for condition, methods in study.runs_by_condition.items():
        dataset_heading = _format_dataset_heading(condition.dataset, condition.wrong_images)
        keys = _get_group_keys(study, condition.dataset)
        keys |= {"Image ratio": condition.image_ratio, "Wrong images": condition.wrong_images, "Mask": condition.mask}
        rows = list(build_rows(condition, methods))
        groups.append(RowGroup(f"{dataset_heading}: {format_images_heading(condition)}", keys, rows))
    return _add_citations(study, ReportTable(name, title, caption, [*METHOD_COLUMNS, *columns], groups))


def _add_citations(study: Study, table: ReportTable) -> ReportTable:
    if not any(row.is_published for group in table.groups for row in group.rows):
        return table
    publications = filter(None, map(get_comparable_publication, study.results))
    sources = "; ".join(dict.fromkeys(publication.source for publication in publications))
    return attrs.evolve(table, caption=f"{table.caption} Rows marked (paper) were not measured here: {sources}.")


def _create_row_builder(compute_cells: Callable[[Runs], Sequence[Cell]]) -> RowBuilder:
    """Return a builder of one row for each method whose `compute_cells` are not all empty."""

    def build_rows(_: Condition, methods: dict[str, Runs]) -> Iterator[Row]:
        for runs in methods.values():
            cells = compute_cells(runs)
            if any(cells):
                yield Row([*_get_method_cells(runs), *cells])

    return build_rows


def _insert_published_rows(
    rows: list[Row], methods: dict[str, Runs], metrics: list[str], required_metric: str
) -> list[Row]:
    """Return `rows`, each followed by its method's published `metrics` if those include `required_metric`."""
    published_by_method = collect_published_metrics(runs[0] for runs in methods.values())
    merged_rows = []
    for row, (run, *_) in zip(rows, methods.values(), strict=True):
        merged_rows.append(row)
        published = published_by_method.get(run.method, {})
        if required_metric in published:
            cells = [_format_published_name(run), None, _format_image_usage([run]), None, *map(published.get, metrics)]
            merged_rows.append(Row(cells, is_published=True))
    return merged_rows


def _format_published_name(run: RunResult) -> str:
    assert run.publication
    schedule = "" if run.schedule == "staged" else f", {run.schedule}"
    return f"{run.publication.method}{schedule} (paper)"


def _mark_best(scores: list[Estimate | None], lower_is_better: bool) -> list[Estimate | None]:
    means = [score.mean for score in scores if score]
    best_mean = min(means) if lower_is_better else max(means)
    return [score and attrs.evolve(score, is_bold=len(scores) > 1 and score.mean == best_mean) for score in scores]


def _get_method_cells(runs: Runs, seed_count: int | None = None) -> list[Cell]:
    return [runs[0].method, runs[0].matcher, _format_image_usage(runs), seed_count or len(runs)]


def _format_image_usage(runs: Runs) -> str:
    count = sum(IMAGE_INPUT in run.inputs for run in runs)
    if count == len(runs):
        return "yes"
    return "some" if count else "no"


def _get_group_keys(study: Study, dataset: DatasetKey | None = None) -> dict[str, Cell]:
    keys: dict[str, Cell] = {"Protocol": study.protocol, "Text": study.text_description}
    if dataset:
        keys |= {"Data": str(dataset), "Seed ratio": dataset.seed_ratio}
    return keys
