"""The reader of RDF graphs."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyoxigraph as ox

from mmea import GraphReader, MMEAError, Statements
from mmea_formats.files.decoding import (
    MAX_DEPTH,
    MAX_EXPANSION_RATIO,
    MAX_VALUE_BYTES,
    get_expansion_limit,
    get_format_suffix,
    read_text,
    validate_value_lengths,
)
from mmea_formats.files.documents import is_json_ld
from mmea_formats.files.xml_text import read_xml
from mmea_formats.graphs.datatypes import build_typed_statements

SYNTAX_BY_SUFFIX = {
    ".nt": ox.RdfFormat.N_TRIPLES,
    ".nq": ox.RdfFormat.N_QUADS,
    ".ttl": ox.RdfFormat.TURTLE,
    ".trig": ox.RdfFormat.TRIG,
    ".n3": ox.RdfFormat.TURTLE,
    **dict.fromkeys((".rdf", ".owl", ".xml"), ox.RdfFormat.RDF_XML),
    **dict.fromkeys((".jsonld", ".json"), ox.RdfFormat.JSON_LD),
}
NON_STRUCTURAL_PATTERN = (
    r'''(?s)"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|<[^<>\s]*>|#[^\n]*'''
)
"""Strings, IRIs and comments, whose brackets do not count toward the nesting depth."""
RELATIVE_SCHEME = "mmea-relative:"
BASE_IRI_DEPTH = 6
PLACEHOLDER_BASE_IRI = f"{RELATIVE_SCHEME}//-/{'-/' * BASE_IRI_DEPTH}"
"""Replaces the file's URL, which must not appear in identifiers. Its depth keeps `../a` distinct from `a`."""
REIFIES_PREDICATE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#reifies"
GENERATED_LABEL_PATTERN = "[0-9a-f]{20,32}"
"""The random label that the parser gives an anonymous blank node."""
MAX_MESSAGE_LENGTH = 200
TRIPLE_SCHEMA = {
    "subject": pl.String,
    "predicate": pl.String,
    "object": pl.String,
    "entity": pl.Boolean,
    "datatype": pl.String,
}


class Rdf(GraphReader):
    """N-Triples, N-Quads, Turtle, TriG, RDF/XML and JSON-LD, plain or compressed.

    Args:
        encoding: The encoding of a file that declares none. By default UTF-8, UTF-16 or Windows-1252 is detected.
    """

    encoding: str | None = None

    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Return whether `source` has the suffix of an RDF syntax. A .json file also needs JSON-LD keywords."""
        if not isinstance(source, Path):
            return False
        return (
            is_json_ld(source, self.encoding)
            if get_format_suffix(source) == ".json"
            else get_format_suffix(source) in SYNTAX_BY_SUFFIX
        )

    def read(self, source: Path | pl.DataFrame) -> Statements:
        """Read the triples of `source`."""
        if not (isinstance(source, Path) and get_format_suffix(source) in SYNTAX_BY_SUFFIX):
            raise MMEAError(f"the rdf reader needs a file with one of the suffixes {', '.join(SYNTAX_BY_SUFFIX)}")
        return build_typed_statements(str(source), read_triples(source, self.encoding))


def read_triples(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """Read the RDF file at `path` into a table with `TRIPLE_SCHEMA`."""
    syntax = SYNTAX_BY_SUFFIX[get_format_suffix(path)]
    is_line_based = syntax in (ox.RdfFormat.N_TRIPLES, ox.RdfFormat.N_QUADS)
    if syntax == ox.RdfFormat.RDF_XML:
        # Many OAEI alignments number their cells with an attribute that RDF/XML forbids.
        text = re.sub(r"""<Cell +cid=["'][^"'<>]*["']""", "<Cell", read_xml(path))
    else:
        text = read_text(path, encoding)
        if not is_line_based or "<<" in text:
            _validate_nesting_depth(text, path)
    try:
        rows = _parse_triples(text, syntax, get_expansion_limit(len(text)))
    except (SyntaxError, MemoryError, ValueError) as error:
        line = getattr(error, "lineno", None) or _find_error_line(text, syntax)
        raise MMEAError(f"{path}, line {line}: {_describe_error(error)}") from error
    if not rows:
        hint = " Its keys need an @context." if syntax == ox.RdfFormat.JSON_LD else ""
        raise MMEAError(f"{path}: holds no triples.{hint}")
    table = pl.DataFrame(rows, TRIPLE_SCHEMA, orient="row")
    validate_value_lengths(table, path)
    table = _drop_reifiers(table)
    if is_line_based:
        return table
    table = table.with_columns(map(_restore_relative_iris, table.select(pl.col(pl.String))))
    return _relabel_anonymous_nodes(table, text)


def _restore_relative_iris(terms: pl.Series) -> pl.Series:
    """Undo the resolution of `terms` against `PLACEHOLDER_BASE_IRI`."""
    if not terms.str.starts_with(RELATIVE_SCHEME).any():
        return terms
    for parent_count in range(BASE_IRI_DEPTH):
        ancestor = PLACEHOLDER_BASE_IRI.removesuffix("-/" * parent_count)
        terms = terms.str.replace(f"^{ancestor}", "../" * parent_count)
    return terms.str.replace(f"^{RELATIVE_SCHEME}(//-)?", "")


def _drop_reifiers(table: pl.DataFrame) -> pl.DataFrame:
    """Drop the triple terms in `table` and their reifiers, which are not asserted and are not entities."""
    if not table["object"].has_nulls():
        return table
    reifiers = table.filter(pl.col("predicate") == REIFIES_PREDICATE)["subject"].implode()
    refers_to_reifier = (pl.col("entity") & pl.col("object").is_in(reifiers)).fill_null(False)
    table = table.filter(~pl.col("subject").is_in(reifiers), ~refers_to_reifier)
    return table.with_columns(pl.when(pl.col("object").is_not_null()).then("predicate"))


def _parse_triples(source: Any, syntax: ox.RdfFormat, max_length: int) -> list[tuple[Any, ...]]:
    """Parse `source` into rows of `TRIPLE_SCHEMA`, and raise once its expanded terms exceed `max_length` in all."""
    rows = []
    iri_type, literal_type = ox.NamedNode, ox.Literal
    total_length = 0
    # Lenient, because dumps contain invalid IRIs. No document loader is set, so nothing is fetched.
    for quad in ox.parse(source, syntax, base_iri=PLACEHOLDER_BASE_IRI, lenient=True):
        subject_term: Any = quad.subject
        object_term: Any = quad.object
        if type(object_term) in (iri_type, literal_type):
            value = object_term.value
        else:
            value = None if type(object_term) is ox.Triple else str(object_term)
        subject = subject_term.value if type(subject_term) is iri_type else str(subject_term)
        predicate = quad.predicate.value
        datatype = object_term.datatype.value if type(object_term) is literal_type else None
        rows.append((subject, predicate, value, datatype is None, datatype))
        total_length += len(subject) + len(predicate) + len(value or "") + len(datatype or "")
        if total_length > max_length:
            raise ValueError(
                f"with its prefixes expanded, it exceeds the limit of {MAX_EXPANSION_RATIO} times its size"
            )
    return rows


def _describe_error(error: Exception) -> str:
    """Convert a parser `error` to a short message."""
    if isinstance(error, MemoryError):
        return f"a value is longer than the limit of {MAX_VALUE_BYTES:,} bytes"
    message = re.sub(r"^Parser error .*?: ", "", str(error.args[0]))
    if "remote context" in message:  # Oxigraph has no exception type for this
        return "it names a remote @context, which is never fetched. Put the context into the file."
    return " ".join(message.split())[:MAX_MESSAGE_LENGTH]


class LineStream(io.BytesIO):
    """A stream that returns one line per read, so that its offset tracks the parser's line."""

    def read(self, size: int | None = -1) -> bytes:
        """Read up to `size` bytes of the next line."""
        return self.readline(size)


