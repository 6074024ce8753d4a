import json
from pathlib import Path

import attrs
import numpy as np
import pytest

import mmea
from mmea import MMEAError
from mmea.studies.sweeps import worker
from mmea.studies.tuning import SearchSpace, Trial
from mmea_demo.reader import Demo

pytest.importorskip("optuna")

DETUNED_SETTINGS = {
    "data.reader": {"use": "demo", "entities": 200},
    "width": 16,
    "stages.1": {"epochs": 12, "rate": 1e-5},
}
SEARCH_SPACE = {
    "stages.1.rate": {"low": "1e-4", "high": 0.1, "log": True},
    "matcher": ["cosine", {"use": "csls", "k": 5}],
}


class FixedSplitDemo(Demo):
    """The demo pair, with a fixed split whose test links can be corrupted."""

    corrupt_test_links: bool = False

    def read(self, source, image_ratio=None):
        dataset = super().read(source, image_ratio)
        train, test = np.split(dataset.links.copy(), [60])
        test = np.stack([test[1:, 0], test[:-1, 1]], 1)[::2] if self.corrupt_test_links else test
        return attrs.evolve(dataset, links=mmea.Split(train, mmea.no_links(), test))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_search(out="out", trials=8, space=SEARCH_SPACE, **changes):
    return mmea.tune("eva", space=space, trials=trials, out=out, device="cpu", **DETUNED_SETTINGS | changes)


def test_tuning_improves_detuned_recipe():
    result = run_search()
    before, after = mmea.fit("eva", "before", **DETUNED_SETTINGS).metrics, mmea.fit(result.recipe, "after").metrics
    assert (before["valid"]["mrr"], after["valid"]["mrr"]) == (result.scores[0], max(result.scores))
    assert after["test"]["hits@1"] > before["test"]["hits@1"] + 0.05
    assert {path.name for path in Path("out/runs").glob("*/[!.]*")} == {"valid.json"}


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_test_links_do_not_affect_search(protocol):
    clean, corrupt = (
        run_search(
            str(is_corrupt),
            9,
            protocol=protocol,
            **{"data.reader": {"use": FixedSplitDemo, "entities": 200, "corrupt_test_links": is_corrupt}},
        )
        for is_corrupt in (False, True)
    )
    assert (clean.changes, clean.scores) == (corrupt.changes, corrupt.scores)
    assert len(set(clean.scores)) > 3


def test_resumed_search_equals_uninterrupted_search(monkeypatch):
    calls, run_trial = [], worker.run_trial

    def interrupt_fourth_trial(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        run_trial(*arguments)

    monkeypatch.setattr(worker, "run_trial", interrupt_fourth_trial)
    with pytest.raises(KeyboardInterrupt):
        run_search()
    run_search(trials=5)
    resumed = run_search()
    assert len(calls) == 9
    assert attrs.astuple(resumed)[1:] == attrs.astuple(run_search("unbroken"))[1:]
    with pytest.raises(MMEAError, match="a search of another recipe"):
        run_search(width=8)


def test_parallel_search_continues_after_failed_trial():
    pytest.importorskip("distributed")
    result = run_search(trials=6, space={"losses.joint.alpha": [5, 1e6]}, workers=2)
    assert None in result.scores
    assert result.scores[result.best]
    assert "below the minimum" in json.dumps(json.loads(Path("out/tune.json").read_text())["trials"])


def test_supervised_matcher_does_not_receive_validation_links():
    class MemorizingMatcher(mmea.Matcher):
        weight: float = 1

        def fit(self, task, embeddings):
            return {"links": np.concatenate([task.train, task.valid])}

        def score(self, state, left, clean, device):
            links = state["links"]
            return mmea.SparseScores(*links.T, np.ones(len(links), np.float32), (999, 999)).among(left, clean)

    Path("bare.yaml").write_text("matcher: cosine")
    assert mmea.fit("bare.yaml", matcher={"use": MemorizingMatcher}).metrics["valid"] is None
    result = mmea.tune("bare.yaml", space={"matcher.weight": [2]}, trials=2, matcher={"use": MemorizingMatcher})
    assert max(result.scores) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--space: expected recipe keys"),
        ("--space '{data.seed_ratio: [0.9]}'", "data.seed_ratio cannot be tuned"),
        ("--space '{width: {low: 9, high: 3}}'", "width: expected a list of choices, or a range"),
        ("--space '{width: 3}'", "width: expected a list"),
        ("--space '{widht: [3]}'", "Did you mean 'width'"),
        ("--space '{width: {low: 0, high: 3}}'", "width: must be > 0"),
        ("--space nowhere.yaml", "nowhere.yaml: No such file"),
        ("--space '{width: [3]}' --data.validation_ratio 0", "tuning needs validation links"),
    ],
)
def test_invalid_options_are_named_in_error(run_cli, options, message):
    status, _, error = run_cli(f"tune --recipe eva {options}")
    assert status == 1
    assert message in error


def test_each_choice_is_tried_once():
    widths = [4, 6, 8, 10, 12, 14]
    result = run_search(trials=20, space={"width": widths}, **{"stages.1": {"epochs": 1}})
    assert sorted(change["width"] for change in result.changes[1:]) == widths


def test_proposals_cover_a_finite_space_without_repetition():
    space = SearchSpace.parse({"a": ["x", "y", "z"], "b": {"low": 1, "high": 4}})
    trials = [Trial({})]
    while not space.is_exhausted(trials):
        point = space.propose_point(trials, "mrr", seed=0)
        trials.append(Trial(point, {"mrr": point["b"] / 4}))
    points = sorted((trial.point["a"], trial.point["b"]) for trial in trials[1:])
    assert points == [(a, b) for a in range(3) for b in range(1, 5)]
