"""Selection of the baseline that each method of a study is compared with."""

from mmea.studies.reports.results import RunResult

VARIANT_AXIS = "variant"
"""The axis that numbers the variants of a recipe outside a sweep. Its labels are unrelated between recipes."""


def get_baseline_names(result: RunResult) -> set[str]:
    """Return the values of `--baseline` that select `result`: its method, its recipe or one of its axis labels."""
    axis_names = {*(label, f"{axis}={label}") for axis, label in result.method_axes.items()}
    return {result.method, result.recipe, *axis_names}


def select_baselines(methods: list[RunResult], baseline: str | None) -> dict[str, str]:
    """Return the name of each method's baseline, which has the same labels on every axis but the compared one.

    Args:
        methods: One run of each method, in the order of the sweep.
        baseline: One of `get_baseline_names`. By default the first recipe, or the first label of its first axis.
    """
    candidates, compared_axes = _select_candidates(methods, baseline)
    baselines = {}
    for method in methods:
        matches = [other for other in candidates if _has_same_levels(method, other, compared_axes)]
        if method in candidates:
            # A baseline under another schedule is compared with the first one.
            matches = matches[:1]
        if matches:
            best_match = max(matches, key=lambda other: _compute_similarity(method, other))
            if best_match is not method:
                baselines[method.method] = best_match.method
    return baselines


def _select_candidates(methods: list[RunResult], baseline: str | None) -> tuple[list[RunResult], set[str]]:
    """Return the methods that may serve as baselines, and the axes on which a method may differ from its baseline."""
    all_axes = {*method.method_axes for method in methods}
    if not any(baseline in get_baseline_names(method) for method in methods):
        baseline = methods[0].recipe
    candidates = [method for method in methods if method.recipe == baseline]
    if len(candidates) == len(methods):
        for axis, label in methods[0].method_axes.items():
            candidates = [method for method in methods if method.method_axes.get(axis) == label]
            if len(candidates) < len(methods):
                return candidates, {axis}
    if candidates:
        return sorted(candidates, key=lambda method: method.method != baseline), set()
    if candidates := [method for method in methods if method.method == baseline]:
        return candidates, all_axes
    labels = [(method, axis, label) for method in methods for axis, label in method.method_axes.items()]
    matches = [(method, axis) for method, axis, label in labels if baseline in (label, f"{axis}={label}")]
    return [method for method, _ in matches], {axis for _, axis in matches}


def _has_same_levels(method: RunResult, other: RunResult, compared_axes: set[str]) -> bool:
    shared_axes = (method.method_axes.keys() & other.method_axes.keys()) - compared_axes - {VARIANT_AXIS}
    return all(method.method_axes[axis] == other.method_axes[axis] for axis in shared_axes)


def _compute_similarity(method: RunResult, other: RunResult) -> tuple[bool, bool, bool, int]:
    """Return a sort key that prefers the same recipe, schedule and graphs, and then the most equal settings."""
    shared_lines = set(method.recipe_text.splitlines()) & set(other.recipe_text.splitlines())
    return (
        method.recipe == other.recipe,
        method.schedule == other.schedule,
        method.checksum == other.checksum,
        len(shared_lines),
    )
