"""The training loop."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attrs
import filelock
import numpy as np
import torch
from torch import Tensor

from mmea.core.builder import serialize_options
from mmea.core.checksums import compute_dependency_checksums
from mmea.graphs.model.graph import Links
from mmea.matching.matcher import Task
from mmea.support.errors import CorruptFileError, MMEAError
from mmea.support.randomness import stream
from mmea.training.checkpoint import Checkpoint, Weights
from mmea.training.device import resolve_precision, use_matmul_precision, use_torch_stream
from mmea.training.model import Model
from mmea.training.optimiser import AdamW, Optimiser
from mmea.training.parts import Moment
from mmea.training.recipe import Recipe
from mmea.training.sampler import Sampler
from mmea.training.schedule import Seeds, Stage, matches_any_key

log = logging.getLogger("mmea")

MIN_SAVE_INTERVAL_SECONDS = 3.0
"""The minimum interval between checkpoints."""
MAX_SAVE_TIME_FRACTION = 0.02
"""The maximum fraction of the training time that is spent on writing checkpoints."""
GRADIENT_NORM_LABEL = "the gradient"


@attrs.define(eq=False)
class Trainer:
    """Runs a recipe's stages. With a `path`, it saves checkpoints there and resumes from an existing one."""

    recipe: Recipe
    model: Model
    task: Task
    validate: Callable[[], float]
    """Returns the model's MRR on the validation links."""
    path: Path | None = None
    cache: Path | None = None
    """A directory of finished stages, shared between runs."""
    stages: dict[str, Stage] = attrs.field(init=False)
    state: Checkpoint = attrs.field(init=False)
    inherited_seconds: float = attrs.field(init=False, default=0.0)
    """The seconds of the epochs that were read from a checkpoint, and not trained here."""
    _initial_seeds: Seeds = attrs.field(init=False)
    _next_save_time: float = attrs.field(init=False, factory=lambda: time.monotonic() + MIN_SAVE_INTERVAL_SECONDS)

    def __attrs_post_init__(self) -> None:
        self.stages = self._select_runnable_stages()
        self._initial_seeds = Seeds(self.model.context.seeds)
        if not len(self._initial_seeds.links):
            raise MMEAError(f"the recipe '{self.recipe.name}' trains on known links, and there are none")
        if not len(self.task.valid) and any(stage.patience for stage in self.stages.values()):
            log.warning("There are no validation links, so no stage can end early by its `patience`.")
        self.state = Checkpoint(self._initial_seeds)
        if self.path and self._resume_if_exists(self.path):
            log.info("Resuming after %d epochs.", len(self.state.log))

    def count_epochs(self, stage: Stage) -> int:
        """Return the number of epochs to run for `stage`, after `least_steps` and `epoch_scale`."""
        min_epochs = 0.0
        if stage.least_steps:
            with use_torch_stream(self.task.seed, "count"):
                min_epochs = stage.least_steps / len(self._sample_steps(stage, self._initial_seeds.links, stream(0)))
        return max(1, round(max(stage.epochs, min_epochs) * self.recipe.epoch_scale))

    def _sample_steps(self, stage: Stage, links: Links, rng: np.random.Generator) -> list[tuple[Sampler, Tensor]]:
        """Return an epoch's steps as (sampler, items), with each pass of `stage` shuffled by `rng`."""
        steps = []
        for sampler in stage.samplers:
            items = sampler.items(links, self.model.context)
            items = items[torch.from_numpy(rng.permutation(len(items)))].to(self.task.device)
            batches = items.split(sampler.batch_size or stage.batch_size)
            steps += [(sampler, batch) for batch in batches[: sampler.steps]]
        return steps

    def run(self) -> Generator[dict[str, Any]]:
        """Train the remaining stages, yielding each epoch's log record, and then load the best weights."""
        for name, stage in list(self.stages.items())[self.state.stage :]:
            yield from self._run_cached_stage(name, stage, self.cache) if self.cache else self._run_stage(name, stage)
            self._save_checkpoint(self.path)
        self.load_best_weights()

    def load_best_weights(self) -> None:
        """Load the weights with the best validation MRR. Without validation links, keep the last."""
        self._load_weights(self.state.tensors.get("best", {}))
        self.model.enter_stage(self.stages[self._find_best_stage()])

    def _run_cached_stage(self, name: str, stage: Stage, cache: Path) -> Iterator[dict[str, Any]]:
        """Load `stage` from `cache`, or train and add it. Wait for a process that is training the same one."""
        cache_path = cache / f"{self._compute_cache_key()}.npz"
        with filelock.FileLock(cache_path.with_suffix(".lock")):
            record_count = len(self.state.log)
            if self._resume_if_exists(cache_path):
                log.info("Stage %s is taken from %s.", name, cache)
                yield from self.state.log[record_count:]
            else:
                yield from self._run_stage(name, stage)
                self._save_checkpoint(cache_path)

    def _select_runnable_stages(self) -> dict[str, Stage]:
        planned = self.recipe.schedule.plan(self.recipe.stages)
        stages = {}
        skipped_stages = [name for name, stage in planned.items() if not self.model.encoders.keys() >= set(stage.needs)]
        missing_modalities = [name for name in self.recipe.encoders if name not in self.model.encoders]
        skipping = f"stage {', '.join(skipped_stages)}"
        if missing_modalities:
            stage_clause = f", and with it {skipping}" if skipped_stages else ""
            log.warning("The data has no input for %s: leaving it out%s.", ", ".join(missing_modalities), stage_clause)
        elif skipped_stages:
            log.info("Leaving out %s, for a modality that is off.", skipping)
        for name, stage in planned.items():
            if name not in skipped_stages and self._build_parameter_groups(stage):
                stages[name] = stage
            elif name not in skipped_stages:
                log.info("Stage %s is left out: the parts that it trains have no parameters.", name)
        if not stages:
            raise MMEAError("stages: none has anything to train on this data")
        return stages

    def _build_parameter_groups(self, stage: Stage) -> list[dict[str, Any]]:
        """Group the parameters that `stage` trains by learning-rate multiplier and weight decay."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for key, part in self.model.parts.items():
            for parameter in part.parameters() if stage.trains(key) else ():
                boost = stage.weighting_boost if matches_any_key(key, ["weightings"]) else 1.0
                groups.setdefault((boost, stage.decay if parameter.ndim > 1 else 0.0), []).append(parameter)
        return [
            {"params": members, "boost": boost, "weight_decay": decay} for (boost, decay), members in groups.items()
        ]

    def _run_stage(self, name: str, stage: Stage) -> Iterator[dict[str, Any]]:
        """Train the remaining epochs of `stage`, yielding each epoch's log record."""
        state = self.state
        epoch_count = self.count_epochs(stage)
        self.model.enter_stage(stage)
        optimiser_factory = stage.optimiser or AdamW()
        optimiser = optimiser_factory(self._build_parameter_groups(stage))
        _load_optimiser_state(optimiser, state.tensors.pop("optimiser", {}))
        for epoch in range(state.epoch + 1, epoch_count + 1):
            if self._should_stop_early(name):
                log.info("Stage %s ends early, after %d epochs.", name, state.epoch)
                break
            start = time.perf_counter()
            elapsed = (epoch - 1) * stage.epochs / epoch_count
            moment = Moment(name, epoch, elapsed, state.seeds.links, self.model.encode_all)
            self.model.begin_epoch(moment, self.task.seed)
            with use_torch_stream(self.task.seed, "epoch", name, epoch):
                record: dict[str, Any] = {"stage": name, "epoch": epoch}
                record |= self._train_epoch(name, epoch, epoch_count, optimiser_factory, optimiser)
                record["seconds"] = round(time.perf_counter() - start, 4)
                if stage.grows:
                    first, stop = (index * stage.epochs // epoch_count + 1 for index in (epoch - 1, epoch))
                    state.seeds = self.recipe.schedule.grow(state.seeds, range(first, stop), self.model.embed)
            if len(self.task.valid) and (epoch % self.recipe.validate_every == 0 or epoch == epoch_count):
                record["valid_mrr"] = self._validate_and_keep_best(name)
            state.epoch = epoch
            state.log.append(record)
            if time.monotonic() > self._next_save_time and epoch < epoch_count:
                self._save_checkpoint(self.path, optimiser)
            yield record
        self._finish_stage(name)

    def _validate_and_keep_best(self, stage_name: str) -> float:
        """Return the validation MRR, and copy the weights if it is the best so far in `stage_name`."""
        score = self.validate()
        if score >= self.state.scores.get(stage_name, 0):
            self.state.scores[stage_name] = score
            weights = self._get_weights(self.state.stage)
            self.state.tensors["stage_best"] = {key: tensor.clone() for key, tensor in weights.items()}
        return score

    def _finish_stage(self, stage_name: str) -> None:
        """Load the best weights of `stage_name`, and advance the state to the next stage."""
        if best_weights := self.state.tensors.pop("stage_best", None):
            self._load_weights(best_weights)
            if self._find_best_stage() == stage_name:
                self.state.tensors["best"] = best_weights
        self.state.stage += 1
        self.state.epoch = 0
        self.model.zero_grad()

    def _should_stop_early(self, name: str) -> bool:
        """Return whether the stage `name` has exhausted its `patience`. Uses the log, so it survives resuming."""
        if not (patience := self.stages[name].patience):
            return False
        scores = [record["valid_mrr"] for record in self.state.log if record["stage"] == name and "valid_mrr" in record]
        return len(scores) > patience and max(scores[-patience:]) <= max(scores[:-patience])

    def _train_epoch(
        self, name: str, epoch: int, epochs: int, optimiser_factory: Optimiser, optimiser: torch.optim.Optimizer
    ) -> dict[str, Any]:
        """Train one `epoch` of the stage `name`, and return its link count, last rate and mean losses."""
        stage = self.stages[name]
        links = self.state.seeds.links
        device = self.task.device
        rng = stream(self.task.seed, "batches", name, epoch)
        measurements = []
        steps = self._sample_steps(stage, links, rng)
        # Steps over other items also cycle through the links.
        shuffled_links = torch.tensor(rng.permutation(links), device=device)
        self.model.train()
        for step, (sampler, items) in enumerate(steps):
            rate = stage.rate_at((epoch - 1 + (step + 0.5) / len(steps)) / epochs)
            for group in optimiser.param_groups:
                group["lr"] = rate * group["boost"]
            optimiser.zero_grad()
            batch = sampler.batch(items, shuffled_links.roll(-step * stage.batch_size, 0)[: stage.batch_size])
            with use_matmul_precision(resolve_precision(self.recipe.precision, device)):
                loss, terms = self.model(batch, sampler)
                if loss.requires_grad:
                    loss.backward()
            gradients = optimiser_factory.gradients(optimiser.param_groups)
            norm = torch.nn.utils.get_total_norm(gradients).to(device)
            if stage.clip and gradients:
                torch._foreach_mul_(gradients, (stage.clip / norm).clamp(max=1))
            optimiser.step()
            measurements += [
                (key, value.detach()) for key, value in (terms | {"loss": loss, GRADIENT_NORM_LABEL: norm}).items()
            ]
        means = _average_measurements(measurements, name, epoch)
        del means[GRADIENT_NORM_LABEL]
        return {"links": len(links), "rate": rate, "loss": means.pop("loss"), "terms": means}

    def _find_best_stage(self) -> str:
        """Return the name of the stage with the best validation MRR, or without validation links, the last."""
        return max(reversed(self.stages), key=lambda name: self.state.scores.get(name, -1))

    def _list_used_parts(self, stage: int) -> list[str]:
        """Return the keys of the parts that are enabled in any stage up to the index `stage`."""
        stages = list(self.stages.values())[: stage + 1]
        return [key for key in self.model.parts if any(self.model.is_enabled(key, stage) for stage in stages)]

    def _get_weights(self, stage: int) -> Weights:
        modules = {key.replace(".", "/") for key in self._list_used_parts(stage)}
        return {key: t for key, t in self.model.state_dict().items() if key.partition(".")[0] in modules}

    def _load_weights(self, weights: Weights) -> None:
        self.model.load_state_dict(weights, strict=False)

    def _resume_if_exists(self, path: Path) -> bool:
        """Load the checkpoint at `path`, and return whether it exists and is intact."""
        if not path.exists():
            return False
        try:
            checkpoint = Checkpoint.read(path)
        except CorruptFileError as error:
            log.warning(
                "%s. It is kept as %s, and its epochs are trained again.", error, path.replace(f"{path}.damaged")
            )
            return False
        self.load_checkpoint(checkpoint, path)
        return True

    def load_checkpoint(self, checkpoint: Checkpoint, path: Path) -> None:
        """Adopt the state and the weights of `checkpoint`. `path` names it in errors."""
        self.inherited_seconds += sum(record["seconds"] for record in checkpoint.log[len(self.state.log) :])
        self.state = checkpoint
        weights = self.state.tensors.pop("model")
        shapes = [
            {key: t.shape for key, t in members.items()}
            for members in (weights, self._get_weights(self._get_last_started_stage()))
        ]
        if shapes[0] != shapes[1]:
            raise MMEAError(f"{path}: its weights do not fit the recipe's parts, whose code must have changed")
        self._load_weights(weights)

    def _get_last_started_stage(self) -> int:
        """Return the index of the last stage with a finished epoch."""
        return self.state.stage if self.state.epoch else self.state.stage - 1

    def _save_checkpoint(self, path: Path | None, optimiser: torch.optim.Optimizer | None = None) -> None:
        start = time.monotonic()
        moments = optimiser.state_dict()["state"] if optimiser else {}
        flat_moments = {
            f"{i}.{k}": torch.as_tensor(t)
            for i, members in moments.items()
            for k, t in members.items()
            if t is not None
        }
        if path:
            tensors = self.state.tensors | {
                "model": self._get_weights(self._get_last_started_stage()),
                "optimiser": flat_moments,
            }
            attrs.evolve(self.state, tensors=tensors).write(path)
        self._next_save_time = time.monotonic() + max(
            MIN_SAVE_INTERVAL_SECONDS, (time.monotonic() - start) / MAX_SAVE_TIME_FRACTION
        )

    def _compute_cache_key(self) -> str:
        """Return a digest of everything that the result of the current stage depends on."""
        recipe = self.recipe
        stages = dict(list(self.stages.items())[: self.state.stage + 1])
        settings = [
            [version("mmea"), self.task.pair.fingerprint(), self.task.device.type, recipe.seed, recipe.epoch_scale],
            [
                recipe.width,
                recipe.backend,
                resolve_precision(recipe.precision, self.task.device),
                compute_dependency_checksums(recipe),
                stages,
                {key: self.model.parts[key] for key in self._list_used_parts(self.state.stage)},
            ],
            [recipe.schedule] if any(stage.grows for stage in stages.values()) else [],
            [recipe.matcher, recipe.validate_every] if len(self.task.valid) else [],
        ]
        digest = hashlib.sha256(json.dumps(serialize_options(settings)).encode())
        arrays = [self.task.train, self.task.valid, self._initial_seeds.links]
        for x in (features.values for features in self.model.context.features.values()):
            arrays += [x] if isinstance(x, np.ndarray) else [x.indptr, x.indices, x.data]
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]


def _load_optimiser_state(optimiser: torch.optim.Optimizer, flat_state: Weights) -> None:
    """Load `flat_state`, whose keys are `<parameter index>.<name>`, into `optimiser`."""
    state: dict[int, Weights] = {}
    for key, tensor in flat_state.items():
        parameter_index, _, name = key.partition(".")
        state.setdefault(int(parameter_index), {})[name] = tensor
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def _average_measurements(measurements: list[tuple[str, Tensor]], stage: str, epoch: int) -> dict[str, float]:
    """Return the mean of `measurements` by key. They are transferred together, to synchronise a GPU only once."""
    values_by_key: dict[str, list[float]] = {}
    for (key, _), value in zip(measurements, torch.stack([value for _, value in measurements]).tolist(), strict=True):
        if not math.isfinite(value):
            raise MMEAError(f"stage {stage}, epoch {epoch}: {key} is not finite. Try a lower stages.{stage}.rate")
        values_by_key.setdefault(key, []).append(value)
    return {key: sum(values) / len(values) for key, values in values_by_key.items()}
