"""Messages about unknown options and about the next command to run."""

from pathlib import Path

import pytest

import mmea

SMALL_OPTIONS = "--width 8 --epoch_scale 0.01"


def test_fit_suggests_command_option(run_cli):
    assert run_cli("fit --devise cpu")[2] == "error: --devise: unknown option of `mmea fit`. Did you mean 'device'?\n"


def test_unknown_key_in_recipe_file_is_not_reported_as_option(tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: eva\nwidht: 8")
    with pytest.raises(mmea.MMEAError, match=r"widht: unknown key 'widht'\. Did you mean 'width'"):
        mmea.fit(tmp_path / "recipe.yaml")


def test_fit_prints_working_predict_command(run_cli):
    output = run_cli(f"fit --recipe eva --out 'my run' {SMALL_OPTIONS}")[1]
    assert run_cli(output.splitlines()[-1].partition(": mmea ")[2])[0] == 0
    assert Path("links.tsv").read_text().startswith("left\tright")


def test_recipe_of_stored_cluster_run_is_valid(tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: evidence\ndata: {clusters: {}, rejected: 0}")
    assert mmea.recipes("validate", tmp_path / "recipe.yaml").endswith("is valid")


@pytest.mark.parametrize("command", ["cluster a.csv", "align a.csv a.csv"])
def test_unknown_option_lists_command_options_only(run_cli, command):
    Path("a.csv").write_text("id,name\n1,Ann\n2,Bo\n")
    assert "Did you mean 'review'?" in run_cli(f"{command} --reveiw page.html")[2]
    error = run_cli(f"{command} --verbosity 2")[2]
    assert "--verbosity: unknown option" in error and "review" in error
    assert "encoders" not in error and "epoch_scale" not in error
