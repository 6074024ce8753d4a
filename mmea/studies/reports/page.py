"""Rendering of the report's HTML page."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files

import attrs
import jinja2

from mmea.studies.reports.collection import RunCollection
from mmea.studies.reports.figures import ReportFigure
from mmea.studies.reports.study import Study
from mmea.studies.reports.table import ReportTable

SECTION_CONTENTS = {
    "Accuracy": (["curves", "curves-mrr"], ["results", "break-even"]),
    "Against the baseline": (["differences"], ["differences"]),
    "Wrong images": (["wrong-images"], ["wrong-images"]),
    "Kinds of link": (["by-images", "by-degree"], ["by-images", "by-degree"]),
    "Modality weights": (["weights"], ["weights"]),
    "Training": (["training-loss", "training-mrr"], ["cost"]),
    "Methods": ([], ["methods"]),
}
"""The kinds of figure and of table under each heading."""
PROTOCOL_DESCRIPTIONS = {
    "strict": "Every entity outside the known links is a candidate, and the epoch is chosen on validation links.",
    "paper": "Only the test entities are candidates, which gives higher figures than the strict protocol.",
}


@attrs.frozen
class Chapter:
    """A study, with its tables and figures by kind."""

    study: Study
    tables: dict[str, ReportTable]
    figures: dict[str, ReportFigure]

    @property
    def sections(self) -> list[tuple[str, list[ReportFigure], list[ReportTable]]]:
        """The heading, the figures and the tables of each nonempty section."""
        sections = []
        for heading, (figure_kinds, table_kinds) in SECTION_CONTENTS.items():
            figures = [self.figures[kind] for kind in figure_kinds if kind in self.figures]
            tables = [self.tables[kind] for kind in table_kinds if kind in self.tables]
            if figures or tables:
                sections.append((heading, figures, tables))
        return sections


def render_html(collection: RunCollection, chapters: Sequence[Chapter]) -> str:
    """Return a self-contained page with a summary of `collection`, followed by `chapters`."""
    results = collection.results
    counts = {
        "run": len(results),
        "method": len({result.method for result in results}),
        "data set": len({result.condition.dataset for result in results}),
        "image ratio": len({result.condition.image_ratio for result in results}),
        "seed": len({result.seed for result in results}),
    }
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["zip"] = zip
    template = environment.from_string((files("mmea.studies.reports") / "page.html").read_text())
    return template.render(
        collection=collection,
        chapters=chapters,
        counts=counts,
        protocols=PROTOCOL_DESCRIPTIONS,
        version=version("mmea"),
    )
