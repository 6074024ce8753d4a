"""Run featurizers under the experiment's image mask, and record which inputs they read."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, cast

import attrs
import numpy as np
import scipy.sparse as sp

from mmea.core.component import Component
from mmea.datasets.loader import Data
from mmea.graphs.components import Featurizer
from mmea.graphs.model.graph import Features, Graph, GraphPair

log = logging.getLogger("mmea")

type FeatureFunction = Callable[[GraphPair], Features | None]

IMAGE_INPUT = "images"
IMAGE_KEYS = frozenset({"image", "images", "pictures"})
"""Names of a modality or of an evidence source whose featurizer always counts as reading images."""
INPUT_BY_GRAPH_FIELD = frozendict(
    triples="structure",
    degrees="structure",
    relations="relations",
    attributes="attribute types",
    facts="attribute types",
    values="attribute values",
    typed="attribute values",
    names="names",
    images=IMAGE_INPUT,
    image_files=IMAGE_INPUT,
    pictured=IMAGE_INPUT,
)


@attrs.define(eq=False)
class FeaturizerRunner:
    """The `Task.masking` of a recipe. It does not rely on a featurizer declaring its `inputs()`."""

    data: Data
    seed: int
    recipe_keys: Mapping[int, str]
    """The recipe key of each featurizer, by its `id`."""
    used_inputs: set[str] = attrs.field(factory=set)
    """The inputs of all featurizers that have returned features so far."""

    def __call__(self, featurizer: FeatureFunction, pair: GraphPair, modality: str | None = None) -> Features | None:
        """Return the masked output of `featurizer` for `pair`. `modality` is None in an evidence source."""
        inputs: set[str] = featurizer.inputs() if isinstance(featurizer, Component) else set()
        key = f"featurizers.{modality}" if modality else self.recipe_keys.get(id(featurizer), "")
        has_image_key = not IMAGE_KEYS.isdisjoint(key.split("."))
        if IMAGE_INPUT in inputs or (inputs and not has_image_key):
            features = self.data.featurize(cast(Featurizer, featurizer), pair, self.seed)
        else:
            features, observed_inputs = _trace_inputs(featurizer, pair)
            inputs = inputs or observed_inputs
            if features is not None and (has_image_key or not (inputs or modality)):
                features = self._mask_images(features, pair, reads_graph_images=IMAGE_INPUT in observed_inputs)
                inputs = inputs | {IMAGE_INPUT}
            elif modality and not inputs:
                self._warn_if_masking(modality)
                inputs = {modality}
        if features is not None and features.present.any():
            self.used_inputs |= inputs
        return features

    @property
    def _is_masking(self) -> bool:
        return self.data.image_ratio is not None or bool(self.data.wrong_images)

    def _warn_if_masking(self, modality: str) -> None:
        if self._is_masking:
            log.warning(
                "featurizers.%s supplies external vectors and declares no `inputs()`, so it is not masked. "
                "If they are image vectors, return {'images'} from `inputs()`.",
                modality,
            )

    def _mask_images(self, features: Features, pair: GraphPair, *, reads_graph_images: bool) -> Features | None:
        """Apply the image mask to `features`, exactly once."""
        if not self._is_masking or len(features.present) != len(pair):
            return features  # the caller reports a wrong row count
        has_image = np.concatenate([graph.pictured for graph in pair.graphs])
        if not (reads_graph_images and has_image.any()):
            return self.data.featurize(_ExternalImages(features=features), pair, self.seed)
        # The graphs' images are masked already, so only rows from elsewhere remain to be removed.
        if not (features.present & ~has_image).any():
            return features
        row_mask = sp.diags_array(has_image.astype(features.values.dtype), format="csr")
        return Features(row_mask @ features.values, features.present & has_image)


class _ExternalImages(Featurizer):
    """Image features that were computed without the graphs' images."""

    features: Features

    def inputs(self) -> set[str]:
        return {IMAGE_INPUT}

    def __call__(self, pair: GraphPair) -> Features:
        return self.features


def _trace_inputs(featurizer: FeatureFunction, pair: GraphPair) -> tuple[Features | None, set[str]]:
    """Return the output of `featurizer` for `pair`, and the inputs whose graph fields it accessed."""
    accessed_fields: set[str] = set()

    def make_proxy(graph: Graph) -> Graph:
        class GraphProxy:
            def __getattribute__(self, name: str) -> Any:
                accessed_fields.add(name)
                return getattr(graph, name)

            def __len__(self) -> int:
                return len(graph)

        return cast(Graph, GraphProxy())

    features = featurizer(GraphPair(*map(make_proxy, pair.graphs)))
    return features, {name for field, name in INPUT_BY_GRAPH_FIELD.items() if field in accessed_fields}
