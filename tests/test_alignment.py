"""Test the `align` command."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from synthetic_data import generate_people

import mmea
from mmea.cli import main
from mmea.matching.links import compute_link_metrics
from mmea.runs.explaining import load_task

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples" / "countries"
LEFT_PATH, RIGHT_PATH, REFERENCE_PATH = (
    str(EXAMPLE_DIRECTORY / name) for name in ("atlas.ttl", "laender.csv", "reference.tsv")
)
TRUE_LINKS = pl.read_csv(REFERENCE_PATH, separator="\t", infer_schema=False)


class FixedScoreMatcher(mmea.Matcher):
    """A matcher that returns preset confidences."""

    calibrated = True
    confidences: dict[str, float]

    def fit(self, task, embeddings):
        endpoints = [pl.Series([pair[side] for pair in self.confidences]) for side in (0, 1)]
        rows = [graph.rows(names) for graph, names in zip(task.pair.graphs, endpoints, strict=True)]
        return {"rows": np.array(rows)}

    def score(self, state, left, right, device):
        values = np.array(list(self.confidences.values()), np.float32)
        return mmea.SparseScores(*state["rows"], values, (3, 3)).among(left, right)


def align_with_fixed_scores(**options):
    sides = [pl.DataFrame({"id": list(names), "size": [1, 2, 3]}) for names in ("abc", "xyz")]
    matcher = {"use": FixedScoreMatcher, "confidences": {"ax": 0.7, "ay": 0.25, "by": 0.6, "cz": 0.1}}
    result = mmea.align(*sides, matcher=matcher, **options)
    return [left + right for left, right in result.links.select("left", "right").rows()], result


def create_decisions(decision, *pairs):
    return pl.DataFrame([(*pair, decision) for pair in pairs], ["left", "right", "decision"], orient="row")


def test_threshold_and_top_k_select_links():
    links, result = align_with_fixed_scores()
    assert (links, result.expected_precision) == (["ax", "by"], pytest.approx(0.65))
    assert align_with_fixed_scores(threshold=0.7)[0] == ["ax"]
    assert align_with_fixed_scores(threshold=0)[0] == ["ax", "by", "cz"]
    assert align_with_fixed_scores(threshold=0.2, top_k=2)[0] == ["ax", "by", "ay"]


def test_known_links_are_kept_and_rejected_links_are_excluded():
    links, result = align_with_fixed_scores(links=create_decisions("accept", "cx"))
    assert (links, result.links["known"].to_list()) == (["cx", "by"], [True, False])
    assert align_with_fixed_scores(
        links=[create_decisions("accept", "ax"), create_decisions("reject", "ax")], threshold=0.2
    )[0] == ["by", "ay"]


def test_partial_reference_judges_only_mentioned_entities():
    predicted, truth = np.array([[0, 0], [1, 2], [7, 7]]), np.array([[0, 0], [1, 1], [3, 3], [4, 4]])
    metrics = compute_link_metrics(predicted, truth, known=np.array([[4, 4]]), false_links=mmea.no_links())
    assert (metrics["precision"], metrics["recall"], metrics["f1"]) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
    assert metrics["unjudged"] == 1
    assert (metrics["strict_precision"], metrics["strict_f1"]) == pytest.approx((1 / 3, 1 / 3))


def test_cli_aligns_example(tmp_path, capsys):
    out, run = tmp_path / "links.tsv", str(tmp_path / "run")
    command = ["align", LEFT_PATH, RIGHT_PATH, "--out", str(out), "--run", run, "--reference", REFERENCE_PATH]
    assert main([*command, "--review", str(tmp_path / "r.html")]) == 0
    assert "Against the reference: precision 1.000" in capsys.readouterr().out
    links, before = pl.read_csv(out, separator="\t", infer_schema=False), out.read_bytes()
    assert links.columns == ["left", "right", "confidence", "left_name", "right_name"]
    assert len(links.join(TRUE_LINKS, ["left", "right"])) == len(links) >= 22
    assert (
        mmea.align(LEFT_PATH, RIGHT_PATH).links["left"].to_list() == links["left"].to_list()
    )  # the reference has no effect

    assert main(command) == 1
    assert "exists already" in capsys.readouterr().err
    assert out.read_bytes() == before
    assert main(["explain", run, "--left", links["left"][0]]) == 0
    assert f"and  {links['right'][0]}: probability" in capsys.readouterr().out


def test_custom_vectors_reach_matcher(tmp_path):
    random, paths = np.random.default_rng(0), {}
    base_vectors = random.normal(size=(60, 32))
    for side in ("left", "right"):
        paths[f"{side}_vectors"] = tmp_path / f"{side}.npz"
        np.savez(
            paths[f"{side}_vectors"],
            ids=np.arange(60),
            vectors=base_vectors + random.normal(0, 0.1, base_vectors.shape),
        )
    table = pl.DataFrame({"id": np.arange(60), "kind": "thing"})
    links = mmea.align(table, table, **paths).links
    assert len(links) > 50
    assert (links["left"] == links["right"]).all()


def test_embedding_recipe_returns_scores(small_overrides):
    options = {"recipe": "umaea", "width": small_overrides["width"], "epoch_scale": small_overrides["epoch_scale"]}
    with pytest.raises(mmea.MMEAError, match="trains on known links"):
        mmea.align(LEFT_PATH, RIGHT_PATH, **options)
    options |= {"links": TRUE_LINKS[:10], "threshold": -9.0}
    links = mmea.align(LEFT_PATH, RIGHT_PATH, **options).links
    assert (links.columns[2], len(links), links["known"].sum()) == ("score", 29, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threshold", "90"], "between 0 and 1"),
        (["--left_key", "id"], "has no key column"),
        (["--right_key", "Nmae"], "unknown key column 'Nmae'"),
        (["--types", "area=numbr"], "Did you mean 'number'"),
        (["--types", "right:area=number"], "--types: unknown column"),
        (["--ignore", "aera"], "Did you mean 'area'"),
        (["--agree", "label=id"], "'id' is a key"),
        (["--columns", "captal"], "Did you mean 'capital'"),
        (["--top_k", "0"], "at least 1"),
        (["--out", "links.tvs"], "Did you mean '.tsv'"),
        (["--links", "absent.tsv"], "absent.tsv: does not exist"),
        (["--left_images", str(EXAMPLE_DIRECTORY / "flaggen")], "holds no image that is named after an entity"),
        (["--left_reader", "openea"], "mmea.GraphReader"),
        (["--left_vectors", "one.npz"], "a file is needed for each graph"),
    ],
)
def test_invalid_option_is_reported(arguments, message, capsys):
    assert main(["align", LEFT_PATH, RIGHT_PATH, *arguments]) == 1
    assert message in capsys.readouterr().err


def test_output_cannot_overwrite_input(tmp_path):
    TRUE_LINKS.write_csv(tmp_path / "known.csv")
    with pytest.raises(mmea.MMEAError, match="is one of the inputs"):
        mmea.align(LEFT_PATH, RIGHT_PATH, links=tmp_path / "known.csv", out=tmp_path / "known.csv", overwrite=True)


def test_output_cannot_overwrite_directory_member_or_vectors(tmp_path):
    (tmp_path / "g").mkdir()
    table, vectors = tmp_path / "g/table.csv", tmp_path / "v.csv"
    TRUE_LINKS.write_csv(table)
    TRUE_LINKS.write_csv(vectors)
    for out in (table, vectors):
        with pytest.raises(mmea.MMEAError, match="is one of the inputs"):
            mmea.align(LEFT_PATH, tmp_path / "g", left_vectors=vectors, right_vectors=vectors, out=out, overwrite=True)


def test_replaced_file_keeps_permissions(tmp_path):
    (out := tmp_path / "links.tsv").touch(0o640)
    align_with_fixed_scores(out=out, overwrite=True)
    assert out.stat().st_mode & 0o777 == 0o640
    assert out.read_text()


def test_selected_columns_are_written_with_links():
    links = align_with_fixed_scores(columns=["size"])[1].links
    assert links.select("left", "right", "left_size", "right_size").rows() == [
        ("a", "x", "1", "1"),
        ("b", "y", "2", "2"),
    ]


def test_new_decisions_replace_run_only_with_overwrite(tmp_path):
    align_with_fixed_scores(run=tmp_path)
    with pytest.raises(mmea.MMEAError, match="Choose another --run, or pass --overwrite"):
        align_with_fixed_scores(run=tmp_path, links=create_decisions("reject", "ax"))
    assert align_with_fixed_scores(run=tmp_path, links=create_decisions("reject", "ax"), overwrite=True)[0] == ["by"]


def test_run_stores_options_and_explains_moved_inputs(run_cli):
    shutil.copytree(EXAMPLE_DIRECTORY, "old")
    Path("old/laender.csv").write_text(Path(RIGHT_PATH).read_text().replace("Abuja", "Abuja\x1b[31m"))
    options = "--run run --agree callingCode=Vorwahl --correspond capital=Hauptstadt --types Vorwahl=code --ignore area"
    status, output, log_output = run_cli(f"align old/atlas.ttl old/laender.csv {options}")
    assert status == 0
    assert "key: id" in log_output
    assert "code: Vorwahl" in log_output
    assert "area" not in log_output
    assert re.search(r"capital +Hauptstadt +\d", output)
    Path("old").rename("new")
    assert "--source: nowhere is not a directory" in run_cli("explain run --source nowhere")[2]
    status, output, _ = run_cli("explain run --left https://example.org/atlas/c12 --source new")
    assert status == 0
    assert "\x1b" not in output
    run, registry = mmea.Run.open("run"), mmea.Registry()
    assert load_task(run, run.build_matcher(registry, {}), registry, "new").agree == (
        ("https://example.org/atlas/callingCode", "Vorwahl"),
    )


def test_device_reaches_every_featurizer(monkeypatch):
    def load(name, preparer, device, purpose):
        raise mmea.MMEAError(f"on {device}")

    monkeypatch.setattr("mmea_features.models.load_pretrained_model", load)
    with pytest.raises(mmea.MMEAError, match="on cpu"):
        mmea.align(
            LEFT_PATH,
            RIGHT_PATH,
            device="cpu",
            **{"matcher.sources.meaning": {"use": "vectors", "features": "text_model"}},
        )


def test_predict_returns_links_of_align(tmp_path):
    links = mmea.align(EXAMPLE_DIRECTORY / "atlas.ttl", EXAMPLE_DIRECTORY / "laender.csv", run=tmp_path).links
    assert len(links) > 20
    assert mmea.predict(tmp_path).equals(links)


def test_evidence_run_does_not_import_torch(tmp_path, fit_small_recipe):
    graphs, fitted = (
        f"'{EXAMPLE_DIRECTORY}/atlas.ttl', '{EXAMPLE_DIRECTORY}/laender.csv'",
        fit_small_recipe("evidence").folder,
    )
    code = f"""
import sys, mmea.cli
assert not mmea.cli.main(['align', {graphs}, '--run', 'own', '--out', 'links.tsv', '--review', 'page.html'])
for run in ('own', '{fitted}'):
    assert not mmea.cli.main(['explain', run, '--left', mmea.predict(run)['left'][0]])
assert 'torch' not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_declared_correspondence_separates_homonyms():
    """Only the homonyms have both columns, which is too little data to learn the correspondence."""
    all_people, n = generate_people(60).select("id", "family", "street"), pl.int_range(pl.len())
    left = all_people.with_columns(kg=pl.when(n < 30).then(79.96 + 3.1 * n))
    right = pl.concat([all_people, all_people[0].with_columns(id=pl.lit("twin"))])
    right = right.with_columns(mass=pl.when(n == 0).then(80.01).when(n >= 30).then(7.3 * n))

    def compute_margin(**options):
        links = mmea.align(left, right, threshold=0, top_k=2, counterparts="one-to-one", **options).links
        confidences = dict(links.filter(left="p0")["right", "confidence"].rows())
        return confidences["p0"] - confidences["twin"]

    assert compute_margin(correspond="kg=mass") > abs(compute_margin()) + 0.1
