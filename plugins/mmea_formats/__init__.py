"""File formats: readers of graphs and links, and writers of links."""

import mmea
from mmea_formats import benchmarks


@mmea.hookimpl
def mmea_readers() -> mmea.Components:
    """Register the readers of benchmarks, graphs and links."""
    return {
        **benchmarks.BENCHMARK_READERS,
        "rdf": "mmea_formats.graphs.rdf:Rdf",
        "table": "mmea_formats.graphs.tables:Table",
        "rdf_links": "mmea_formats.links.readers:RdfLinkReader",
        "table_links": "mmea_formats.links.readers:TableLinkReader",
    }


@mmea.hookimpl
def mmea_writers() -> mmea.Components:
    """Register the writers of links and tables."""
    return {
        "tsv": "mmea_formats.writers.tables:Tsv",
        "csv": "mmea_formats.writers.tables:Csv",
        "parquet": "mmea_formats.writers.tables:Parquet",
        "xlsx": "mmea_formats.writers.tables:Workbook",
        "same_as": "mmea_formats.writers.linked_data:SameAs",
        "oaei": "mmea_formats.writers.linked_data:Oaei",
        "sssom": "mmea_formats.writers.linked_data:Sssom",
    }


@mmea.hookimpl
def mmea_featurizers() -> mmea.Components:
    """Register the featurizers that read vectors from files."""
    return {"vectors": "mmea_formats.features.vectors:Vectors", "on_disk": "mmea_formats.features.on_disk:OnDisk"}
