"""Grids of line and bar plots as SVG. Margins are fixed, as matplotlib's layout engine would draw everything twice."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from mmea.studies.reports.escaping import truncate_middle
from mmea.studies.reports.estimates import Estimate

TEXT_COLOR = "#1b2028"
MUTED_COLOR = "#5b6573"
GRID_COLOR = "#e3e6ea"
SERIES_COLORS = (
    "#0b62b0",
    "#e07b00",
    "#14956e",
    "#c9372c",
    "#8a5cc2",
    "#4db2e0",
    "#8c6239",
    "#d96bb0",
    "#6b7480",
    "#a3a318",
)
SERIES_MARKERS = "osD^vPX<>p"
"""Markers that distinguish the series in grayscale."""
DENSE_PLOT_MIN_COUNT = 9
"""The number of points from which markers are smaller, and of series from which lines are thinner."""
MAX_COLUMN_COUNT = 3

# Lengths in inches.
DESKTOP_WIDTH = 9.6
PHONE_WIDTH = 4.2
ROW_GAP = 0.8
COLUMN_GAP = 0.55
MIN_PANEL_HEIGHT = 2.0
STACKED_BAR_HEIGHT = 0.33
TITLE_CHARACTER_WIDTH = 0.066

MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",  # Text remains searchable, and is rendered with the viewer's fonts.
    "text.parse_math": False,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID_COLOR,
    "hatch.color": "white",
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", MUTED_COLOR), ("major.size", 0))},
}

Series = dict[float, Estimate]
"""Y values by x."""


@attrs.frozen
class SeriesStyle:
    """The color, marker and dash pattern of the series number `index`."""

    index: int
    is_dashed: bool = False

    @property
    def color(self) -> str:
        """The color as a hex string."""
        return SERIES_COLORS[self.index % len(SERIES_COLORS)]

    def get_line_options(self, **overrides: Any) -> dict[str, Any]:
        """Return the keyword arguments of a `Line2D`, updated with `overrides`."""
        marker = SERIES_MARKERS[(self.index + self.index // len(SERIES_COLORS)) % len(SERIES_MARKERS)]
        line_style = "--" if self.is_dashed else "-"
        return {"color": self.color, "ls": line_style, "lw": 1.4, "marker": marker, "ms": 3.8} | overrides

    def get_bar_options(self) -> dict[str, Any]:
        """Return the keyword arguments of a `Patch`."""
        return {"facecolor": self.color, "hatch": "////" if self.is_dashed else None, "linewidth": 0}


@attrs.frozen
class Panel:
    """The data of one subplot. The second line of `title` is a subtitle."""

    title: str
    series: dict[str, Series]
    ticks: dict[float, str] = attrs.field(factory=dict)
    published: dict[str, dict[float, float]] = attrs.field(factory=dict)
    """The published y values by x, for each series that has any."""


Styles = dict[str, SeriesStyle]
PlotFunction = Callable[[Axes, Panel, Styles], None]


def plot_lines(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Plot each series of `panel` as a line with a confidence band, and published values as hollow markers."""
    line_width = 1.4 if len(panel.series) < DENSE_PLOT_MIN_COUNT else 1.1
    for name, series in panel.series.items():
        x, y, margin = _convert_to_arrays(series)
        style = styles[name]
        axes.plot(x, y, **style.get_line_options(ms=3.8 if len(x) < DENSE_PLOT_MIN_COUNT else 2.4, lw=line_width))
        if len(x) == 1:
            axes.vlines(x, y - margin, y + margin, color=style.color, lw=0.8)
        elif not np.isnan(margin).all():
            low, high = np.clip([y - margin, y + margin], 0, 1)
            axes.fill_between(x, low, high, color=style.color, alpha=0.11, lw=0)
    for name, values in panel.published.items():
        options = styles[name].get_line_options(ls="", mfc="none", ms=6, mew=0.8)
        axes.plot(list(values), list(values.values()), **options)


