"""Generate a latent graph, and sample two incomplete, noisy graphs with separate vocabularies from it.

A large latent graph consists of communities, each with its own value range, surname and image offset, and most edges
stay within a community. The number of similar entities, and so the difficulty, is then independent of the size.
"""

from typing import Self

import attrs
import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from mmea import Features, Graph, Indices

TYPE_COUNT = 12
RELATION_COUNT = 48
ATTRIBUTE_COUNT = 64
VALUE_COUNT = 300
MIN_ATTRIBUTE_VALUE = 1700
LATENT_IMAGE_WIDTH = 16
IMAGE_WIDTH = 48
FACTS_PER_ENTITY = 5
GLOBAL_EDGE_RATIO = 0.25
"""The fraction of edges whose tail is sampled from all communities. They create hubs that grow with the graph."""
IMAGE_COVERAGE = 0.85
NAME_COVERAGE = 0.8
IMAGE_NOISE_SCALE = 1.5
"""The standard deviation of the image noise per unit of `noise`."""
SYLLABLE_INVENTORY = pl.Series([consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"])


@attrs.frozen(eq=False)
class LatentGraph:
    """The ground truth from which both graphs of the demo pair are sampled."""

    edges: Indices
    """Shape [edges, 3]: head, relation, tail."""
    facts: Indices
    """Shape [facts, 3]: entity, attribute, value."""
    latent_images: NDArray[np.float32]
    """Shape [entities, LATENT_IMAGE_WIDTH]."""
    image_projection: NDArray[np.float32]
    """The linear map from latent images to image vectors. Both graphs share it, as they would a vision model."""
    name_syllables: Indices
    """Shape [entities, 4]: indices into SYLLABLE_INVENTORY."""
    surnames: pl.Series
    """The name suffix of each community."""
    image_offsets: NDArray[np.float32]
    """The vector that is added to the images of each community."""

    @classmethod
    def generate(cls, entity_count: int, edge_count: int, community_count: int, rng: Generator) -> Self:
        """Sample a graph of `entity_count` entities in `community_count` communities, with up to `edge_count` edges."""
        entity_types = rng.integers(TYPE_COUNT, size=entity_count)
        heads = rng.integers(entity_count, size=edge_count)
        tails = _sample_tails(heads, entity_count, community_count, rng)
        relations = _sample_predicates(entity_types[heads], RELATION_COUNT, rng)
        edges = np.column_stack([heads, relations, tails])[heads != tails]
        subjects = rng.integers(entity_count, size=FACTS_PER_ENTITY * entity_count)
        attributes = _sample_predicates(entity_types[subjects], ATTRIBUTE_COUNT, rng)
        facts = np.column_stack([subjects, attributes, _sample_power_law(VALUE_COUNT, len(subjects), 1.0, rng)])
        latent_images = _sample_latent_images(entity_types, subjects, attributes, rng)
        projection = rng.normal(0, LATENT_IMAGE_WIDTH**-0.5, (LATENT_IMAGE_WIDTH, IMAGE_WIDTH)).astype(np.float32)
        name_syllables = rng.integers(len(SYLLABLE_INVENTORY), size=(entity_count, 4))
        surnames = pl.Series([""])
        image_offsets = np.zeros((1, IMAGE_WIDTH), np.float32)
        if community_count > 1:
            surnames = " " + _join_syllables(rng.integers(len(SYLLABLE_INVENTORY), size=(community_count, 3)))
            image_offsets = rng.standard_normal((community_count, IMAGE_WIDTH), np.float32)
        return cls(edges, facts, latent_images, projection, name_syllables, surnames, image_offsets)

    def sample_graph(
        self, side: int, members: Indices, overlap: float, noise: float, rng: Generator
    ) -> tuple[Graph, Indices]:
        """Return the graph of `side` (0 or 1) over the entities `members`, and the row of each member in it.

        Each edge and fact is kept with probability `overlap`. Values and names are corrupted at the rate `noise`.
        """
        prefix = ("left/", "right/")[side]
        identifiers = _format_labels(prefix, rng.permutation(len(members)))
        graph = Graph.from_tables(side, pl.DataFrame(schema=dict.fromkeys("hrt", pl.String)), None, identifiers)
        row_by_entity = np.full(len(self.latent_images), -1)
        row_by_entity[members] = graph.rows(identifiers)
        entity_by_row = members[np.argsort(row_by_entity[members])]

        # Triples and facts are numbered as by `from_tables`, without its slow conversion to and from strings.
        heads, tails = row_by_entity[self.edges[:, 0]], row_by_entity[self.edges[:, 2]]
        subjects = row_by_entity[self.facts[:, 0]]
        edge_mask = (heads >= 0) & (tails >= 0) & (rng.random(len(heads)) < overlap)
        fact_mask = (subjects >= 0) & (rng.random(len(subjects)) < overlap)
        relation_ids = _remap_predicates(self.edges[edge_mask, 1], RELATION_COUNT, side, rng)
        relations, relation_indices = _build_vocabulary(f"{prefix}relation", relation_ids)
        attribute_ids = _remap_predicates(self.facts[fact_mask, 1], ATTRIBUTE_COUNT, side, rng)
        attributes, attribute_indices = _build_vocabulary(f"{prefix}attribute", attribute_ids)
        value_offsets = MIN_ATTRIBUTE_VALUE + VALUE_COUNT * (self.facts[fact_mask, 0] % len(self.surnames))
        value_ids = _corrupt_ids(self.facts[fact_mask, 2], VALUE_COUNT, noise, rng)
        values, value_indices = _build_vocabulary("", value_offsets + value_ids)
        facts = _stack_unique_rows(subjects[fact_mask], attribute_indices, value_indices)
        graph = attrs.evolve(
            graph,
            relations=relations,
            triples=_stack_unique_rows(heads[edge_mask], relation_indices, tails[edge_mask]),
            attributes=attributes,
            facts=facts[:, :2].copy(),
            values=values.gather(facts[:, 2]),
            images=self._sample_images(entity_by_row, noise, rng),
            names=self._sample_names(entity_by_row, noise, rng),
        )
        return graph, row_by_entity[members]

    def _sample_images(self, entities: Indices, noise: float, rng: Generator) -> Features:
        has_image = rng.random(len(entities)) < IMAGE_COVERAGE
        perturbations = IMAGE_NOISE_SCALE * noise * rng.standard_normal((len(entities), LATENT_IMAGE_WIDTH), np.float32)
        vectors = (self.latent_images[entities] + perturbations) @ self.image_projection
        vectors += self.image_offsets[entities % len(self.surnames)]
        return Features(vectors * has_image[:, None], has_image)

    def _sample_names(self, entities: Indices, noise: float, rng: Generator) -> pl.Series:
        syllables = _corrupt_ids(self.name_syllables[entities], len(SYLLABLE_INVENTORY), noise, rng)
        surnames = self.surnames.gather(entities % len(self.surnames))
        names = _join_syllables(syllables[:, :2]) + " " + _join_syllables(syllables[:, 2:]) + surnames
        return names.set(pl.Series(rng.random(len(entities)) >= NAME_COVERAGE), None)


def _sample_power_law(category_count: int, sample_count: int, exponent: float, rng: Generator) -> Indices:
    weights = np.arange(1, category_count + 1) ** -exponent
    return rng.choice(category_count, sample_count, p=weights / weights.sum())


def _sample_tails(heads: Indices, entity_count: int, community_count: int, rng: Generator) -> Indices:
    """Sample a tail for each of `heads`, mostly from its community. Entity i is in community i % `community_count`."""
    community_size = entity_count // community_count
    members_by_popularity = np.stack([rng.permutation(community_size) for _ in range(community_count)])
    communities = heads % community_count
    ranks = _sample_power_law(community_size, len(heads), 0.7, rng)
    tails = members_by_popularity[communities, ranks] * community_count + communities
    if community_count > 1:
        is_global = rng.random(len(heads)) < GLOBAL_EDGE_RATIO
        entities_by_popularity = rng.permutation(entity_count)
        tails[is_global] = entities_by_popularity[_sample_power_law(entity_count, int(is_global.sum()), 0.8, rng)]
    return tails


def _sample_predicates(subject_types: Indices, predicate_count: int, rng: Generator) -> Indices:
    """Sample a predicate for each of `subject_types`, from a power law whose ranking depends on the type."""
    ranking_by_type = rng.permuted(np.tile(np.arange(predicate_count), (TYPE_COUNT, 1)), axis=1)
    return ranking_by_type[subject_types, _sample_power_law(predicate_count, len(subject_types), 0.7, rng)]


def _sample_latent_images(
    entity_types: Indices, subjects: Indices, attributes: Indices, rng: Generator
) -> NDArray[np.float32]:
    """Sample vectors that depend partly on `entity_types` and `attributes`, so that a missing image can be imputed."""
    vectors = rng.standard_normal((len(entity_types), LATENT_IMAGE_WIDTH))
    vectors += rng.standard_normal((TYPE_COUNT, LATENT_IMAGE_WIDTH))[entity_types]
    attribute_effects = rng.normal(0, FACTS_PER_ENTITY**-0.5, (ATTRIBUTE_COUNT, LATENT_IMAGE_WIDTH))
    for column, effects in zip(vectors.T, attribute_effects.T, strict=True):
        column += np.bincount(subjects, effects[attributes], len(entity_types))
    return (vectors / vectors.std()).astype(np.float32)


def _corrupt_ids(ids: Indices, id_count: int, noise: float, rng: Generator) -> Indices:
    """Replace each of `ids`, with probability `noise`, by a uniform sample below `id_count`."""
    is_corrupted = rng.random(ids.shape) < noise
    return np.where(is_corrupted, rng.integers(id_count, size=ids.shape), ids)


def _remap_predicates(ids: Indices, predicate_count: int, side: int, rng: Generator) -> Indices:
    """Permute the predicate `ids`. On the right `side`, also merge an eighth of them into others."""
    return (rng.permutation(predicate_count) % (predicate_count - side * predicate_count // 8))[ids]


def _format_labels(prefix: str, ids: Indices) -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String)


def _build_vocabulary(prefix: str, ids: Indices) -> tuple[pl.Series, Indices]:
    """Return the sorted distinct labels `prefix` + id, and the index of each of `ids` among them."""
    is_used = np.bincount(ids) > 0
    labels = _format_labels(prefix, np.flatnonzero(is_used))
    label_ranks = np.argsort(labels.arg_sort().to_numpy())
    return labels.sort(), label_ranks[is_used.cumsum() - 1][ids]


def _stack_unique_rows(*columns: Indices) -> Indices:
    """Return the sorted distinct rows of `columns`. Each row is encoded as one integer, which sorts much faster."""
    shape = tuple(int(column.max(initial=0)) + 1 for column in columns)
    codes = np.sort(np.ravel_multi_index(columns, shape))
    return np.column_stack(np.unravel_index(codes[np.diff(codes, prepend=-1) > 0], shape))


def _join_syllables(syllables: Indices) -> pl.Series:
    """Return a capitalized word for each row of `syllables`."""
    first_column, *other_columns = syllables.T
    first_syllables = SYLLABLE_INVENTORY.str.to_titlecase().gather(first_column)
    return sum((SYLLABLE_INVENTORY.gather(column) for column in other_columns), first_syllables)
