"""Training state and its file format."""

import json
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np
import torch
from torch import Tensor

from mmea.support.errors import CorruptFileError, MMEAError
from mmea.support.files import read_arrays, write_arrays
from mmea.training.schedule import Seeds

FORMAT_VERSION = 1
Weights = dict[str, Tensor]


@attrs.define(eq=False)
class Checkpoint:
    """The state needed to resume training.

    Random states are not stored, because each epoch draws from its own random stream.
    """

    seeds: Seeds
    stage: int = 0
    """The number of finished stages."""
    epoch: int = 0
    """The number of finished epochs in the current stage."""
    log: list[dict[str, Any]] = attrs.field(factory=list)
    scores: dict[str, float] = attrs.field(factory=dict)
    """Each stage's best MRR on the validation links."""
    tensors: dict[str, Weights] = attrs.field(factory=dict)
    """The groups `model` and `optimiser`; with validation links also `stage_best` and the overall `best`."""

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        header = {
            "format": FORMAT_VERSION,
            "stage": self.stage,
            "epoch": self.epoch,
            "log": self.log,
            "scores": self.scores,
        }
        arrays = {
            f"{group}:{name}": tensor.cpu().numpy()
            for group, weights in self.tensors.items()
            for name, tensor in weights.items()
        }
        seeds = {"links": self.seeds.links, "candidates": self.seeds.candidates}
        write_arrays(path, arrays | seeds | {"header": np.array(json.dumps(header).encode())})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate the checkpoint at `path`."""
        arrays = read_arrays(path)
        if not arrays.keys() >= {"header", "links", "candidates"}:
            raise CorruptFileError(f"{path}: damaged, or not a checkpoint")
        header = json.loads(arrays.pop("header").item())
        if header.pop("format", None) != FORMAT_VERSION:
            raise MMEAError(f"{path}: not a checkpoint of format {FORMAT_VERSION}")
        checkpoint = cls(Seeds(arrays.pop("links"), arrays.pop("candidates")), **header)
        for key, array in arrays.items():
            group, _, name = key.partition(":")
            checkpoint.tensors.setdefault(group, {})[name] = torch.from_numpy(array)
        return checkpoint
