"""The SSSOM extensions of a links table: prefixes, predicates and their negation."""

from itertools import takewhile

import polars as pl
import yaml

from mmea import MMEAError
from mmea_formats.files.cells import Grid
from mmea_formats.files.decoding import MAX_VALUE_BYTES, read_text
from mmea_formats.files.lines import Lines

OWL_NAMESPACE = "http://www.w3.org/2002/07/owl#"
SKOS_NAMESPACE = "http://www.w3.org/2004/02/skos/core#"
BUILT_IN_PREFIXES = {"owl": OWL_NAMESPACE, "skos": SKOS_NAMESPACE}
EQUIVALENCE_PREDICATES = (
    f"{OWL_NAMESPACE}sameAs",
    f"{OWL_NAMESPACE}equivalentClass",
    f"{OWL_NAMESPACE}equivalentProperty",
    f"{SKOS_NAMESPACE}exactMatch",
)
DIFFERENCE_PREDICATE = f"{OWL_NAMESPACE}differentFrom"
METADATA_SUFFIXES = (".yml", ".yaml", ".sssom.yml", ".sssom.yaml")


def parse_sssom_rows(grid: Grid, lines: Lines) -> Lines:
    """Return the `lines` of `grid` that state equivalence or difference, in the column `stated`, with full IRIs."""
    namespaces = BUILT_IN_PREFIXES | _read_prefixes(grid)

    def has_value(name: str, value: str) -> pl.Expr:
        column = grid.find_column(name)
        return pl.col(column).str.to_lowercase().eq_missing(value) if column else pl.lit(False)

    predicate = pl.lit(_expand_curies(lines[str(grid.find_column("predicateid"))], namespaces))
    is_negated = has_value("predicatemodifier", "not")
    is_different = (predicate == DIFFERENCE_PREDICATE) & ~is_negated
    stated = pl.when(predicate.is_in(EQUIVALENCE_PREDICATES)).then(~is_negated).when(is_different).then(False)
    is_literal = has_value("subjecttype", "rdfs literal") | has_value("objecttype", "rdfs literal")
    ends = pl.col("left", "right")
    lacks_entity = is_literal | pl.any_horizontal(ends.is_null() | ends.str.ends_with("NoTermFound"))
    table = lines.table.with_columns(
        left=_expand_curies(lines["left"], namespaces), right=_expand_curies(lines["right"], namespaces), stated=stated
    )
    lines = Lines(lines.path, table, lines.unit)
    lines.warn_if_any(lacks_entity, "maps a literal or nothing, and is left out")
    is_other_predicate = ~lacks_entity & pl.col("stated").is_null()
    lines.warn_if_any(is_other_predicate, "has a predicate other than equivalence or difference, and is left out")
    return Lines(lines.path, table.filter(~lacks_entity).drop_nulls("stated"), lines.unit)


def _expand_curies(curies: pl.Series, namespaces: dict[str, str]) -> pl.Series:
    """Return `curies` with each prefix that is in `namespaces` replaced by its IRI."""
    parts = ((curie or "").partition(":") for curie in curies)
    iris = [namespaces.get(prefix, prefix + colon) + local_name for prefix, colon, local_name in parts]
    return pl.Series(iris, dtype=pl.String).replace("", None)


def _read_prefixes(grid: Grid) -> dict[str, str]:
    """Read the `curie_map` above the table `grid`, or else in its metadata file: `x.sssom.yml` for `x.sssom.tsv`."""
    if not grid.header_line or grid.name:
        return {}
    source = grid.origin
    comments = takewhile(lambda line: line[:1] == "#", read_text(source).split("\n"))
    metadata = "\n".join(line[1:].rstrip("\t") for line in comments)
    stem = source.name.removesuffix(".gz").rpartition(".")[0]
    metadata_paths = [path for suffix in METADATA_SUFFIXES if (path := source.with_name(stem + suffix)).is_file()]
    if not metadata and metadata_paths:
        source = metadata_paths[0]
        metadata = read_text(source)
    if len(metadata) > MAX_VALUE_BYTES:
        raise MMEAError(f"{source}: the SSSOM header is longer than the limit of {MAX_VALUE_BYTES:,} characters")
    try:
        # BaseLoader keeps all scalars as text, so that the prefix NO is not a boolean.
        header = yaml.load(metadata, yaml.BaseLoader) or {}
        return {prefix: iri for prefix, iri in header.get("curie_map", {}).items() if isinstance(iri, str)}
    except (yaml.YAMLError, AttributeError, RecursionError) as error:
        raise MMEAError(f"{source}: its metadata is not an SSSOM header") from error