def plot_training_curves(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Plot each series of `panel` against the epoch, as a line with sparse markers."""
    for name, series in panel.series.items():
        x, y, _ = _convert_to_arrays(series)
        axes.plot(x, y, **styles[name].get_line_options(markevery=max(1, len(series) // 4)))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def plot_grouped_bars(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Plot the series of `panel` as adjacent bars at each tick, with error bars."""
    ticks_per_inch = len(panel.ticks) / (axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi)
    bar_width = min(0.8 / len(panel.series), 0.55 * ticks_per_inch)
    error_bars = []
    for index, (name, series) in enumerate(panel.series.items()):
        x, y, margin = _convert_to_arrays(series)
        x = x + (index - (len(panel.series) - 1) / 2) * bar_width
        _add_rectangles(axes, x - 0.45 * bar_width, x + 0.45 * bar_width, np.zeros_like(y), y, styles[name])
        error_bars.append([x, y - margin, y + margin])
    axes.vlines(*np.hstack(error_bars), color=TEXT_COLOR, lw=0.7)
    axes.axhline(0, color=MUTED_COLOR, lw=0.6)
    axes.spines["bottom"].set_visible(False)
    axes.set_xlim(-0.5, len(panel.ticks) - 0.5)


def plot_stacked_bars(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Plot the series of `panel`, which are fractions, as one labeled horizontal stack for each tick."""
    offsets = np.zeros(len(panel.ticks))
    for name, series in panel.series.items():
        rows, fractions, _ = _convert_to_arrays(series)
        indices = rows.astype(int)
        _add_rectangles(axes, offsets[indices], offsets[indices] + fractions, rows + 0.52, rows + 0.95, styles[name])
        offsets[indices] += fractions
    for row, name in panel.ticks.items():
        axes.text(0, row + 0.44, truncate_middle(name, 40), size=8.5, color=MUTED_COLOR)
    axes.set(xlim=(0, 1), ylim=(len(panel.ticks) + 0.15, 0), yticks=[])
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "25%", "50%", "75%", "100%"])


@attrs.frozen
class _GridLayout:
    """The geometry of a grid of panels, in inches."""

    width: float
    row_count: int
    column_count: int
    legend_column_count: int
    panel_height: float
    top_margin: float
    bottom_margin: float
    left_margin: float

    @classmethod
    def compute(cls, panels: Sequence[Panel], legend_labels: list[str], width: float, is_stacked: bool) -> Self:
        """Return the layout of `panels` under a legend of `legend_labels`, in a figure that is `width` wide."""
        column_count = min(len(panels), MAX_COLUMN_COUNT)
        if width == PHONE_WIDTH:
            column_count = 1
        elif len(panels) == MAX_COLUMN_COUNT + 1:
            column_count = 2  # Avoids a single panel in the last row.
        if is_stacked:
            panel_height = STACKED_BAR_HEIGHT * max(len(panel.ticks) for panel in panels)
        else:
            panel_height = max({1: 0.35 * width, 2: 2.7, 3: 2.2}[column_count], MIN_PANEL_HEIGHT)
        legend_entry_width = 0.7 + 0.07 * max(map(len, legend_labels))
        legend_column_count = max(1, int(width / legend_entry_width))
        return cls(
            width=width,
            row_count=math.ceil(len(panels) / column_count),
            column_count=column_count,
            legend_column_count=legend_column_count,
            panel_height=panel_height,
            top_margin=0.65 + 0.21 * math.ceil(len(legend_labels) / legend_column_count),
            bottom_margin=0.55 if width == DESKTOP_WIDTH else 0.72,
            left_margin=0.3 if is_stacked else 0.75,
        )

    @property
    def height(self) -> float:
        return (
            self.top_margin + self.row_count * self.panel_height + (self.row_count - 1) * ROW_GAP + self.bottom_margin
        )

    @property
    def column_width(self) -> float:
        return (self.width - 0.3) / self.column_count

    def get_panel_bounds(self, index: int) -> tuple[float, float, float, float]:
        """Return the left, bottom, width and height of the panel number `index`, as fractions of the figure."""
        row, column = divmod(index, self.column_count)
        left = self.left_margin + self.column_width * column
        bottom = self.height - self.top_margin - self.panel_height - (self.panel_height + ROW_GAP) * row
        panel_width = self.column_width - COLUMN_GAP
        return left / self.width, bottom / self.height, panel_width / self.width, self.panel_height / self.height


def render_svg(
    name: str,
    panels: Sequence[Panel],
    plot: PlotFunction,
    styles: Styles,
    labels: Sequence[str],
    width: float = DESKTOP_WIDTH,
) -> str:
    """Return the SVG of a grid of `panels`, each drawn by `plot`, under one legend.

    `labels` are the x label, the y label and a footnote. `name` makes the element IDs unique within a page.
    """
    is_stacked = plot is plot_stacked_bars
    # The user's matplotlibrc might enable LaTeX or a dark background.
    style: list[Any] = ["default", MATPLOTLIB_STYLE | {"svg.hashsalt": f"{name} {width}"}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        legend_labels, legend_handles = _build_legend(panels, plot, styles, 70 if width == DESKTOP_WIDTH else 48)
        layout = _GridLayout.compute(panels, legend_labels, width, is_stacked)
        figure = Figure((width, layout.height))
        max_title_length = int((layout.column_width - 0.2) / TITLE_CHARACTER_WIDTH)
        for index, panel in enumerate(panels):
            axes = figure.add_axes(layout.get_panel_bounds(index))
            _configure_axes(axes, panel, max_title_length, is_stacked)
            plot(axes, panel, styles)
        # matplotlib omits a label that starts with an underscore.
        padded_labels = [f" {label}" for label in legend_labels]
        figure.legend(
            legend_handles,
            padded_labels,
            loc="upper center",
            ncols=layout.legend_column_count,
            frameon=False,
            handletextpad=0.3,
        )
        _add_figure_labels(figure, layout, labels)
        output = io.StringIO()
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Without the XML prologue and the group IDs, the SVG is valid both as a file and inline beside others.
    return "<svg" + re.sub(r'<g id="[^"]*"', "<g", output.getvalue().partition("<svg")[2])


def _build_legend(
    panels: Sequence[Panel], plot: PlotFunction, styles: Styles, max_label_length: int
) -> tuple[list[str], list[Any]]:
    """Return the labels and the handles of the series that occur in `panels`."""
    names = [name for name in styles if any(name in panel.series for panel in panels)]
    labels = [truncate_middle(name, max_label_length) for name in names]
    handles: list[Any]
    if plot in (plot_grouped_bars, plot_stacked_bars):
        handles = [Patch(**styles[name].get_bar_options()) for name in names]
    else:
        handles = [Line2D([], [], **styles[name].get_line_options()) for name in names]
    if any(panel.published for panel in panels):
        labels.append("the paper's")
        handles.append(Line2D([], [], color=MUTED_COLOR, ls="", marker="o", mfc="none", ms=7))
    return labels, handles


def _add_figure_labels(figure: Figure, layout: _GridLayout, labels: Sequence[str]) -> None:
    x_label, y_label, footnote = labels
    width, height = layout.width, layout.height
    grid_center = (layout.bottom_margin + height - layout.top_margin) / 2
    figure.text(1 - 0.05 / width, 0.1 / height, truncate_middle(footnote, 60), ha="right", size=7.5, color=MUTED_COLOR)
    figure.text(0.5, (layout.bottom_margin - 0.45) / height, x_label, ha="center", color=MUTED_COLOR)
    figure.text(0.1 / width, grid_center / height, y_label, rotation=90, va="center", color=MUTED_COLOR)


def _configure_axes(axes: Axes, panel: Panel, max_title_length: int, is_horizontal: bool) -> None:
    title, _, subtitle = panel.title.partition("\n")
    lines = [(title, 18 if subtitle else 7, "bold", TEXT_COLOR), (subtitle, 6, "normal", MUTED_COLOR)]
    for text, offset, weight, color in lines:
        line = truncate_middle(text, max_title_length)
        axes.annotate(line, (0, 1), (0, offset), "axes fraction", "offset points", weight=weight, color=color)
    # Fixed positions skip matplotlib's slow automatic placement.
    axes.set_title("", y=1)
    axes.xaxis.set_label_coords(0, 0)
    axes.yaxis.set_label_coords(0, 0)
    axes.grid(axis="y")
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    if panel.ticks and not is_horizontal:
        axes.set_xticks(list(panel.ticks), [truncate_middle(text, 24) for text in panel.ticks.values()])


def _add_rectangles(axes: Axes, left: Any, right: Any, bottom: Any, top: Any, style: SeriesStyle) -> None:
    """Add rectangles with the given arrays of edges as one collection, which draws faster than separate patches."""
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]]).transpose(2, 0, 1)
    axes.add_collection(PolyCollection(list(corners), **style.get_bar_options()))
    axes.autoscale_view()


def _convert_to_arrays(series: Series) -> tuple[Any, Any, Any]:
    """Return the x values, the means and the margins of `series`. A missing margin is NaN."""
    means = [point.mean for point in series.values()]
    margins = [np.nan if point.margin is None else point.margin for point in series.values()]
    return np.array(list(series), float), np.array(means), np.array(margins)
