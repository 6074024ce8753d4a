"""Triples as a reader returns them, and the classification of their objects as entities or values."""

import logging
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.column_names import select_ignored_names
from mmea.graphs.model.graph import Graph
from mmea.graphs.schema.keys import KEY_NAME_PATTERN, LABEL_COLUMN_NAMES, SAMPLE_ROW_COUNT
from mmea.graphs.schema.table import ReadOptions

log = logging.getLogger("mmea")

ADDRESS_PREDICATE_PATTERN = r"(?i)(home_?page|web_?site|url|mbox|e?-?mail|see_?also)$"
IRI_PATTERN = r"^([A-Za-z][A-Za-z0-9+.-]*://|urn:|_:)\S+$"
HOST_PATTERN = r"^[a-z]+://([^/#?]*)"
LOCAL_NAME_PATTERN = r"[^/#:]*$"
READABLE_NAME_PATTERN = r"^[^\s0-9]{2,}( ([^\s0-9]+|\(?[0-9]+\)?))*$"
SAME_AS_PATTERN = r"(?i)^(http://www\.w3\.org/2002/07/owl#|owl:)sameAs$"
MAJORITY_FRACTION = 0.5
MIN_ADDRESS_HOST_COUNT = 3
"""A predicate whose objects have at least this many hosts, mostly distinct, holds web addresses."""
SUBJECT_COLUMN, PREDICATE_COLUMN, OBJECT_COLUMN = map(pl.col, ("subject", "predicate", "object"))
IS_ENTITY, IS_DESCRIBED = pl.col("entity"), pl.col("described")
STATEMENT_SCHEMA = {"subject": pl.String, "predicate": pl.String, "object": pl.String, "entity": pl.Boolean}


@attrs.frozen(eq=False)
class Statements:
    """The triples of one file."""

    origin: str
    """The name of the file in messages."""
    table: pl.DataFrame
    """The text columns `subject`, `predicate` and `object`, and `entity`: whether the object is an entity, or null if
    the format does not say. A row with a null predicate only declares its subject."""
    key: str | None = None
    """The column that the subjects came from, if the file has a row for each."""
    kinds: Mapping[str, str] = attrs.field(factory=dict)
    """The kinds that the format declares, by predicate: `number`, `date`, `place` or `url`."""


def get_local_names(names: pl.Series) -> pl.Series:
    """Return the last part of each IRI in `names`."""
    return names.str.extract(LOCAL_NAME_PATTERN, 0)


def classify_objects(triples: pl.DataFrame, subjects: pl.Series, hints: ReadOptions, origin: str) -> pl.DataFrame:
    """Fill in the column `entity` of `triples`, and drop the ignored ones. `subjects` are all described entities."""
    triples = triples.drop_nulls("predicate")
    if triples.is_empty():
        return triples
    predicates = triples["predicate"].unique()
    if hints.stored_context:
        subjects = pl.concat([subjects, hints.stored_context.names["id"]])
    is_same_as = _has_predicate(predicates.filter(predicates.str.contains(SAME_AS_PATTERN)))
    if same_as_count := len(triples.filter(is_same_as)):
        log.warning("%s: %d owl:sameAs triples are left out. To use them, pass --links.", origin, same_as_count)
    is_ignored = PREDICATE_COLUMN.is_in(list(select_ignored_names(predicates, hints.ignore)))
    triples = triples.filter(~is_same_as, ~is_ignored).with_columns(described=OBJECT_COLUMN.is_in(subjects.implode()))
    triples = _fill_entity_flags(triples, predicates, subjects, hints)

    declared_relations = [name for name, declared in hints.types.items() if declared == "relation"]
    is_declared = _has_predicate(_select_named(predicates, list(hints.types)))
    is_declared_relation = _has_predicate(_select_named(predicates, declared_relations))
    # An undescribed web address is a value to compare, whereas an entity's identifier is never compared.
    is_address = _has_predicate(_select_address_predicates(triples, predicates, hints))
    is_entity = (IS_ENTITY & (IS_DESCRIBED | ~is_address) & ~is_declared) | is_declared_relation
    triples = triples.with_columns(entity=(is_entity & OBJECT_COLUMN.is_not_null()).fill_null(False))
    name_triples = _derive_values_from_iris(triples.filter(IS_ENTITY, ~IS_DESCRIBED), subjects)
    return pl.concat([triples, name_triples], how="diagonal").select(*STATEMENT_SCHEMA)


