"""The command `mmea fit`."""

import shlex

from mmea.commands import evaluate
from mmea.experiment import fit as fit
from mmea.runs.directory import Run


def show(run: Run) -> None:
    """Print the metrics and the directory of `run`, and the command that writes its links."""
    evaluate.show(run.metrics)
    print(f"The run is in {run.folder}")
    print(f"To write its links: mmea predict {shlex.quote(str(run.folder))} --out links.tsv")
