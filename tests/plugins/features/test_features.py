"""Tiny models with random weights stand in for the pretrained ones, so nothing is downloaded."""

import shutil

import attrs
import numpy as np
import polars as pl
import pytest
from PIL import Image

from mmea import Graph, GraphPair, MMEAError, open_picture, picture_files
from mmea.testing import check
from mmea_features import models
from mmea_features.images import ImageModel
from mmea_features.text import TextModel

transformers = pytest.importorskip("transformers", reason="the `models` extra is not installed")
TINY_MODEL_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MMEA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vision")
    transformers.Dinov2Model(transformers.Dinov2Config(**TINY_MODEL_CONFIG)).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text('{"image_processor_type": "BitImageProcessor"}')
    return str(directory)


def create_graph(entities):
    return Graph.from_tables(0, pl.DataFrame(schema=dict.fromkeys("hrt", pl.String)), entities=entities)


def embed_images(directory, **options):
    """Return the vectors of entities a to d, with the images in `directory` on both sides."""
    side = create_graph(list("abcd"))
    side = attrs.evolve(side, image_files=picture_files(directory, side))
    features = ImageModel(device="cpu", **options)(GraphPair(side, side))
    return {name: features.values[row] for row, name in enumerate(side.entities) if features.present[row]}


def write_images(directory, **colours):
    directory.mkdir(exist_ok=True)
    for name, colour in colours.items():
        Image.new("RGBA", (20, 20), colour).save(directory / f"{name}.png")
    return directory


def test_multiple_images_are_averaged_and_transparency_is_white(tmp_path, vision_model):
    vectors = embed_images(
        write_images(tmp_path / "p", a="red", b="white", c_1="red", c_2="white", d=(9, 9, 9, 0)), model=vision_model
    )
    mean = vectors["a"] + vectors["b"]
    assert not np.allclose(vectors["a"], vectors["b"], atol=1e-2)
    assert np.allclose(vectors["c"], mean / np.linalg.norm(mean), atol=1e-5)
    assert np.allclose(vectors["d"], vectors["b"], atol=1e-5)


def test_corrupt_oversized_and_placeholder_images_count_as_missing(tmp_path, vision_model, caplog):
    directory = write_images(tmp_path / "p", a="red", b="blue", c="blue", d="green")
    (directory / "d.png").write_bytes((directory / "d.png").read_bytes()[:50])
    Image.new("1", (9000, 9000)).save(directory / "d_2.png")
    assert set(embed_images(directory, model=vision_model, placeholder=2)) == {"a"}
    assert "d.png: is damaged" in caplog.text
    assert "d_2.png: is beyond the limit" in caplog.text
    assert "2 entities share this image" in caplog.text


def test_cache_is_keyed_by_content(tmp_path, vision_model, cache_directory, monkeypatch):
    first = embed_images(write_images(tmp_path / "p", a="red"), model=vision_model)
    (tmp_path / "q").mkdir()
    shutil.copy(tmp_path / "p/a.png", tmp_path / "q/b.png")
    with monkeypatch.context() as patch:
        patch.delattr(models, "load_pretrained_model")
        assert np.array_equal(embed_images(tmp_path / "q", model=vision_model)["b"], first["a"])
    assert not np.allclose(
        embed_images(write_images(tmp_path / "p", a="blue"), model=vision_model)["a"], first["a"], atol=1e-2
    )
    for shard in cache_directory.rglob("*.npz"):
        shard.write_text("damaged")
    assert np.allclose(embed_images(tmp_path / "q", model=vision_model)["b"], first["a"], atol=1e-5)


def test_no_model_is_loaded_without_input():
    pair = GraphPair(create_graph(["a"]), create_graph(["b"]))
    assert ImageModel(model="absent")(pair) is None
    assert TextModel(model="absent")(pair) is None


def test_name_embedding_is_independent_of_padding(tmp_path, monkeypatch):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "sea"]
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(tmp_path / "m")
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY_MODEL_CONFIG)).save_pretrained(
        tmp_path / "m"
    )

    def embed_names(*names):
        monkeypatch.setenv("MMEA_CACHE", str(tmp_path / str(len(names))))
        side = attrs.evolve(create_graph(list("abc"[: len(names)])), names=pl.Series(names))
        return TextModel(model=str(tmp_path / "m"), device="cpu")(GraphPair(side, side))

    unpadded, padded = embed_names("red"), embed_names("red", "red sea sea", None)
    assert np.allclose(unpadded.values[0], padded.values[0], atol=1e-5)
    assert not np.allclose(padded.values[0], padded.values[1], atol=1e-2)
    assert padded.present.tolist() == [True, True, False] * 2
    check(TextModel, {"model": str(tmp_path / "m"), "device": "cpu"})


def test_16_bit_grayscale_avif_and_jfif_images_are_read(tmp_path):
    Image.fromarray(np.tile(np.linspace(0, 60000, 64).astype("uint16"), (64, 1))).save(tmp_path / "a.png")
    assert np.asarray(open_picture(tmp_path / "a.png", 64))[0, ::21, 0].tolist() == pytest.approx(
        [0, 85, 170, 255], abs=1
    )
    Image.new("RGB", (8, 8), "red").save(tmp_path / "b.avif")
    Image.new("RGB", (8, 8)).save(tmp_path / "c.jfif")
    files = picture_files(tmp_path, create_graph(list("abc")))
    assert len(files) == 3 and all(open_picture(path, 8).size == (8, 8) for (path,) in files.values())


def test_model_with_missing_weights_is_rejected(tmp_path, vision_model):
    from safetensors.numpy import save_file

    save_file({"unrelated": np.zeros(1)}, shutil.copytree(vision_model, tmp_path / "model") / "model.safetensors")
    write_images(tmp_path / "pictures", a="red")
    with pytest.raises(MMEAError, match=r"lacks \d+ of its weights"):
        embed_images(tmp_path / "pictures", model=str(tmp_path / "model"))


def test_cached_model_loads_without_network(tmp_path, vision_model, monkeypatch):
    model_cache = tmp_path / "hub/models--lab--tiny"
    shutil.copytree(vision_model, model_cache / "snapshots" / ("0" * 40))
    (model_cache / "refs").mkdir()
    (model_cache / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(model_cache.parent))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it went online"))
    write_images(tmp_path / "pictures", a="red")
    assert list(embed_images(tmp_path / "pictures", model="lab/tiny")) == ["a"]
