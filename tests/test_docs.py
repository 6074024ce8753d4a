import re
import runpy
import shutil
from pathlib import Path

import pytest

import mmea

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = {path.name: path for path in (REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md"))}
SMALL_OPTIONS = "--width 16 --epoch_scale 0.02"


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE_PATHS[page].read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGE_PATHS)
def test_relative_links_resolve(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", PAGE_PATHS[page].read_text())
    ):
        path = PAGE_PATHS[page].parent / target if target else PAGE_PATHS[page]
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert path.exists() and (
            not anchor or anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
        )


def test_readme_commands_run(run_cli, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    lines = re.findall(r"mmea (\w.*?)(?= +&&| +#|$)", "".join(extract_code_blocks("README.md", "sh")), re.MULTILINE)
    assert len(lines) > 4
    for line in lines:
        size_options = {"fit": f"{SMALL_OPTIONS} --data.source demo", "sweep": f"{SMALL_OPTIONS} --seed 0"}.get(
            line.split()[0], ""
        )
        assert run_cli(f"{line} {size_options}")[0] == 0, line
    assert (tmp_path / "review.html").exists() and (tmp_path / "runs/demo/report/index.html").exists()


def test_recipe_examples_run(run_cli, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(extract_code_blocks("recipes.md", "yaml")[0])
    assert run_cli(f"fit --recipe mine.yaml {SMALL_OPTIONS}")[0] == 0
    exec("".join(extract_code_blocks("recipes.md", "python")).replace("epoch_scale=0.1", "epoch_scale=0.01"), {})
    assert "score" in capsys.readouterr().out


def test_sweep_example_is_valid(tmp_path):
    (tmp_path / "mine.yaml").write_text(extract_code_blocks("sweeps.md", "yaml")[0])
    assert len(mmea.sweep(tmp_path / "mine.yaml", dry_run=True).points) == 12


def test_reference_lists_exactly_the_public_names():
    names = re.findall(r"^### `(\w+)`", PAGE_PATHS["reference.md"].read_text(), re.MULTILINE)
    assert sorted(names) == mmea.__all__, "update NAMES_BY_SECTION in docs/generate_reference.py, and run it"
    assert all(getattr(mmea, name) is not None for name in mmea.__all__)


def test_reference_matches_docstrings():
    render_reference = runpy.run_path(str(REPOSITORY_ROOT / "docs/generate_reference.py"))["render_reference"]
    is_current = PAGE_PATHS["reference.md"].read_text(encoding="utf-8") == render_reference()
    assert is_current, "run `python docs/generate_reference.py`"


def test_tutorial_runs(run_cli, tmp_path):
    pytest.importorskip("optuna")
    files = [*extract_code_blocks("tutorial.md", "python"), *extract_code_blocks("tutorial.md", "yaml")]
    for name, text in zip(("blackout.py", "blackout.yaml", "study.yaml"), files, strict=True):
        (tmp_path / name).write_text(text)
    for line in extract_code_blocks("tutorial.md", "sh"):
        assert run_cli(line.removeprefix("mmea").replace("--trials 12", f"--trials 2 {SMALL_OPTIONS}"))[0] == 0, line
    assert any("no\\_blackout" in path.read_text() for path in (tmp_path / "study/report").rglob("*.tex"))
