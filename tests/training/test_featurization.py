import attrs
import numpy as np
import pytest

import mmea
from mmea.training.pipeline import compute_features


class ExternalVectors(mmea.Featurizer):
    """Vectors from outside the graphs. Like the other featurizers here, it declares no inputs."""

    def __call__(self, pair):
        values = np.random.default_rng(0).normal(size=(len(pair), 8)).astype(np.float32)
        return mmea.Features(values, np.ones(len(pair), bool))


class MisdeclaredVectors(ExternalVectors):
    """External vectors that are declared as another input."""

    def inputs(self):
        return {"pixels"}


class GraphImages(mmea.Featurizer):
    """The graphs' image vectors."""

    def __call__(self, pair):
        images = [graph.images for graph in pair.graphs]
        return mmea.Features(np.concatenate([x.values for x in images]), np.concatenate([x.present for x in images]))


class CompletedImages(GraphImages):
    """The graphs' image vectors, with an external vector for every entity that has none."""

    def __call__(self, pair):
        return mmea.Features(super().__call__(pair).values + 1, np.ones(len(pair), bool))


class NameLengths(mmea.Featurizer):
    """The length of each name."""

    def __call__(self, pair):
        lengths = np.concatenate([graph.names.str.len_chars().fill_null(0) for graph in pair.graphs])
        return mmea.Features(lengths[:, None].astype(np.float32), lengths > 0)


@pytest.fixture
def compute_masked_features(small_overrides):
    def compute_masked_features(featurizer, image_ratio, modality="image"):
        overrides = {f"featurizers.{modality}": {"use": featurizer}, "data.image_ratio": image_ratio}
        registry = mmea.Registry(trusting=True)
        recipe = mmea.load_recipe("mclea", small_overrides | overrides, registry)
        pair, _ = recipe.data.load(registry, 0, "paper")
        return compute_features(recipe, pair).get(modality)

    return compute_masked_features


@pytest.mark.parametrize("featurizer", [ExternalVectors, MisdeclaredVectors])
def test_image_modality_is_masked_regardless_of_declared_inputs(compute_masked_features, featurizer):
    assert compute_masked_features(featurizer, None).present.all()
    assert compute_masked_features(featurizer, 0) is None
    masked = compute_masked_features(featurizer, 0.4)
    assert masked.present.mean() == pytest.approx(0.4, abs=0.01)
    assert not masked.values[~masked.present].any()


@pytest.mark.parametrize("featurizer", [GraphImages, CompletedImages])
def test_graph_images_are_masked_exactly_once(compute_masked_features, featurizer):
    actual = compute_masked_features(featurizer, 0.5)
    np.testing.assert_array_equal(actual.present, compute_masked_features("images", 0.5).present)
    assert not actual.values[~actual.present].any()


def test_external_vectors_of_another_modality_are_unmasked_with_a_warning(compute_masked_features, caplog):
    assert compute_masked_features(ExternalVectors, 0, "attribute").present.all()
    assert "featurizers.attribute supplies external vectors" in caplog.text


@pytest.mark.parametrize(
    ("modality", "featurizer", "expected_input"),
    [
        ("image", ExternalVectors, "images"),
        ("extra", GraphImages, "images"),
        ("extra", NameLengths, "names"),
        ("extra", ExternalVectors, "extra"),
    ],
)
def test_run_records_undeclared_inputs(fit_small_recipe, modality, featurizer, expected_input):
    overrides = {f"featurizers.{modality}": {"use": featurizer}}
    if modality != "image":
        overrides |= {"encoders.image": None, f"encoders.{modality}": "linear"}
    inputs = fit_small_recipe("mclea", **overrides).metrics["inputs"]
    assert set(inputs) == {"attribute types", "relations", "structure", expected_input}


class FeatureProbe(mmea.Matcher):
    """Stores which entities have features, obtained as an evidence source obtains them."""

    features: mmea.Featurizer

    def fit(self, task, embeddings):
        return {"present": task.features(self.features).present}

    def score(self, state, left, right, device):
        raise NotImplementedError


@pytest.mark.parametrize(("image_ratio", "expected_inputs"), [(0, []), (0.4, ["images"])])
def test_external_vectors_outside_a_modality_are_masked_as_images(small_overrides, image_ratio, expected_inputs):
    registry = mmea.Registry()
    recipe = mmea.load_recipe("evidence", small_overrides | {"data.image_ratio": image_ratio}, registry)
    recipe = attrs.evolve(recipe, matcher=FeatureProbe(features=ExternalVectors()))
    pair, split = recipe.data.load(registry, 0, "paper")
    solution = recipe.solve(mmea.Task(pair, split.train, split.valid))
    assert solution.state["present"].mean() == pytest.approx(image_ratio, abs=0.01)
    assert solution.inputs == expected_inputs


def test_seed_free_start_hides_known_links_from_parts(small_overrides, caplog):
    caplog.set_level("INFO", "mmea")
    registry = mmea.Registry()
    schedule = {"use": "staged", "start_from": "image", "start_links": 20}
    recipe = mmea.load_recipe("msnea", small_overrides | {"schedule": schedule}, registry)
    pair, split = recipe.data.load(registry, 0, "paper")
    solutions = [recipe.solve(mmea.Task(pair, links, split.valid)).state for links in (split.train, split.test)]
    np.testing.assert_equal(*solutions)
    assert "20 links to train on." in caplog.messages
