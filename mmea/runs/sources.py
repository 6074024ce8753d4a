"""Recognition of the stored source that a batch of `update` belongs to."""

import difflib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import polars as pl

from mmea.graphs.model.batches import is_reexport
from mmea.graphs.model.graph import Graph
from mmea.graphs.model.layout import compute_column_similarity
from mmea.runs.records import StoredRecords
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

MIN_CANDIDATE_SIMILARITY = 0.5
"""The Jaccard similarity of column names from which a batch may belong to a stored source."""
MIN_MATCH_SIMILARITY = 0.8
"""The similarity from which the columns alone identify the source."""
MIN_IDENTIFIER_PATTERN_SHARE = 0.5


@attrs.frozen(eq=False)
class SourceResolver:
    """Selects the source of one batch. The result `len(records.labels)` stands for a new source."""

    records: StoredRecords
    origin: str
    """The name of the batch in messages."""
    read_columns: Callable[[], Sequence[Sequence[str]]]
    """Returns the column names of each table of the batch."""
    read_batch: Callable[[int], Graph]
    """Reads the batch with the schema of the given source."""

    def resolve_named_source(self, name: str) -> int:
        """Return the source `name`. An unknown name starts a new source, unless it looks like a mistake."""
        labels = self.records.labels
        for spelling in (name, Path(name).name.partition(".")[0]):
            if spelling in labels:
                return labels.index(spelling)
        candidates = list(self._find_candidates())
        label_by_folded = {labels[source].casefold(): labels[source] for source in candidates}
        similar_names = difflib.get_close_matches(name.casefold(), label_by_folded, n=1)
        suggestions = [label_by_folded[folded] for folded in similar_names]
        suggestions = suggestions or [labels[source] for source in self._select_reexported(candidates)]
        if suggestions:
            raise MMEAError(
                f"--source: unknown source '{name}'. Did you mean '{suggestions[0]}'? "
                f"To add '{name}' as a new source, also pass --new_source."
            )
        return len(labels)

    def detect_source(self, file_label: str) -> int:
        """Return the source that is named `file_label`, or else the one whose columns and identifiers match."""
        labels = self.records.labels
        if len(labels) == 1:
            return 0
        if file_label in labels:
            return labels.index(file_label)
        similarities = self._find_candidates()
        if not similarities:
            return len(labels)
        matches = self._select_reexported(list(similarities))
        if not matches:
            matches = [source for source, similarity in similarities.items() if similarity >= MIN_MATCH_SIMILARITY]
        if len(matches) > 1:
            matches = self._select_sources(matches, self._has_identifier_pattern)
        if len(matches) != 1:
            names = ", ".join(labels[source] for source in similarities)
            raise MMEAError(
                f"{self.origin}: cannot determine the source of these records; their columns resemble those of "
                f"{names}. Pass --source NAME, or --new_source to add a source."
            )
        log.info("%s: recognized as records of the source '%s'.", self.origin, labels[matches[0]])
        return matches[0]

    def _find_candidates(self) -> dict[int, float]:
        """Return the column similarity of each stored source that the batch may belong to."""
        tables = self.read_columns()
        similarities = {}
        for source, schema in enumerate(self.records.schemas):
            stored_tables = [layout.columns for layout in schema.layouts] or [schema.columns]
            similarity = max(compute_column_similarity(new, stored) for new in tables for stored in stored_tables)
            if similarity >= MIN_CANDIDATE_SIMILARITY:
                similarities[source] = similarity
        return similarities

    def _select_sources(self, sources: Sequence[int], predicate: Callable[[int], bool]) -> list[int]:
        selected = []
        for source in sources:
            with suppress(MMEAError):  # the batch cannot be read with this schema, so it is not of this source
                if predicate(source):
                    selected.append(source)
        return selected

    def _select_reexported(self, sources: Sequence[int]) -> list[int]:
        def repeats_records(source: int) -> bool:
            return is_reexport(self.read_batch(source), self.records.graphs[0], self.records.get_rows(source))

        return self._select_sources(sources, repeats_records)

    def _has_identifier_pattern(self, source: int) -> bool:
        stored_patterns = _mask_digits(self.records.get_identifiers(source)).unique().implode()
        is_familiar = _mask_digits(self.read_batch(source).entities).is_in(stored_patterns)
        return is_familiar.sum() >= MIN_IDENTIFIER_PATTERN_SHARE * len(is_familiar)


def _mask_digits(identifiers: pl.Series) -> pl.Series:
    return identifiers.str.replace_all("[0-9]+", "0")
