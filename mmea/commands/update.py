"""The console output of `mmea update`."""

from mmea.alignment import Alignment
from mmea.commands import align, cluster
from mmea.runs.clusters import Clusters
from mmea.updating import update as update


def show(result: Alignment | Clusters) -> None:
    """Print `result` as the command that created the run does."""
    if isinstance(result, Alignment):
        align.show(result)
    else:
        cluster.show(result)
