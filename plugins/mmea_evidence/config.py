"""The bases of the stages' configurations. Each stage defines its own, in its `config` module."""

from typing import ClassVar

import numpy as np
from attrs.exceptions import FrozenInstanceError

from mmea import Options, not_negative, stream


class StageConfig(Options):
    """A frozen group of options, which a recipe can set and a run stores."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise FrozenInstanceError
        super().__setattr__(name, value)


class SeededConfig(StageConfig):
    """The configuration of a stage that draws random numbers, from a stream of its own.

    Args:
        seed: The seed of this stage; by default that of the run.
    """

    stream_label: ClassVar[str]

    seed: int | None = not_negative(default=None)

    def create_generator(self, run_seed: int) -> np.random.Generator:
        """Return the stage's random generator, seeded by `seed` or else by `run_seed`."""
        return stream(run_seed if self.seed is None else self.seed, self.stream_label)
