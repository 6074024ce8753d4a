"""Imputers that need no training."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmea import Features, GraphPair, Imputer, View
from mmea_blocks.featurizers import count_neighbours


def _replace_missing_rows(features: Features, rows: Any) -> Features:
    """Return a copy of `features` whose missing rows are set to `rows`."""
    if features.present.all():
        return features
    values = features.values.toarray() if sp.issparse(features.values) else features.values.copy()
    values[~features.present] = rows
    return attrs.evolve(features, values=values)


def _compute_mean_row(features: Features) -> NDArray[np.float64]:
    return features.values.sum(0, dtype=np.float64) / features.present.sum()


class Zero(Imputer):
    """A missing input is all zeros, as it is where a modality has no imputer."""


class Mean(Imputer):
    """A missing input is the mean of the real ones."""

    def fill(self, features: Features, pair: GraphPair) -> Features:
        """Fill the missing rows of `features` with the mean of the present rows."""
        return _replace_missing_rows(features, _compute_mean_row(features))


class RandomNormal(Imputer):
    """A missing input is drawn once, from a normal distribution fitted to each coordinate of the real ones."""

    def fill(self, features: Features, pair: GraphPair) -> Features:
        """Fill the missing rows of `features` with random draws."""
        x = features.values
        mean = _compute_mean_row(features)
        squares = x.power(2).sum(0) if sp.issparse(x) else np.einsum("ij,ij->j", x, x, dtype=np.float64)
        deviation = np.sqrt(np.maximum(squares / features.present.sum() - mean**2, 0))
        noise = torch.randn(int((~features.present).sum()), features.width).numpy()
        noise *= deviation
        noise += mean
        return _replace_missing_rows(features, noise)


class Neighbours(Imputer):
    """A missing input is the mean of the neighbours' real ones, or where they have none, of all real ones."""

    def fill(self, features: Features, pair: GraphPair) -> Features:
        """Fill each missing row of `features` with the mean of its neighbours in `pair`."""
        neighbours = count_neighbours(pair)[~features.present].sign()
        sums = neighbours @ features.values
        count = (neighbours @ features.present.astype(np.float32))[:, None]
        sums = sums.toarray() if sp.issparse(sums) else sums
        return _replace_missing_rows(
            features, np.where(count > 0, sums / np.maximum(count, 1), _compute_mean_row(features).astype(np.float32))
        )


class Mask(Imputer):
    """Excludes a missing modality from the fusion and from every loss."""

    def forward(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> View:
        """Zero the rows of `own` that are not `present`, and mark them as absent."""
        return View((own * present[:, None],), present=present)
