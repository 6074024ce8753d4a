"""The model that runs a recipe's parts in order: encoders, imputers, fusions and losses."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmea.graphs.model.graph import Features, Indices
from mmea.matching.matcher import Task
from mmea.support.errors import MMEAError
from mmea.training.device import use_torch_stream
from mmea.training.kernels.contrastive import InBatch, resolve
from mmea.training.parts import Context, Imputer, Moment, Part, Terms
from mmea.training.recipe import PART_SECTIONS, TOTAL_WEIGHTING, Recipe
from mmea.training.sampler import Batch, Sampler
from mmea.training.schedule import Stage, matches_any_key
from mmea.training.views import Embeddings, Provided, View, Views, unit, validate_shape

EMBEDDING_CHUNK_SIZE = 40_000
"""The number of entities that are embedded at a time."""
WEIGHT_SAMPLE_SIZE = 2_000
LazyEncodings = Callable[[], dict[str, Tensor]]
"""Returns each encoder's output for a batch, computing it on the first call."""


def _fill_missing_features(recipe: Recipe, features: Mapping[str, Features], task: Task) -> dict[str, Features]:
    """Return `features` after each imputer of `recipe` has filled its modality's missing rows."""
    filled = dict(features)
    for name in recipe.imputers.keys() & features.keys():
        with use_torch_stream(task.seed, "fill", name):
            filled[name] = recipe.imputers[name].fill(features[name], task.pair)
        expected = features[name].values.shape
        actual = filled[name].values.shape
        if actual != expected:
            raise MMEAError(f"imputers.{name} turned an input of the shape {expected} into {actual}")
    return filled


