"""Access to the trained model of a finished run from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.core.registry import Registry
from mmea.core.settings import apply_overrides
from mmea.matching.matcher import Task
from mmea.runs.directory import Run
from mmea.support.errors import MMEAError, convert_system_errors, unknown
from mmea.training.device import choose_device
from mmea.training.model import Model
from mmea.training.pipeline import restore_model
from mmea.training.recipe import build_recipe

Side = Literal["left", "right"]


@attrs.frozen(eq=False)
class TrainedModel:
    """A trained model. Entities are selected by `side` and `identifiers`; the default is all of `entities(side)`."""

    module: Model
    """The torch module. Its `parts` are the recipe's components by key, such as `encoders.image`."""

    @property
    def modalities(self) -> list[str]:
        """The names of the modalities that have an encoder."""
        return list(self.module.encoders)

    def entities(self, side: Side) -> pl.Series:
        """Return the identifiers of the graph `side`, in row order."""
        return self.module.context.pair.graphs[_get_side_index(side)].entities

    def embeddings(
        self, side: Side, identifiers: Iterable[str] | None = None, modality: str | None = None
    ) -> NDArray[np.float32]:
        """Return [entities, width] embeddings: those of `modality` after imputation or, by default, the joint ones."""
        if modality is not None and modality not in self.modalities:
            raise unknown("modality", "modality", modality, self.modalities)

        def embed_batch(entities: Any) -> Any:
            return (
                self.module.build_views(entities)[f"embedding.{modality}"].tensor
                if modality
                else self.module.embed_joint(entities)
            )

        return self.module.compute_in_chunks(embed_batch, self._resolve_rows(side, identifiers)[1]).cpu().numpy()

    def weights(self, side: Side, identifiers: Iterable[str] | None = None, view: str = "joint") -> pl.DataFrame:
        """Return each entity's weight for each modality in `view`, such as `joint` or UMAEA's `entity_joint`."""

        def compute_weights(entities: Any) -> Any:
            if (shares := self.module.compute_modality_shares(entities, view)) is None:
                raise MMEAError(f"the view '{view}' is not a weighted concatenation of the modalities")
            return shares

        names, rows = self._resolve_rows(side, identifiers)
        shares = self.module.compute_in_chunks(compute_weights, rows).cpu().numpy()
        return pl.DataFrame({"entity": names} | dict(zip(self.modalities, shares.T, strict=True)))

    def _resolve_rows(self, side: Side, identifiers: Iterable[str] | None) -> tuple[pl.Series, NDArray[np.int64]]:
        pair, names = self.module.context.pair, self.entities(side)
        if identifiers is not None:
            names = pl.Series([identifiers] if isinstance(identifiers, str) else list(identifiers), dtype=pl.String)
        rows = pair.graphs[_get_side_index(side)].rows(names)
        if (rows < 0).any():
            raise MMEAError(f"'{names.filter(rows < 0)[0]}' is not an entity of the {side} graph")
        return names, rows + _get_side_index(side) * len(pair.left)


def _get_side_index(side: str) -> int:
    if side not in ("left", "right"):
        raise unknown("side", "side", side, ("left", "right"))
    return int(side == "right")


@convert_system_errors()
def load_model(
    run: str | Path | Run, *, source: str | Path | None = None, device: str = "auto", trust: bool = False
) -> TrainedModel:
    """Load the trained model of a finished run of `fit`. Its data is read again, and must be unchanged.

    Args:
        run: The run, or its directory.
        source: The new path of the data, if it has moved.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        trust: Import a class path or plugin file that the run names.
    """
    stored_run, registry = Run.open(run.folder if isinstance(run, Run) else run), Registry(trusting=trust)
    if stored_run.input_settings or not stored_run.recipe.get("encoders"):
        raise MMEAError(f"{stored_run.folder}: is not a run of `mmea fit` with a trained recipe, and so has no model")
    recipe = build_recipe(apply_overrides(stored_run.recipe, {"data.source": source} if source else {}), registry)
    pair, _ = recipe.data.load(registry, recipe.seed, recipe.protocol)
    if pair.fingerprint() != stored_run.fingerprint:
        raise MMEAError(f"{recipe.data.source}: is not the data that {stored_run.folder} was trained on")
    task = Task(pair, stored_run.split.train, stored_run.split.valid, recipe.seed, choose_device(device))
    return TrainedModel(restore_model(recipe, task, stored_run.checkpoint))