def _find_error_line(text: str, syntax: ox.RdfFormat) -> int:
    """Parse `text` again to find the line of an error that reports none."""
    data = text.encode()
    stream = LineStream(data)
    try:
        _parse_triples(stream, syntax, get_expansion_limit(len(text)))
    except SyntaxError, MemoryError, ValueError:
        return data.count(b"\n", 0, max(stream.tell() - 1, 0)) + 1
    return 1


def _validate_nesting_depth(text: str, path: Path) -> None:
    """Raise if the brackets in `text` are nested deeper than `MAX_DEPTH`."""
    if sum(map(text.count, "[({")) + text.count("<<") <= MAX_DEPTH:
        return
    structure = pl.Series([text]).str.replace_all(NON_STRUCTURAL_PATTERN, "").str.replace_many(["<<", ">>"], ["(", ")"])
    other_bytes = bytes(set(range(256)) - set(b"[({})]"))
    brackets = np.frombuffer(structure.item().encode().translate(None, other_bytes), np.uint8)
    depths = np.where(np.isin(brackets, list(b"[({")), 1, -1).cumsum()
    if depths.max(initial=0) > MAX_DEPTH:
        raise MMEAError(f"{path}: is nested deeper than the limit of {MAX_DEPTH} levels")


def _relabel_anonymous_nodes(table: pl.DataFrame, text: str) -> pl.DataFrame:
    """Replace the random blank node labels in `table` with sequential ones, except those that occur in `text`."""
    nodes = pl.concat([table["subject"], table.filter("entity")["object"]])
    blank_nodes = nodes.filter(nodes.str.starts_with("_:")).unique(maintain_order=True)
    generated = blank_nodes.filter(blank_nodes.str.contains(f"^_:{GENERATED_LABEL_PATTERN}$"))
    if generated.is_empty():
        return table
    generated = generated.filter(~generated.str.slice(2).is_in(re.findall(GENERATED_LABEL_PATTERN, text)))
    labels = [f"_:anonymous{number}" for number in range(1, len(generated) + 1)]
    return table.with_columns(pl.col("subject", "object").replace(generated, labels))
