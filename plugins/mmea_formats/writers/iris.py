"""Conversion of identifiers to IRIs, for the formats that require them."""

import logging
import re
from urllib.parse import quote

import polars as pl
import pyoxigraph as ox

from mmea import Writer

log = logging.getLogger("mmea")

DEFAULT_BASE_IRIS = {"left": "urn:mmea:left:", "right": "urn:mmea:right:"}
ABSOLUTE_IRI_PATTERN = r"^([A-Za-z][A-Za-z0-9+.-]*://|urn:|mailto:|tag:|doi:|info:)"
ILLEGAL_CHARACTER_PATTERN = r'[\x00-\x20\x7f-\x9f<>"{}|^`\\\[\]]|%(?![0-9A-Fa-f]{2})'


def _is_valid_iri(identifier: str) -> bool:
    try:
        return ":" in identifier and bool(ox.NamedNode(identifier))
    except ValueError:
        return False


def convert_to_iri(identifier: str, base: str) -> str:
    """Escape the illegal characters of an absolute `identifier`, or append any other to `base`."""
    if _is_valid_iri(identifier):
        return identifier
    if not re.match(ABSOLUTE_IRI_PATTERN, identifier):
        return base + quote(identifier, safe="")
    escaped = re.sub(ILLEGAL_CHARACTER_PATTERN, lambda match: quote(match[0], safe=""), identifier)
    address, hash_sign, fragment = escaped.partition("#")
    return address + hash_sign + fragment.replace("#", "%23")


def escape_non_ascii(iri: str) -> str:
    """Percent-encode the non-ASCII characters of `iri`."""
    return re.sub(r"[^\x00-\x7f]+", lambda match: quote(match[0]), iri)


class IriWriter(Writer):
    """A writer of links between IRIs.

    Args:
        left_base: The prefix for a left identifier that is not an IRI.
        right_base: The prefix for a right identifier that is not an IRI.
    """

    left_base: str = DEFAULT_BASE_IRIS["left"]
    right_base: str = DEFAULT_BASE_IRIS["right"]

    def convert_identifiers(self, links: pl.DataFrame) -> pl.DataFrame:
        """Convert the identifiers in `links` to IRIs, and drop the links of blank nodes with a warning."""
        has_blank_node = pl.any_horizontal(pl.col("left", "right").str.starts_with("_:"))
        if count := len(links.filter(has_blank_node)):
            log.warning("%d links of blank nodes are left out, as they have no IRI. A .tsv file keeps them.", count)
        links = links.filter(~has_blank_node)
        for column, base in (("left", self.left_base), ("right", self.right_base)):
            iris = pl.Series(column, [convert_to_iri(name, base) for name in links[column]], pl.String)
            if (iris.str.starts_with(base) & ~links[column].str.starts_with(base)).any():
                log.info("The %s identifiers are not IRIs, so they are written after '%s'", column, base)
            links = links.with_columns(iris)
        return links
