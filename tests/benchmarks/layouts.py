"""Write a generated pair in the formats that mmea only reads.

python layouts.py PARQUET_DIRECTORY OUT
"""

import sys
from pathlib import Path

import polars as pl
import pyoxigraph as ox

input_directory, output_directory = map(Path, sys.argv[1:])
tables = [pl.read_parquet(input_directory / f"{side}.parquet").drop_nulls() for side in ("left", "right")]
links = pl.read_csv(input_directory / "reference.tsv", separator="\t")
is_edge = pl.col("predicate").str.contains("relation")


def write_tsv(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.write_csv(path, separator="\t", include_header=False, quote_style="never")


def encode_identifier(column):
    return pl.col(column).str.extract(r"(\d+)$").cast(int) * 2 + pl.col(column).str.starts_with("right")


def format_iri(column):
    return pl.format("<http://example.org/{}>", column)


link_filters = []
for side, table in enumerate(tables, 1):
    edges = table.filter(is_edge)
    write_tsv(edges, output_directory / f"openea/rel_triples_{side}")
    write_tsv(table.filter(~is_edge), output_directory / f"openea/attr_triples_{side}")
    write_tsv(edges.select(map(encode_identifier, edges.columns)), output_directory / f"id_coded/triples_{side}")
    link_filters.append(pl.nth(side - 1).is_in(pl.concat([edges["subject"], edges["object"]]).implode()))
write_tsv(links.filter(*link_filters), output_directory / "openea/ent_links")
write_tsv(
    links.filter(*link_filters).select(map(encode_identifier, links.columns)), output_directory / "id_coded/ill_ent_ids"
)

object_term = pl.when(is_edge).then(format_iri("object")).otherwise(pl.format('"{}"', "object"))
write_tsv(
    tables[0].select(pl.format("{} {} {} .", format_iri("subject"), format_iri("predicate"), object_term)),
    output_directory / "left.nt",
)
for suffix in ("ttl", "rdf", "jsonld"):
    ox.serialize(
        ox.parse(path=output_directory / "left.nt"),
        output_directory / f"left.{suffix}",
        ox.RdfFormat.from_extension(suffix),
    )
