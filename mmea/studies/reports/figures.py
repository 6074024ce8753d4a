"""Construction of a study's figures: the selection of data for each panel."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import attrs

from mmea.studies.reports.estimates import Estimate, estimate_mean, estimate_metric, estimate_paired_difference
from mmea.studies.reports.plotting import (
    PHONE_WIDTH,
    Panel,
    PlotFunction,
    Series,
    SeriesStyle,
    Styles,
    plot_grouped_bars,
    plot_lines,
    plot_stacked_bars,
    plot_training_curves,
    render_svg,
)
from mmea.studies.reports.results import METRIC_TITLES, Condition, DatasetKey, TrainingLog, read_training_log
from mmea.studies.reports.study import IMAGE_TEST_SETS, Curve, Study, collect_published_metrics, estimate_subset_hits
from mmea.studies.reports.tables import format_images_heading
from mmea.support.errors import MMEAError

MAX_PANEL_COUNT = 8
MAX_METHOD_COUNT = 20
MAX_BAR_GROUP_COUNT = 6
MIN_FIXED_TICK_COUNT = 3
DETAIL_IMAGE_RATIOS = (0.2, 0.4, 0.6)
"""The image ratios that the UMAEA paper analyzes in detail."""
PREFERRED_WRONG_IMAGE_FRACTIONS = (0.1, 0.2, 0.3, 0.5, 0.7, 1)
BAND_CAPTION = "Bands are 95% intervals over seeds."
ERROR_BAR_CAPTION = "Error bars are 95% intervals over paired seeds."


@attrs.frozen
class ReportFigure:
    """A rendered figure."""

    name: str
    caption: str
    svg: str
    narrow_svg: str
    """The single-column version, which the page shows on a phone."""


@attrs.define(slots=False)
class FigureBuilder:
    """The builder of the figures of `study`."""

    study: Study
    max_panel_count: int
    add_problem: Callable[[Path, object], None]
    """A callback for a run directory whose log is unreadable, and the cause."""
    _figures: dict[str, ReportFigure] = attrs.field(init=False, factory=dict)

    def build_figures(self) -> dict[str, ReportFigure]:
        """Render and return the nonempty figures, by kind."""
        self._add_curve_figures()
        self._add_difference_figures()
        self._add_breakdown_figures()
        self._add_training_figures()
        return self._figures

    def _add_curve_figures(self) -> None:
        has_zero_ratio = any(condition.image_ratio == 0 for condition in self.study.runs_by_condition)
        hint = "" if has_zero_ratio else " A break-even ratio needs runs at ratio 0."
        for kind, metric in (("curves", "hits@1"), ("curves-mrr", "mrr")):
            title = METRIC_TITLES[metric]
            caption = f"{title} against image ratio. {BAND_CAPTION}{hint}"
            self._add_figure(kind, caption, self._build_curve_panels(metric), plot_lines, ("Image ratio", title))

    def _add_difference_figures(self) -> None:
        series_names = {
            method: f"{method} \N{MINUS SIGN} {baseline}"
            for method, baseline in self.study.baselines.items()
            if method in self._styles
        }
        styles = {name: self._styles[method] for method, name in series_names.items()}
        caption = f"Hits@1 minus that of the baseline. {ERROR_BAR_CAPTION}"
        panels = self._build_gain_panels(series_names)
        self._add_figure("differences", caption, panels, plot_grouped_bars, ("Image ratio", "Δ Hits@1"), styles)

        caption = f"Hits@1 with wrong images, minus that with none. {ERROR_BAR_CAPTION}"
        panels = self._build_wrong_image_panels()
        self._add_figure("wrong-images", caption, panels, plot_grouped_bars, ("Wrong images", "Δ Hits@1"))

    def _add_breakdown_figures(self) -> None:
        caption = f"Hits@1 by which ends of a test link have an image, from both (TS1) to neither (TS5). {BAND_CAPTION}"
        panels = self._build_subset_panels("images", IMAGE_TEST_SETS)
        self._add_figure("by-images", caption, panels, plot_lines, ("Test links", "Hits@1"))

        caption = f"Hits@1 by degree. {BAND_CAPTION}"
        panels = self._build_subset_panels("degree", {label: [label] for label in self.study.degree_labels})
        self._add_figure("by-degree", caption, panels, plot_lines, ("The lower degree of a link", "Hits@1"))

        caption = "The learned modality weights, as means over seeds."
        styles = {name: SeriesStyle(index) for index, name in enumerate(self.study.modalities)}
        panels = self._build_weight_panels()
        self._add_figure("weights", caption, panels, plot_stacked_bars, ("Share of the joint embedding", ""), styles)

    def _add_training_figures(self) -> None:
        logs = {condition: self._read_logs(condition) for condition in self._detail_conditions[: self.max_panel_count]}
        caption = "The first seed's loss, min-max scaled to [0, 1]. Each stage may have other terms."
        panels = self._build_training_panels(logs, _normalize_losses)
        self._add_figure("training-loss", caption, panels, plot_training_curves, ("Epoch", "Scaled loss"))

        caption = "The first seed's MRR on the validation links."
        panels = self._build_training_panels(logs, _get_validation_mrrs)
        self._add_figure("training-mrr", caption, panels, plot_training_curves, ("Epoch", "Validation MRR"))

    def _add_figure(
        self,
        kind: str,
        caption: str,
        candidate_panels: Iterable[Panel],
        plot: PlotFunction,
        axis_labels: tuple[str, str],
        styles: Styles | None = None,
    ) -> None:
        limit = MAX_PANEL_COUNT if kind == "curves" else self.max_panel_count
        panels = list(islice((panel for panel in candidate_panels if panel.series), limit + 1))
        if not panels:
            return
        if len(panels) > limit or (plot is plot_training_curves and len(self._detail_conditions) > limit):
            caption += f" Only the first {limit} panels are drawn."
        if len(self.study.runs_by_method) > MAX_METHOD_COUNT:
            caption += f" Only the first {MAX_METHOD_COUNT} methods are drawn."
        name = f"{self.study.key}-{kind}"
        arguments = name, panels[:limit], plot, styles or self._styles, [*axis_labels, self.study.title]
        self._figures[kind] = ReportFigure(name, caption, render_svg(*arguments), render_svg(*arguments, PHONE_WIDTH))

    def _build_curve_panels(self, metric: str) -> Iterator[Panel]:
        for (dataset, wrong_images), curves in self.study.curves.items():
            if all(len(curve) <= 1 for curve in curves.values()):
                continue
            series = {
                method: {ratio: estimate_metric(runs, metric) for ratio, runs in curve.items()}
                for method, curve in curves.items()
            }
            ratios = sorted({*curve for curve in curves.values()})
            tick_ratios = [step / 5 for step in range(6) if ratios[0] <= step / 5 <= ratios[-1]]
            ticks = {ratio: _format_ratio(ratio) for ratio in tick_ratios}
            title = self._format_curve_title(dataset, wrong_images)
            panel = self._build_panel(title, series, ticks if len(ticks) >= MIN_FIXED_TICK_COUNT else {})
            yield attrs.evolve(panel, published=self._collect_published_points(curves, ratios, metric))

    def _collect_published_points(
        self, curves: dict[str, Curve], ratios: list[float], metric: str
    ) -> dict[str, dict[float, float]]:
        points: dict[str, dict[float, float]] = {}
        for ratio in ratios:
            runs = [curve[ratio][0] for curve in curves.values() if ratio in curve]
            for method, metrics in collect_published_metrics(runs).items():
                if metric in metrics and method in self._styles:
                    points.setdefault(method, {})[ratio] = metrics[metric]
        return points

    def _build_gain_panels(self, series_names: dict[str, str]) -> Iterator[Panel]:
        for (dataset, wrong_images), curves in self.study.curves.items():
            gains = {}
            for method, curve in curves.items():
                estimates = {
                    ratio: self.study.estimate_gain(runs[0].condition, method, "hits@1")
                    for ratio, runs in curve.items()
                }
                gains[method] = _drop_missing(estimates)
            title = self._format_curve_title(dataset, wrong_images)
            panel = self._build_bar_panel(title, gains, _format_ratio, (0, *DETAIL_IMAGE_RATIOS, 1))
            yield attrs.evolve(panel, series={series_names[method]: values for method, values in panel.series.items()})

    def _build_wrong_image_panels(self) -> Iterator[Panel]:
        differences: dict[Condition, dict[str, Series]] = {}
        for condition, methods in self.study.runs_by_condition.items():
            if not condition.wrong_images:
                continue
            for method, runs in methods.items():
                clean_runs = self.study.get_clean_runs(condition, method)
                if difference := estimate_paired_difference(runs, clean_runs, "hits@1"):
                    series_by_method = differences.setdefault(clean_runs[0].condition, {})
                    series_by_method.setdefault(method, {})[condition.wrong_images] = difference
        for condition, series in differences.items():
            title = self._format_condition_title(condition)
            yield self._build_bar_panel(title, series, _format_percent, PREFERRED_WRONG_IMAGE_FRACTIONS)

    def _build_bar_panel(
        self, title: str, series: dict[str, Series], format_tick: Callable[[float], str], preferred_x: Sequence[float]
    ) -> Panel:
        """Return a panel with a bar group for each x of `series` or, if there are many, those nearest `preferred_x`."""
        x_values = sorted({*values for values in series.values()})
        if len(x_values) > MAX_BAR_GROUP_COUNT:
            x_values = _select_nearest(x_values, preferred_x)
        indexed_series = {method: dict(enumerate(map(values.get, x_values))) for method, values in series.items()}
        return self._build_panel(title, indexed_series, dict(enumerate(map(format_tick, x_values))))

    def _build_subset_panels(self, breakdown_name: str, subsets: Mapping[str, Sequence[str]]) -> Iterator[Panel]:
        for condition in self._detail_conditions:
            series = {
                method: dict(
                    enumerate(estimate_subset_hits(runs, breakdown_name, labels) for labels in subsets.values())
                )
                for method, runs in self.study.runs_by_condition[condition].items()
            }
            yield self._build_panel(self._format_condition_title(condition), series, dict(enumerate(subsets)))

    def _build_weight_panels(self) -> Iterator[Panel]:
        for condition in self._detail_conditions:
            methods = {
                method: runs
                for method, runs in self.study.runs_by_condition[condition].items()
                if method in self._styles and runs[0].modality_weights
            }
            series = {}
            for name in self.study.modalities:
                weights = [estimate_mean(run.modality_weights.get(name) for run in runs) for runs in methods.values()]
                if values := _drop_missing(dict(enumerate(weights))):
                    series[name] = values
            yield Panel(self._format_condition_title(condition), series, dict(enumerate(methods)))

    def _read_logs(self, condition: Condition) -> dict[str, TrainingLog]:
        """Return the training log of each method's first seed under `condition`."""
        logs = {}
        for method, (run, *_) in self.study.runs_by_condition[condition].items():
            try:
                logs[method] = read_training_log(run.directory) if method in self._styles else []
            except MMEAError as error:
                self.add_problem(run.directory, error)
        return logs

    def _build_training_panels(
        self, logs: dict[Condition, dict[str, TrainingLog]], get_values: Callable[[TrainingLog], dict[float, float]]
    ) -> Iterator[Panel]:
        for condition, logs_by_method in logs.items():
            series = {
                method: {epoch: Estimate(value) for epoch, value in get_values(log).items()}
                for method, log in logs_by_method.items()
            }
            yield self._build_panel(self._format_condition_title(condition), series, {})

    @cached_property
    def _detail_conditions(self) -> list[Condition]:
        """The conditions with the most methods near `DETAIL_IMAGE_RATIOS`, or one for each of several data sets."""
        conditions_by_dataset: dict[DatasetKey, list[Condition]] = {}
        for condition in self.study.runs_by_condition:
            conditions_by_dataset.setdefault(condition.dataset, []).append(condition)
        target_ratios = DETAIL_IMAGE_RATIOS if len(conditions_by_dataset) == 1 else DETAIL_IMAGE_RATIOS[1:2]
        selected = []
        for conditions in conditions_by_dataset.values():
            cleanest = [condition for condition in conditions if condition.wrong_images == conditions[0].wrong_images]
            cleanest.sort(key=lambda condition: len(self.study.runs_by_condition[condition]))
            condition_by_ratio = {condition.image_ratio: condition for condition in cleanest}
            ratios = [ratio for ratio in condition_by_ratio if ratio] or [0]
            selected += [condition_by_ratio[ratio] for ratio in _select_nearest(ratios, target_ratios)]
        return selected

    @cached_property
    def _styles(self) -> Styles:
        """The style of each plotted method. Under another schedule, a method keeps its color and is dashed."""
        styles = {}
        family_indices: dict[str, int] = {}
        for method, (run, *_) in islice(self.study.runs_by_method.items(), MAX_METHOD_COUNT):
            schedule = re.escape(run.schedule)
            family = re.sub(rf"_{schedule}\b| \({schedule}\)|, {schedule}\b|(?<=\(){schedule}, ", "", method)
            if family not in self.study.runs_by_method:
                family = method
            styles[method] = SeriesStyle(family_indices.setdefault(family, len(family_indices)), family != method)
        return styles

    def _build_panel(
        self, title: str, series: Mapping[str, Mapping[Any, Estimate | None]], ticks: dict[float, str]
    ) -> Panel:
        plotted_series = {method: _drop_missing(series.get(method, {})) for method in self._styles}
        return Panel(title, {method: values for method, values in plotted_series.items() if values}, ticks)

    def _format_title(self, dataset: DatasetKey, *notes: str) -> str:
        is_ambiguous = sum(str(other) == str(dataset) for other in self.study.datasets) > 1
        suffix = f", {_format_percent(dataset.seed_ratio)} known" if is_ambiguous and dataset.seed_ratio else ""
        return f"{dataset}{suffix}\n{', '.join(filter(None, notes))}"

    def _format_curve_title(self, dataset: DatasetKey, wrong_images: float) -> str:
        masks = {
            condition.mask
            for condition in self.study.runs_by_condition
            if condition.dataset == dataset and condition.wrong_images == wrong_images and condition.mask
        }
        mask_note = f"{' and '.join(sorted(masks))} masks" if masks else ""
        return self._format_title(dataset, _format_wrong_images(wrong_images), mask_note)

    def _format_condition_title(self, condition: Condition) -> str:
        wrong_images_note = _format_wrong_images(condition.wrong_images)
        return self._format_title(condition.dataset, format_images_heading(condition), wrong_images_note)


