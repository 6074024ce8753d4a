"""A synthetic pair of graphs, for running any recipe offline."""

import mmea


@mmea.hookimpl
def mmea_readers() -> mmea.Components:
    """Register the reader of the source `demo`."""
    return {"demo": "mmea_demo.reader:Demo"}
