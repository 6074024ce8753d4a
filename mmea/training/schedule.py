"""Training stages, and schedules, which select the stages and their training links."""

from collections.abc import Callable, Iterable, Mapping

import attrs
from torch import Tensor

from mmea.core.component import Component, Options, not_negative, positive, share
from mmea.graphs.model.graph import Links, no_links
from mmea.training.optimiser import Curve, Optimiser
from mmea.training.parts import Context
from mmea.training.sampler import Sampler


def matches_any_key(part: str, keys: Iterable[str]) -> bool:
    """Return whether `keys` contains `part`, such as `encoders.image`, or its section."""
    return any(key in (part, part.partition(".")[0]) for key in keys)


class Stage(Options):
    """A sequence of epochs with its own optimiser. Parts are named by recipe key: `imputers`, `losses.gmi`.

    Args:
        epochs: Passes over the training links.
        least_steps: The minimum number of steps. Epochs are added on small data to reach it.
        patience: Stop early after this many consecutive validations without a higher MRR.
        batch_size: Links in a step.
        group_size: The maximum number of links in the group that supplies a link's negatives; null for the whole batch.
            Smaller is faster.
        passes: The samplers of an epoch, in order; by default the training links, with every loss.
        optimiser: By default `adamw`.
        rate: The peak learning rate.
        decay: Weight decay. Biases, gains and learned weights have none.
        weighting_boost: The learning-rate multiplier of the weightings.
        clip: The largest gradient norm; null for no clipping.
        warmup: The fraction of the steps over which the rate rises.
        curve: The decay curve after the warm-up; by default `cosine`.
        horizon: The length of the rate curve, as a multiple of the stage's length.
        train: The parts that are trained; null for all.
        freeze: Parts that are not trained.
        without: Losses, augmentations and learned imputers that are disabled. Such an imputer still fills the input.
        needs: Modalities without which the stage is skipped.
        grows: Whether the schedule may add to the training links.
    """

    epochs: int = positive(default=250)
    least_steps: int = not_negative(default=0)
    patience: int | None = positive(default=None)
    batch_size: int = positive(default=3500)
    group_size: int | None = positive(default=None)
    passes: dict[str, Sampler] = attrs.field(factory=dict)
    optimiser: Optimiser | None = None
    rate: float = positive(default=5e-4)
    decay: float = not_negative(default=1e-4)
    weighting_boost: float = positive(default=5.0)
    clip: float | None = positive(default=1.0)
    warmup: float = share(default=0.15)
    curve: Curve | None = None
    horizon: float = attrs.field(default=1.0, validator=attrs.validators.ge(1))
    train: list[str] | None = None
    freeze: list[str] = attrs.field(factory=list)
    without: list[str] = attrs.field(factory=list)
    needs: list[str] = attrs.field(factory=list)
    grows: bool = False

    @property
    def samplers(self) -> list[Sampler]:
        """The sampler of each pass, in order."""
        return list(self.passes.values()) or [Sampler()]

    def trains(self, part: str) -> bool:
        """Return whether the stage updates the part with the recipe key `part`."""
        return (self.train is None or matches_any_key(part, self.train)) and not matches_any_key(
            part, self.freeze + self.without
        )

    def rate_at(self, progress: float) -> float:
        """Return the learning rate when the fraction `progress` of the stage is finished."""
        position = progress / self.horizon
        if position < self.warmup:
            return self.rate * position / self.warmup
        return self.rate * (self.curve or Curve())((position - self.warmup) / (1 - self.warmup))


@attrs.frozen(eq=False)
class Seeds:
    """The current training links, and the candidates for addition to them."""

    links: Links
    candidates: Links = attrs.field(factory=no_links)


class Schedule(Component):
    """Runs the recipe's stages in order, on the known links. Subclasses change the stages or the links."""

    kind = "schedule"

    def plan(self, stages: Mapping[str, Stage]) -> Mapping[str, Stage]:
        """Return the stages to run, in order, given the recipe's `stages`."""
        return stages

    def start(self, context: Context) -> Links:
        """Return the initial training links. `context.seeds` holds the known links."""
        return context.seeds

    def grow(self, seeds: Seeds, epochs: range, embed: Callable[[], tuple[Tensor, Tensor]]) -> Seeds:
        """Return the updated `seeds` after an epoch of a stage that `grows`.

        `embed` returns both graphs' joint embeddings. `epochs` are the recipe's epochs that this one represents,
        counted from 1: under `epoch_scale` there may be several, or none.
        """
        return seeds
