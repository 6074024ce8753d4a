"""Descriptive statistics of graphs and data sets."""

from typing import Self

import attrs
import numpy as np

from mmea.graphs.model.graph import Dataset, Graph, Indices, Split
from mmea.graphs.schema.column_options import summarize_schema


@attrs.frozen
class GraphStatistics:
    """The statistics of one graph."""

    counts: dict[str, int]
    """The columns of the UMAEA paper's Table 5. A triple that a file repeats counts once."""
    coverage: dict[str, float]
    """The fraction of the entities that have each modality."""
    schema_summary: tuple[str, ...] = ()
    """The schema summary of a user's files: the key, the attributes of each type, and the relations."""

    @classmethod
    def from_graph(cls, graph: Graph, linked: Indices | None = None) -> Self:
        """Compute the statistics of `graph`. `linked` are the rows of its entities that have a link."""

        def count_entities(rows: Indices) -> int:
            return int(np.count_nonzero(np.bincount(rows.ravel())))

        counts = {
            "entities": len(graph),
            "relations": len(graph.relations),
            "attributes": len(graph.attributes),
            "relation triples": len(graph.triples),
            "attribute triples": len(graph.facts),
            "images": int(graph.pictured.sum()),
        }
        entity_counts = {
            "relations": int(np.count_nonzero(graph.degrees)),
            "attributes": count_entities(graph.facts[:, 0]),
            "attribute values": count_entities(graph.facts[graph.values.is_not_null().to_numpy(), 0]),
            "names": 0 if graph.names is None else graph.names.count(),
            "images": counts["images"],
        }
        if linked is not None:
            entity_counts["a link"] = count_entities(linked)
        return cls(
            counts,
            {modality: count / len(graph) for modality, count in entity_counts.items()},
            tuple(summarize_schema(graph) if graph.reading else ()),
        )


@attrs.frozen
class DatasetStatistics:
    """The statistics of a data set or of a user's graphs."""

    graphs: tuple[GraphStatistics, ...]
    fingerprint: str
    """The checksum of the graphs before any image mask."""
    links: dict[str, int] = attrs.field(factory=dict)
    """The link counts: `all` and, if the files split them, `train`, `valid` and `test`."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Compute the statistics of `dataset`."""
        dataset_links = dataset.links
        parts = attrs.asdict(dataset_links, recurse=False) if isinstance(dataset_links, Split) else {}
        links = (
            np.concatenate([dataset_links.known, dataset_links.test])
            if isinstance(dataset_links, Split)
            else dataset_links
        )
        graphs = tuple(map(GraphStatistics.from_graph, dataset.pair.graphs, links.T, strict=False))
        counts = {"all": len(links)} | {name: len(part) for name, part in parts.items()}
        return cls(graphs, dataset.pair.fingerprint(), counts)
