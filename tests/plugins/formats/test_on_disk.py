"""The featurizer of memory-mapped vectors."""

import numpy as np
import pytest

from mmea import MMEAError, Registry
from mmea.datasets.loader import Data
from mmea.testing import check
from mmea_demo.reader import Demo
from mmea_formats.features.on_disk import OnDisk

VECTOR_FILES = {"left": "left.npy", "right": "right.npy"}


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """Return a small demo pair, and save its image vectors in reverse order."""
    monkeypatch.chdir(tmp_path)
    pair, _ = Data(reader=Demo(entities=150)).load(Registry(), 0, "paper")
    for side, graph in zip(VECTOR_FILES, pair.graphs, strict=True):
        rows = np.flatnonzero(graph.pictured)[::-1].copy()
        np.save(f"{side}.npy", graph.images.values[rows])
        (tmp_path / f"{side}.ids").write_text("\r\n".join(graph.entities.gather(rows)))
    return pair


def test_training_on_memory_mapped_vectors_gives_equal_metrics(pair, build_model, fit_small_recipe):
    settings = {"featurizers.image": {"use": "on_disk"} | VECTOR_FILES}
    model, _ = build_model("umaea", **settings, **{"imputers.image.start": None})
    values = model.context.features["image"].values
    assert isinstance(values, np.memmap) and model.encoders["image"].rows.data_ptr() == values.ctypes.data
    assert fit_small_recipe(**settings).metrics["test"] == fit_small_recipe(out="in memory").metrics["test"]
    check(OnDisk, options=VECTOR_FILES)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda array: array[1:], r"left\.ids: lists \d+ identifiers for the \d+ rows"),
        (lambda array: array[:, 1:], "different widths"),
        (lambda array: array[0], "expected rows of numbers"),
        (lambda array: array.astype(object), "not a readable .npy file"),
        (lambda array: np.where(np.arange(len(array))[:, None] == 2, np.nan, array), "left.npy, row 3: holds NaN"),
    ],
)
def test_invalid_file_error_names_the_cause(pair, corrupt, message):
    np.save("left.npy", corrupt(np.load("left.npy")))
    with pytest.raises(MMEAError, match=message):
        OnDisk(**VECTOR_FILES)(pair)


@pytest.mark.parametrize("mask", [{"data.image_ratio": 0.3}, {"data.image_ratio": 0}, {"data.wrong_images": 0.5}])
def test_image_mask_applies_to_on_disk_vectors(pair, fit_small_recipe, mask):
    on_disk = fit_small_recipe("eva", **mask, **{"featurizers.image": {"use": "on_disk"} | VECTOR_FILES})
    np.testing.assert_array_equal(on_disk.state["left"], fit_small_recipe("eva", "in memory", **mask).state["left"])


def test_image_mask_applies_to_an_evidence_source(pair, fit_small_recipe):
    mask, source = {"data.image_ratio": 0.3}, {"matcher.sources.pictures.features": {"use": "on_disk"} | VECTOR_FILES}
    on_disk, in_memory = (
        fit_small_recipe("evidence", **mask, **source),
        fit_small_recipe("evidence", "in memory", **mask),
    )
    np.testing.assert_array_equal(on_disk.state["sources/pictures/left"], in_memory.state["sources/pictures/left"])