def separate_blank_nodes(parts: Sequence[Statements]) -> list[pl.DataFrame]:
    """Return the tables of `parts`, with a suffix for each file on its blank node labels, which are local to it."""
    if len(parts) == 1:
        return [parts[0].table]
    return [
        part.table.with_columns(
            pl.when(IS_ENTITY.is_not_null() & column.str.starts_with("_:") & is_node)
            .then(column + f"-{number}")
            .otherwise(column)
            for column, is_node in ((SUBJECT_COLUMN, True), (OBJECT_COLUMN, IS_ENTITY))
        )
        for number, part in enumerate(parts, 1)
    ]


def name_rank(attributes: pl.Series | Sequence[str]) -> pl.Series:
    """Rank each of `attributes` as a source of entity names, from 0 for the best. Any other gets null."""
    local_names = get_local_names(pl.Series(values=attributes, dtype=pl.String))
    simplified = local_names.str.to_lowercase().str.replace_all(r"[\s_-]", "")
    ranks = range(len(LABEL_COLUMN_NAMES))
    return simplified.replace_strict(LABEL_COLUMN_NAMES, ranks, default=None, return_dtype=pl.Int8)


def with_names(graph: Graph, others: Sequence[str] = ()) -> Graph:
    """Return `graph` with `names` from its label-like attributes, or else from the attributes `others`."""
    ranks = name_rank(graph.attributes).cast(pl.Int8)
    ranks = ranks.set(ranks.is_null() & graph.attributes.is_in(others), len(LABEL_COLUMN_NAMES))
    rows = np.flatnonzero(ranks.is_not_null().to_numpy()[graph.facts[:, 1]])
    names = pl.DataFrame(
        {"entity": graph.facts[rows, 0], "rank": ranks.gather(graph.facts[rows, 1]), "name": graph.values.gather(rows)}
    ).drop_nulls()
    if names.is_empty():
        return graph
    if np.bincount(names["entity"].to_numpy()).max() > 1:
        names = names.sort("rank", "name").unique("entity", keep="first")
    name_rows = pl.repeat(None, len(graph), dtype=pl.UInt32, eager=True).scatter(names["entity"], np.arange(len(names)))
    return attrs.evolve(graph, names=names["name"].gather(name_rows))


def _has_predicate(predicates: pl.Series) -> pl.Expr:
    return PREDICATE_COLUMN.is_in(predicates.implode())


def _select_named(predicates: pl.Series, names: Sequence[str]) -> pl.Series:
    """Select the `predicates` whose IRI or local name is in `names`."""
    return predicates.filter(predicates.is_in(names) | get_local_names(predicates).is_in(names))


def _fill_entity_flags(
    triples: pl.DataFrame, predicates: pl.Series, subjects: pl.Series, hints: ReadOptions
) -> pl.DataFrame:
    """Fill the nulls in the column `entity` from the stored schema, or else from the format of the objects."""
    if hints.stored_context:
        schema = hints.stored_context.schema
        is_unambiguous = predicates.is_in(schema.relations) != predicates.is_in(list(schema.types))
        is_stored_relation = PREDICATE_COLUMN.is_in(schema.relations)
        stored_flag = pl.when(_has_predicate(predicates.filter(is_unambiguous))).then(is_stored_relation)
        triples = triples.with_columns(IS_ENTITY.fill_null(stored_flag))
    if not triples["entity"].has_nulls():
        return triples
    has_key_name = _has_predicate(predicates.filter(predicates.str.contains(KEY_NAME_PATTERN)))
    return triples.with_columns(IS_ENTITY.fill_null(_is_identifier(subjects, has_key_name)))