class Model(nn.Module):
    """Owns the parameters, and computes a batch's loss and the entities' joint embeddings."""

    def __init__(self, recipe: Recipe, features: Mapping[str, Features], task: Task) -> None:
        super().__init__()
        self.encoders = {name: recipe.encoders[name] for name in features}
        # An imputer that only fills the input has done its work before the model runs.
        self.imputers = {
            name: imputer
            for name, imputer in recipe.imputers.items()
            if name in features and type(imputer).forward is not Imputer.forward
        }
        self.augmentations = {name: part for name, part in recipe.augmentations.items() if name in features}
        self.fusions = recipe.fusions
        self.weightings = recipe.weightings
        self.losses = {
            name: loss for name, loss in recipe.losses.items() if not recipe.is_loss_unavailable(loss, features)
        }
        self.parts: dict[str, Part] = {
            f"{section}.{name}": part for section in PART_SECTIONS for name, part in getattr(self, section).items()
        }
        self.present = {name: torch.tensor(f.present, device=task.device) for name, f in features.items()}
        self.stage = Stage()
        self.frozen_encodings: dict[str, Tensor] = {}
        for key, part in self.parts.items():
            self.add_module(key.replace(".", "/"), part)
        self._set_up_parts(recipe, features, task)

    def _set_up_parts(self, recipe: Recipe, features: Mapping[str, Features], task: Task) -> None:
        def set_up_part(key: str, *arguments: object) -> None:
            with use_torch_stream(task.seed, "setup", key):
                self.parts[key].setup(*arguments)  # type: ignore[operator]
            self.parts[key].to(task.device).eval()

        features = _fill_missing_features(recipe, features, task)
        context = Context(task.pair, task.train, features, recipe.width, recipe.backend, task.device)
        # Parts must not learn from known links that the schedule replaces.
        self.context = attrs.evolve(context, seeds=recipe.schedule.start(context))
        for key in self.parts:
            section, _, name = key.partition(".")
            if section in ("encoders", "imputers"):
                set_up_part(key, features[name] if section == "encoders" else name, self.context)
            elif section == "augmentations":
                set_up_part(key, name, self.encoders[name].read, self.context)
            elif section != "weightings":
                set_up_part(key, self.context)
        with torch.no_grad(), use_torch_stream(task.seed, "trial"):
            terms = self._discover_term_names([*stage.passes.values() for stage in recipe.stages.values()])
        self.term_names: dict[str, list[str]] = {name: [] for name in self.weightings}
        self.term_names[TOTAL_WEIGHTING] = list(self.losses)
        for name, loss in self.losses.items():
            if loss.weighting:
                self.term_names[loss.weighting] = list(dict.fromkeys(self.term_names[loss.weighting] + terms[name]))
        for name in self.weightings:
            set_up_part(f"weightings.{name}", self.term_names[name])

    def _discover_term_names(self, samplers: Sequence[Sampler]) -> dict[str, list[str]]:
        """Return each loss's term names, from a tiny batch of each of `samplers`. This also validates shapes."""
        context = self.context
        names = defaultdict[str, list[str]](list)
        links = torch.arange(3)[:, None] % torch.tensor(context.pair.sizes)
        saved_buffers = [(buffer, buffer.clone()) for buffer in self.buffers()]
        for sampler in [*samplers, Sampler()]:
            loss_names = [name for name in self.losses if sampler.computes(name) and name not in names]
            items = sampler.items(links.numpy(), context)[:3]
            batch = sampler.batch(items.to(context.device), links.to(context.device))
            for training in (False, True):
                terms = self.train(training)._compute_terms(batch, loss_names)
                for name in loss_names:
                    names[name] += terms[f"losses.{name}"]
        for buffer, saved in saved_buffers:
            buffer.copy_(saved)
        self.eval()
        return names

    def enter_stage(self, stage: Stage) -> None:
        """Freeze the parts that `stage` does not train, and cache the outputs of frozen encoders."""
        self.stage = stage
        self.frozen_encodings = {}
        for key, part in self.parts.items():
            part.requires_grad_(stage.trains(key))
        for name, augmentation in self.augmentations.items():
            # Bypass nn.Module.__setattr__, which would register the part again as a submodule of the encoder.
            enabled = self.is_enabled(f"augmentations.{name}", stage)
            vars(self.encoders[name])["_augmentation"] = augmentation if enabled else None
        self.frozen_encodings = {
            name: self.encode_all(name) for name in self.encoders if not stage.trains(f"encoders.{name}")
        }

    @torch.no_grad()
    def begin_epoch(self, moment: Moment, seed: int) -> None:
        """Call `begin_epoch(moment)` on the enabled parts, after `begin_stage` in a stage's first epoch."""
        self.eval()
        for key, part in self.parts.items():
            if self.is_enabled(key, self.stage):
                with use_torch_stream(seed, "begin", key, moment.stage, moment.epoch):
                    if moment.epoch == 1:
                        part.begin_stage(moment)
                    part.begin_epoch(moment)

    def forward(self, batch: Batch, sampler: Sampler | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the total loss of `batch` and its parts: the losses that `sampler` computes, and the imputers."""
        loss_names = [name for name in self.losses if sampler is None or sampler.computes(name)]
        trains_weightings = any(
            p.requires_grad for weighting in self.weightings.values() for p in weighting.parameters()
        )
        active_terms = {
            (owner, name): term
            for owner, terms in self._compute_terms(batch, loss_names).items()
            for name, term in terms.items()
            if trains_weightings or not isinstance(term, InBatch) or term.trainable
        }
        values: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for (owner, name), value in resolve(active_terms, self.stage.group_size).items():
            values[owner][name] = value
        losses = {
            name: loss.scale * self._combine_terms(loss.weighting, values.pop(f"losses.{name}"))
            for name, loss in self.losses.items()
            if f"losses.{name}" in values
        }
        imputer_losses = {owner: self._combine_terms(None, terms) for owner, terms in values.items()}
        total = sum(imputer_losses.values(), self._combine_terms(TOTAL_WEIGHTING, losses))
        return total, {f"losses.{name}": value for name, value in losses.items()} | imputer_losses

    def embed(self) -> tuple[Tensor, Tensor]:
        """Return the joint embeddings of the left and the right graph, as the matcher receives them."""
        left, right = self.compute_in_chunks(self.embed_joint).split(list(self.context.pair.sizes))
        return left, right

    def embed_joint(self, entities: Tensor) -> Tensor:
        """Return the joint embeddings of `entities`, normalised if their fusion is `rescaled`."""
        joint = self.build_views(entities)["joint"].tensor
        return unit(joint) if next(f.rescaled for f in self.fusions.values() if "joint" in f.provides()) else joint

    def encode_all(self, modality: str) -> Tensor:
        """Return the encoder output of all entities in `modality`."""
        return self.compute_in_chunks(partial(self._encode_modality, modality))

    @torch.no_grad()
    def compute_in_chunks(self, compute: Callable[[Tensor], Tensor], entities: Indices | None = None) -> Tensor:
        """Apply `compute` to `entities`, by default all, in chunks and in evaluation mode."""
        self.eval()
        rows = torch.arange(len(self.context.pair)) if entities is None else torch.tensor(entities)
        return torch.cat([compute(chunk) for chunk in rows.to(self.context.device).split(EMBEDDING_CHUNK_SIZE)])

    @torch.no_grad()
    def compute_modality_weights(self) -> dict[str, float]:
        """Return each modality's mean share of the joint embedding, if that is a weighted concatenation."""
        self.eval()
        shares = self.compute_modality_shares(self._sample_entities())
        return {} if shares is None else dict(zip(self.encoders, shares.mean(0).tolist(), strict=True))

    def compute_modality_shares(self, entities: Tensor, view: str = "joint") -> Tensor | None:
        """Return each modality's share [entities, modalities] of `view`, or None if it is no weighted concatenation."""
        joint = self.build_views(entities)[view]
        if joint.weights is None or len(joint.parts) != len(self.encoders):
            return None
        return F.normalize(joint.weights, p=1, dim=-1).expand(len(joint), -1)

    def build_views(
        self, entities: Tensor, encoded: LazyEncodings | None = None, triples: Tensor | None = None
    ) -> Views:
        """Build the lazily computed views of `entities`, reusing the encoder outputs `encoded` if given."""
        encoded = encoded or self._encode_lazily(entities)
        embeddings = cache(lambda: self._impute_embeddings(entities, encoded))
        fused = cache(lambda name: self.fusions[name](embeddings()))

        def compute_view(name: str, view: str) -> Provided:
            if view not in fused(name):
                raise MMEAError(f"fusions.{name} declares the view '{view}', but does not return it")
            output = fused(name)[view]
            return output() if callable(output) else output

        factories: dict[str, Callable[[], Provided]] = {"embedding": embeddings}
        factories |= {
            view: partial(compute_view, name, view)
            for name, fusion in self.fusions.items()
            for view in fusion.provides()
        }
        return Views(entities, factories, self._encode_modality, triples)

    def _encode_lazily(self, entities: Tensor) -> LazyEncodings:
        return cache(lambda: {name: self._encode_modality(name, entities) for name in self.encoders})

    def _impute_embeddings(self, entities: Tensor, encoded: LazyEncodings) -> Embeddings:
        embeddings = Embeddings({name: View((encoding,)) for name, encoding in encoded().items()}, entities)
        for name, arguments in self._iterate_imputer_arguments(entities, encoded):
            embeddings[name] = self.imputers[name](*arguments)
            if not isinstance(output := embeddings[name], View):
                raise MMEAError(f"imputers.{name} returned a {type(output).__name__}, but must return a View")
            validate_shape(f"the view that imputers.{name} returns", output.tensor, tuple(encoded()[name].shape))
        return embeddings

    def _compute_terms(self, batch: Batch, losses: Sequence[str]) -> dict[str, Terms]:
        entities = torch.cat([batch.pairs[:, 0], batch.pairs[:, 1] + len(self.context.pair.left)])
        encoded = self._encode_lazily(entities)
        views = self.build_views(entities, encoded, batch.triples)
        terms = {
            f"losses.{name}": self.losses[name](views)
            for name in losses
            if self.is_enabled(f"losses.{name}", self.stage)
        }
        for name, arguments in self._iterate_imputer_arguments(entities, encoded) if batch.linked else ():
            terms[f"imputers.{name}"] = self.imputers[name].terms(*arguments)
        for owner, owner_terms in terms.items():
            if not isinstance(owner_terms, Mapping):
                raise MMEAError(
                    f"{owner} returned a {type(owner_terms).__name__}, but must return a dict of terms by name"
                )
            for name, term in owner_terms.items():
                if not isinstance(term, InBatch):
                    validate_shape(f"the term '{name}' of {owner}", term, ())
        return terms

    def _iterate_imputer_arguments(
        self, entities: Tensor, encoded: LazyEncodings
    ) -> Iterator[tuple[str, tuple[Tensor, dict[str, Tensor], Tensor]]]:
        for name in self.imputers:
            if self.is_enabled(f"imputers.{name}", self.stage):
                others = {other: embedding for other, embedding in encoded().items() if other != name}
                yield name, (encoded()[name], others, self.present[name][entities])

    def _encode_modality(self, name: str, entities: Tensor) -> Tensor:
        if name in self.frozen_encodings:
            return self.frozen_encodings[name].index_select(0, entities)
        embedding = self.encoders[name](entities)
        validate_shape(f"the output of encoders.{name}", embedding, (len(entities), self.context.width))
        return embedding

    def _combine_terms(self, weighting: str | None, terms: Mapping[str, Tensor]) -> Tensor:
        """Combine `terms` by the weighting named `weighting`, or sum them if there is none."""
        if terms and weighting in self.weightings:
            if unknown_names := terms.keys() - self.term_names[weighting]:
                raise MMEAError(
                    f"weightings.{weighting}: the term '{min(unknown_names)}' was not there when the model was set up. "
                    "A loss with a weighting must return each term from the start, if only as zero."
                )
            total = self.weightings[weighting](terms)
            validate_shape(f"the output of weightings.{weighting}", total, ())
            return total
        return sum(terms.values(), torch.zeros((), device=self.context.device))

    def is_enabled(self, part: str, stage: Stage) -> bool:
        """Return whether `stage` enables the recipe key `part`. An imputer without parameters is always enabled."""
        is_fixed_imputer = matches_any_key(part, ["imputers"]) and not any(True for _ in self.parts[part].parameters())
        return is_fixed_imputer or not matches_any_key(part, stage.without)

    def _sample_entities(self) -> Tensor:
        size = len(self.context.pair)
        return torch.arange(0, size, max(1, size // WEIGHT_SAMPLE_SIZE), device=self.context.device)
