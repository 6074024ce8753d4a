import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import mmea
from mmea import MMEAError
from mmea.core.settings import merge_settings


def resolve_recipe(recipe, **overrides):
    return yaml.safe_load(mmea.recipes("show", recipe, **overrides))


@pytest.mark.parametrize("name", mmea.recipes())
def test_recipe_resolution_is_idempotent(name, tmp_path):
    (tmp_path / "again.yaml").write_text(mmea.recipes("show", name))
    assert resolve_recipe(tmp_path / "again.yaml") == resolve_recipe(name)


@pytest.mark.parametrize("name", ["wo_gmi", "wo_ecia", "wo_iir", "wo_cmmi", "wo_images", "random_normal"])
def test_ablation_file_equals_command_line_in_its_header(name, run_cli, tmp_path):
    run_cli(f"recipes copy {name}")
    line = (tmp_path / f"{name}.yaml").read_text().splitlines()[0].partition("--recipe ")[2]
    from_command_line, from_file, base_recipe = (
        yaml.safe_load(run_cli(f"recipes show {arguments}")[1]) for arguments in (line, f"{name}.yaml", "umaea")
    )
    for recipe in (from_command_line, from_file, base_recipe):
        del recipe["name"], recipe["description"], recipe["published"]
    assert from_command_line == from_file != base_recipe


def test_option_override_keeps_other_options_and_component_override_drops_them():
    assert resolve_recipe("umaea", **{"encoders.image.start": "xavier"})["encoders"]["image"]["unit"] is True
    assert resolve_recipe("umaea", encoders={"image": "linear"})["encoders"]["image"]["unit"] is True
    assert resolve_recipe("umaea", **{"encoders.structure": "gcn"})["encoders"]["structure"].keys() == {
        "use",
        "layers",
        "fanout",
        "sparse",
    }


def test_recipe_accepts_bom_crlf_and_exponent_notation(tmp_path):
    (tmp_path / "r.yaml").write_bytes(b"\xef\xbb\xbfextends: umaea\r\n\r\nstages:\r\n  1: {rate: 1e-3, decay: 0}\r\n")
    assert resolve_recipe(tmp_path / "r.yaml")["stages"]["1"]["rate"] == 0.001


@pytest.mark.parametrize("source", ["007", "1e5", "yes", "a: b"])
def test_directory_name_is_not_parsed_as_yaml(run_cli, source):
    assert yaml.safe_load(run_cli(f"recipes show umaea --data.source '{source}'")[1])["data"]["source"] == source


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("--encoders.structure gta", "encoders.structure: unknown encoder 'gta'. Did you mean 'gat'?"),
        (
            "--encoders.structure.haeds 2",
            "encoders.structure.haeds: unknown option of gat 'haeds'. Did you mean 'heads'?",
        ),
        ("--encoders.structure.heads two", "encoders.structure.heads: expected int, but found 'two'"),
        ("--encoders.structure.heads 0", "encoders.structure.heads: must be > 0"),
        ("--encoders.imgae linear", "Did you mean 'image'?"),
        ("--losses.gmii null", "Did you mean 'gmi'?"),
        ("--losses.gmii.temperature 1", "losses.gmii"),
        ("--protocl paper", "Did you mean 'protocol'?"),
        ("--protocol papers", "protocol: expected ['strict', 'paper']"),
        ("--seed null", "seed: expected int"),
        ("--epoch_scale nan", "epoch_scale"),
        ("--epoch_scale .inf", "epoch_scale"),
        ("--data.image_ratio 1.5", "data.image_ratio: must be <= 1"),
        ("--data.seed_ratio -0.1", "data.seed_ratio: must be >= 0"),
        ("--data demo", "data: expected"),
        ("--fusions.entity null", "losses.gmi: unknown view (no entry of `fusions` provides it) 'entity_joint'"),
        ("--losses.extra '{use: info_nce, view: hiden}'", "Did you mean 'hidden'?"),
        ("--fusions.entity.joint true", "provides the view 'joint', as fusions.global does"),
        ("--losses.ecia.weighting modalitys", "Did you mean 'modalities'?"),
        ("--losses.gmi null --losses.ecia null --losses.iir null", "losses: the recipe has none"),
        ("--stages.2-1.freeze imputers", "stages.2-1: there is nothing to train"),
        ("--stages.1.freeze '[encoder]'", "Did you mean 'encoders'?"),
        ("--stages.1.without '[losses, imputers]'", "turns every loss off"),
        ("--encoders null", "the matcher 'csls' needs embeddings"),
        ("--schedule '{use: iterative, checks: 99}'", "do not fit a window"),
        ("--seed", "--seed"),
    ],
)
def test_invalid_override_fails_before_reading_data(run_cli, tmp_path, overrides, message):
    status, _, error = run_cli(f"fit --data.source nowhere {overrides}")
    assert status == 1 and message in error and error.count("\n") == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "r.yaml: empty"),
        ("- a", "key: value"),
        ("a: 1\nb: [\n", "r.yaml, line 3"),
        ("seed: 1\nseed: 2", "r.yaml, line 2: the key 'seed' is repeated"),
        ("extends: r.yaml", "extends itself"),
        ("extends: umaee", "Did you mean 'umaea'?"),
        ("seed: 1", "names no matcher"),
        ("a: !!python/object/apply:os.getcwd []", "r.yaml, line 1"),
        ("a: " + "[" * 5000, "nested more than"),
        ("a: &a [*a]", "nested more than"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "100,000 values"),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_recipe_file_is_reported(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(MMEAError) as exception_info:
        mmea.recipes("validate", tmp_path / "r.yaml")
    assert message in str(exception_info.value)


def test_missing_sparse_backend_reports_install_instructions(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_sparse", None)
    with pytest.raises(MMEAError, match="how to compile"):
        mmea.recipes("validate", "umaea", backend="torch_sparse")


def test_copy_requires_overwrite_for_existing_file(run_cli, tmp_path):
    (tmp_path / "umaea.yaml").write_text("mine")
    assert run_cli("recipes copy umaea")[0] == 1 and (tmp_path / "umaea.yaml").read_text() == "mine"
    assert run_cli("recipes copy umaea --overwrite")[0] == 0 and "gmi" in (tmp_path / "umaea.yaml").read_text()


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), st.integers())
def test_dotted_and_nested_keys_are_equivalent(path, value):
    nested = value
    for key in reversed(path):
        nested = {key: nested}
    base = {"a": {"b": 1, "c": {"a": 2}}, "b": 3}
    assert merge_settings(base, {".".join(path): value}) == merge_settings(base, nested)


OVERRIDE_KEYS = [
    "data",
    "stages",
    "stages.1",
    "stages.1.train",
    "losses.gmi",
    "matcher",
    "matcher.use",
    "published",
    "plugins",
]
OVERRIDE_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "gmi", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["use", "k", "1"]), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(st.sampled_from(OVERRIDE_KEYS), OVERRIDE_VALUES)
def test_arbitrary_override_succeeds_or_raises_one_line_error(key, value):
    try:
        assert "matcher" in resolve_recipe("umaea", **{key: value})
    except MMEAError as error:
        assert "\n" not in str(error)
