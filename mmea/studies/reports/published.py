"""Parsing of a recipe's `published:` block, whose format docs/report.md describes."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import attrs

from mmea.studies.reports.escaping import sanitize_text

log = logging.getLogger("mmea")

UNIT_CONVERSIONS = {"million_parameters": ("parameters", 1e6), "minutes": ("seconds", 60)}
"""The metric name and the scale factor of each column that is in another unit."""

MetricsKey = tuple[str, str, float, float]
"""A schedule, a data set name, a seed ratio and an image ratio."""


@attrs.frozen(eq=False)
class Publication:
    """The results that a paper reports for one method."""

    method: str
    source: str
    protocol: str
    inputs: frozenset[str]
    """The inputs other than images."""
    image_coverage: dict[str, float]
    """The fraction of each data set's entities that have an image, if it is below 1."""
    metrics: dict[MetricsKey, dict[str, float]]
    break_even: dict[str, tuple[frozenset[tuple[str, float]], float]]
    """For each schedule, the data sets with their seed ratios, and the mean break-even ratio over them."""

    def get_metrics(
        self, schedule: str, dataset_name: str, seed_ratio: float, image_ratio: float, is_ratio_of_entities: bool
    ) -> dict[str, float]:
        """Return the published metrics for these run settings, or an empty dict.

        `image_ratio` is a fraction of the entities if `is_ratio_of_entities`, and otherwise of the images.
        """
        coverage = self.image_coverage.get(dataset_name, 1)
        if not is_ratio_of_entities and image_ratio < 1:
            image_ratio *= coverage
        if image_ratio >= coverage:
            image_ratio = 1
        return self.metrics.get((schedule, dataset_name, seed_ratio, image_ratio), {})


def read_publication(block: Any) -> Publication | None:
    """Parse a `published:` `block`. Return None if it is malformed, or has no `tables` and so is a free-form note."""
    return _parse_cached_block(json.dumps(block)) if isinstance(block, dict) and "tables" in block else None


@lru_cache(maxsize=256)  # Every run of a recipe has the same block.
def _parse_cached_block(json_text: str) -> Publication | None:
    block = json.loads(json_text)
    try:
        return _parse_block(block)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        log.warning(
            "The `published` block of %r is malformed (%s: %s).", block.get("method"), type(error).__name__, error
        )
        return None


def _parse_block(block: dict[str, Any]) -> Publication:
    metrics = defaultdict[MetricsKey, dict[str, float]](dict)
    break_even = {}
    for table in block["tables"]:
        metric_names, image_ratios = table["columns"].split(" at ")
        rows = [(name, float(seed_ratio), cells) for name, seed_ratio, *cells in map(str.split, table["rows"])]
        for dataset_name, seed_ratio, cells in rows:
            for image_ratio, cell in zip(image_ratios.split(), cells, strict=True):
                for metric, value in _parse_cell(metric_names, cell):
                    metrics[table["schedule"], dataset_name, seed_ratio, float(image_ratio)][metric] = value
        if "break_even" in table:
            break_even[table["schedule"]] = frozenset(row[:2] for row in rows), float(table["break_even"])
    return Publication(
        method=sanitize_text(block["method"]),
        source=sanitize_text(block["source"]),
        protocol=sanitize_text(block["protocol"]),
        inputs=frozenset(block["inputs"]),
        image_coverage={name: float(fraction) for name, fraction in block.get("pictured", {}).items()},
        metrics=dict(metrics),
        break_even=break_even,
    )


def _parse_cell(metric_names: str, cell: str) -> Iterator[tuple[str, float]]:
    """Yield each known value of `cell`, such as ".6/-", with its name in `metric_names`, such as "hits@1/mrr"."""
    for column_name, text in zip(metric_names.split("/"), cell.split("/"), strict=True):
        metric, factor = UNIT_CONVERSIONS.get(column_name, (column_name, 1))
        if text != "-":
            yield metric, float(text) * factor
