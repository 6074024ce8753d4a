"""Links as owl:sameAs, in the OAEI alignment format and in SSSOM."""

import hashlib
import logging
from pathlib import Path
from xml.sax.saxutils import quoteattr

import polars as pl
import yaml

from mmea_formats.files.decoding import MAX_VALUE_BYTES
from mmea_formats.writers.iris import IriWriter

log = logging.getLogger("mmea")

SAME_AS_IRI = "http://www.w3.org/2002/07/owl#sameAs"
ALIGNMENT_NAMESPACE = "http://knowledgeweb.semanticweb.org/heterogeneity/alignment#"
PREFIX_ENTRY_LENGTH = 20
"""The approximate length of a line in the `curie_map` of an SSSOM header, without its IRI."""
OAEI_DOCUMENT_TEMPLATE = """\
<?xml version="1.0" encoding="utf-8"?>
<rdf:RDF xmlns="{namespace}" xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<Alignment>
  <xml>yes</xml>
  <level>0</level>
  <type>{arity}</type>
  <onto1><Ontology><location>left</location></Ontology></onto1>
  <onto2><Ontology><location>right</location></Ontology></onto2>
{cells}</Alignment>
</rdf:RDF>
"""
OAEI_CELL_TEMPLATE = """\
  <map><Cell>
    <entity1 rdf:resource={}/>
    <entity2 rdf:resource={}/>
    <relation>=</relation>
    <measure rdf:datatype="http://www.w3.org/2001/XMLSchema#float">{:.4f}</measure>
  </Cell></map>
"""


def _compute_measures(links: pl.DataFrame) -> pl.Series:
    """Return the confidence of each of `links` or, for unbounded scores, the rank scaled to 0..1."""
    if "confidence" in links:
        return links["confidence"]
    log.warning("This matcher gives no confidence, so the rank of each score is written, scaled to 0..1")
    return (links["score"].rank() / links["score"].count()).fill_null(1.0)


class SameAs(IriWriter):
    """owl:sameAs triples. They are transitive and state no confidence, so only one-to-one links are written."""

    suffixes = (".nt", ".ttl")

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write to `path` the `links` that have the best score for both of their entities."""
        score = pl.col("confidence" if "confidence" in links else "score").fill_null(float("inf"))
        is_best_for_entity = [(score.rank("max", descending=True).over(column) == 1) for column in ("left", "right")]
        one_to_one_links = links.filter(*is_best_for_entity)
        if len(one_to_one_links) < len(links):
            log.warning(
                "%d links are left out of owl:sameAs, as they are not one-to-one", len(links) - len(one_to_one_links)
            )
        pairs = self.convert_identifiers(one_to_one_links).select("left", "right").rows()
        path.write_text("".join(f"<{left}> <{SAME_AS_IRI}> <{right}> .\n" for left, right in pairs))


class Oaei(IriWriter):
    """The alignment format of the Ontology Alignment Evaluation Initiative."""

    suffixes = (".rdf", ".xml")

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` to `path` as equivalence cells."""
        links = self.convert_identifiers(links)
        rows = zip(links["left"], links["right"], _compute_measures(links), strict=True)
        cells = "".join(
            OAEI_CELL_TEMPLATE.format(quoteattr(left), quoteattr(right), value) for left, right, value in rows
        )
        arity = "??" if links["left"].is_unique().all() and links["right"].is_unique().all() else "**"
        path.write_text(OAEI_DOCUMENT_TEMPLATE.format(namespace=ALIGNMENT_NAMESPACE, arity=arity, cells=cells))


def _extract_namespaces(iris: pl.Series) -> pl.Series:
    """Return the namespace to abbreviate for each of `iris`.

    SSSOM allows any IRI, but its reference parser drops a row with more than ASCII after the prefix. So such an IRI
    is its own namespace, as long as the header stays within the size limit.
    """
    namespaces = iris.str.extract(r"^(.*[/#:])[^/#:]").fill_null(iris)
    is_non_ascii = iris.str.slice(namespaces.str.len_chars()).str.contains("[^[:ascii:]]")
    if (iris.filter(is_non_ascii).str.len_chars() + PREFIX_ENTRY_LENGTH).sum() < MAX_VALUE_BYTES / 3:
        return iris.zip_with(is_non_ascii, namespaces)
    log.warning(
        "%d identifiers are not ASCII. SSSOM allows that, but sssom-py leaves their rows out.", is_non_ascii.sum()
    )
    return namespaces


class Sssom(IriWriter):
    """SSSOM/TSV 1.0.

    Args:
        license: The IRI of the license of the links.
    """

    suffixes = (".sssom.tsv", ".sssom")

    license: str = "https://w3id.org/sssom/license/unspecified"

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` to `path` as CURIEs, below a YAML header that declares their prefixes."""
        links = self.convert_identifiers(links)
        prefixes: dict[str, str] = {}
        for column in ("left", "right"):
            namespaces = _extract_namespaces(links[column])
            for number, namespace in enumerate(sorted(set(namespaces) - set(prefixes))):
                prefixes[namespace] = f"{column}{number or ''}"
            local_names = links[column].str.slice(namespaces.str.len_chars())
            links = links.with_columns((namespaces.replace(prefixes) + ":" + local_names).alias(column))
        table = links.select(
            subject_id="left",
            predicate_id=pl.lit("owl:sameAs"),
            object_id="right",
            mapping_justification=pl.lit("semapv:CompositeMatching"),
            confidence=_compute_measures(links),
        ).write_csv(separator="\t", float_precision=4)
        header = {
            "curie_map": {prefix: namespace for namespace, prefix in prefixes.items()},
            "license": self.license,
            "mapping_set_id": f"urn:sha256:{hashlib.sha256(table.encode()).hexdigest()}",
            "mapping_tool": "mmea",
        }
        comments = "".join(
            f"# {line}\n" for line in yaml.safe_dump(header, width=10**6, allow_unicode=True).splitlines()
        )
        path.write_text(comments + table)