def _select_address_predicates(triples: pl.DataFrame, predicates: pl.Series, hints: ReadOptions) -> pl.Series:
    """Select the `predicates` that hold web addresses, by their names, their hosts, or the stored schema."""
    counts = (
        triples.filter(IS_ENTITY, ~IS_DESCRIBED)
        .group_by("predicate")
        .agg(hosts=OBJECT_COLUMN.str.extract(HOST_PATTERN).n_unique(), objects=OBJECT_COLUMN.n_unique())
    )
    has_many_hosts = counts.filter(pl.col("hosts") >= MIN_ADDRESS_HOST_COUNT, pl.col("hosts") >= pl.col("objects") / 2)
    mask = predicates.str.contains(ADDRESS_PREDICATE_PATTERN) | predicates.is_in(has_many_hosts["predicate"].implode())
    if hints.stored_context:
        schema = hints.stored_context.schema
        mask = ~predicates.is_in(schema.relations) & (mask | predicates.is_in(list(schema.types)))
    return predicates.filter(mask)


def _derive_values_from_iris(triples: pl.DataFrame, subjects: pl.Series) -> pl.DataFrame:
    """Derive a value from each undescribed object of `triples`: its local name, or its IRI if the host is external."""
    triples = triples.filter(
        OBJECT_COLUMN.str.contains(IRI_PATTERN),
        ~OBJECT_COLUMN.str.starts_with("_:"),
        ~PREDICATE_COLUMN.str.ends_with("#type"),
    )
    iris = triples["object"].unique()
    names = pl.Series([unquote(name) for name in get_local_names(iris)], dtype=pl.String).str.replace_all("_", " ")
    names = names.str.replace_all(r"([a-z])([A-Z][a-z])", "$1 $2").str.strip_chars()
    own_hosts = subjects.gather_every(len(subjects) // SAMPLE_ROW_COUNT + 1).str.extract(HOST_PATTERN).unique()
    is_external = ~iris.str.extract(HOST_PATTERN).is_in(own_hosts.implode())
    objects = pl.DataFrame({"object": iris, "name": names, "is_external": is_external})
    is_readable = pl.col("name").str.contains(READABLE_NAME_PATTERN)
    uses_name = is_readable & (is_readable.mean().over("predicate") >= MAJORITY_FRACTION)
    value = pl.when(uses_name).then("name").when("is_external").then(OBJECT_COLUMN)
    return triples.join(objects, "object").select("subject", "predicate", object=value, entity=False).drop_nulls()


def _is_identifier(subjects: pl.Series, has_key_name: pl.Expr) -> pl.Expr:
    """Build the condition that an object in a table of triples has the format of the identifiers `subjects`."""
    is_iri = OBJECT_COLUMN.str.contains(IRI_PATTERN)
    if subjects.str.contains(IRI_PATTERN).all():
        return IS_DESCRIBED | is_iri
    # Identifiers such as e17 and e204 share a pattern, which also reveals those that are never subjects.
    alphanumeric = subjects.filter(subjects.str.contains("[0-9]") & subjects.str.contains(r"\p{L}"))
    patterns = alphanumeric.str.replace_all("[0-9]+", "0").rename("pattern").value_counts(name="count")
    common_patterns = patterns.filter(pl.col("count") >= len(subjects) / 5)["pattern"].implode()
    fits_pattern = IS_DESCRIBED | OBJECT_COLUMN.str.replace_all("[0-9]+", "0").is_in(common_patterns)
    mostly_fits = fits_pattern.mean().over(PREDICATE_COLUMN) >= MAJORITY_FRACTION
    # An age or a price often equals a row number, so integers need a predicate that is named like a key.
    is_numeric = OBJECT_COLUMN.str.contains("^[0-9]+$").mean().over(PREDICATE_COLUMN) > MAJORITY_FRACTION
    return is_iri | (mostly_fits & (has_key_name | ~is_numeric))
