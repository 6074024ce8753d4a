"""The reader of the source `demo`, which generates its data."""

from pathlib import Path

import attrs
import numpy as np
from attrs.validators import ge, gt, le, lt, optional

from mmea import Dataset, GraphPair, Reader, not_negative, refuse_beyond_memory, share, stream
from mmea_demo.generator import LatentGraph

DEFAULT_EDGES_PER_ENTITY = 5
"""The mean out-degree of the latent graph, if `density` is not set."""
COMMUNITY_SIZE = 2500
"""The approximate number of a graph's entities per community."""
ENTITY_BYTES = 1200
EDGE_BYTES = 100
"""Lower bounds on the peak memory per entity and per edge of the latent graph."""


class Demo(Reader):
    """The generator of the source `demo`: a pair of graphs that no single modality suffices to align.

    Args:
        seed: The random seed of the pair.
        entities: The number of entities in each graph.
        density: The approximate number of relation triples per entity; by default 2.7.
        partnerless: The fraction of each graph's entities that have no counterpart.
        overlap: The probability that a graph contains a given triple of the other about shared entities.
        noise: The fraction of corrupted values and name syllables. The image noise is proportional to it.
    """

    seed: int = not_negative(default=0)
    entities: int = attrs.field(default=700, validator=[ge(20), le(10**8)])
    density: float | None = attrs.field(default=None, validator=optional([gt(0), le(1000)]))
    partnerless: float = attrs.field(default=0.1, validator=[ge(0), lt(1)])
    overlap: float = attrs.field(default=0.6, validator=[ge(0.01), le(1)])
    noise: float = share(default=0.2)

    def recognises(self, source: Path) -> bool:
        """Return whether `source` is `demo`."""
        return source == Path("demo")

    def read(self, source: Path, image_ratio: float | None = None) -> Dataset:
        """Generate the pair and its links. `source` and `image_ratio` are ignored."""
        link_count = round((1 - self.partnerless) * self.entities)
        total_entity_count = 2 * self.entities - link_count
        edge_sample_rate = self.overlap * (self.entities / total_entity_count) ** 2
        edge_count = (
            DEFAULT_EDGES_PER_ENTITY * total_entity_count
            if self.density is None
            else round(self.density * self.entities / edge_sample_rate)
        )
        required_bytes = ENTITY_BYTES * total_entity_count + EDGE_BYTES * edge_count
        refuse_beyond_memory(required_bytes, f"{self.entities:,} entities", "Lower `entities` or `density`.")
        latent_graph = LatentGraph.generate(
            total_entity_count, edge_count, max(1, round(self.entities / COMMUNITY_SIZE)), stream(self.seed, "demo")
        )
        members = (np.arange(self.entities), np.r_[:link_count, self.entities : total_entity_count])
        (left, left_rows), (right, right_rows) = (
            latent_graph.sample_graph(side, members[side], self.overlap, self.noise, stream(self.seed, "demo", side))
            for side in (0, 1)
        )
        return Dataset(GraphPair(left, right), np.column_stack([left_rows[:link_count], right_rows[:link_count]]))