def _normalize_losses(log: TrainingLog) -> dict[float, float]:
    """Return the losses in `log` by epoch, scaled to [0, 1], as methods differ in their magnitude and sign."""
    losses = [loss for loss, _ in log]
    low, high = min(losses, default=0), max(losses, default=0)
    return {epoch: (loss - low) / (high - low or 1) for epoch, loss in enumerate(losses, 1)}


def _get_validation_mrrs(log: TrainingLog) -> dict[float, float]:
    return {epoch: mrr for epoch, (_, mrr) in enumerate(log, 1) if mrr is not None}


def _drop_missing(points: Mapping[Any, Estimate | None]) -> Series:
    return {x: point for x, point in points.items() if point}


def _select_nearest(values: Sequence[float], targets: Sequence[float]) -> list[float]:
    """Return, in ascending order, the nearest of `values` to each of `targets`, without replacement."""
    selected: list[float] = []
    for target in targets[: len(values)]:
        remaining = [value for value in values if value not in selected]
        selected.append(min(remaining, key=lambda value: abs(value - target)))
    return sorted(selected)


def _format_ratio(ratio: float) -> str:
    return "all" if ratio == 1 else f"{ratio:g}"


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _format_wrong_images(fraction: float) -> str:
    return f"{_format_percent(fraction)} wrong images" if fraction else ""
