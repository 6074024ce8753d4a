"""The command `mmea evaluate`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mmea.core.builder import get_component_name
from mmea.core.registry import Registry
from mmea.matching.metrics import compute_test_metrics, select_candidates
from mmea.runs.directory import Run
from mmea.runs.methods import resolve_device
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors
lazy from mmea.training.kernels.similarity import force_exact_search


@convert_system_errors()
def evaluate(run: str | Path, *, device: str = "auto", trust: bool = False, **overrides: Any) -> dict[str, Any]:
    """Evaluate a finished run on its test links again, without modifying the run.

    Args:
        run: The run directory.
        device: `auto` for the best available, `cpu`, `cuda` or `cuda:N`.
        trust: Import the class paths and plugin files that the run names.
        overrides: `matcher`, or one of its options, to score the stored embeddings differently.
    """
    stored_run = Run.open(run)
    if not len(stored_run.split.test):
        raise MMEAError(f"{run}: has no test links. Score a run of `mmea align` with its --reference.")
    matcher = stored_run.build_matcher(Registry(trusting=trust), overrides)
    metrics = stored_run.metrics
    if overrides:
        metrics.pop("breakdown", None)  # it describes the stored matcher, and recomputing it needs the graphs
        metrics.pop("valid", None)
    left_rows, right_rows = select_candidates(stored_run.sizes, stored_run.split, metrics["protocol"])
    with force_exact_search.set(True) if matcher.uses_torch else nullcontext():
        scores = matcher.score(stored_run.state, left_rows, right_rows, resolve_device(matcher, device))
    return (
        metrics
        | {"matcher": get_component_name(matcher)}
        | compute_test_metrics(scores, left_rows, right_rows, stored_run.split.test)
    )


def show(metrics: dict[str, Any]) -> None:
    """Print the test and validation `metrics` of a run."""
    print("{recipe}: {protocol} protocol, {matcher} matcher, on".format(**metrics), ", ".join(metrics["inputs"]))
    rows = [
        [label, *(f"{metrics[key][name]:.4f}" for name in ("hits@1", "hits@10", "mrr")), f"{metrics[key]['mr']:.1f}"]
        for label, key in (("left to right", "test"), ("right to left", "test_right_to_left"))
    ]
    print_table([f"{metrics['links']['test']:,} test links", "Hits@1", "Hits@10", "MRR", "MR"], rows)
    if validation_metrics := metrics.get("valid"):
        summary = "Hits@1 {hits@1:.4f}, MRR {mrr:.4f}".format(**validation_metrics)
        print(f"On {metrics['links']['valid']:,} validation links: {summary}")
