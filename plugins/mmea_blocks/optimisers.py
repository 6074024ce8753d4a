"""Optimisers and learning-rate curves other than the default AdamW and cosine."""

from typing import Any

import torch

from mmea import Curve, Optimiser, positive, share


class RMSprop(Optimiser):
    """Divides each gradient by the root of its running mean square.

    Args:
        memory: The decay rate of the running mean square.
        epsilon: The constant added to the denominator.
    """

    memory: float = share(default=0.9)
    epsilon: float = positive(default=1e-7)

    def __call__(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Create the torch optimiser for the parameter `groups`."""
        return torch.optim.RMSprop(groups, alpha=self.memory, eps=self.epsilon)


class SGD(Optimiser):
    """Gradient descent with momentum.

    Args:
        momentum: The fraction of each update that carries over to the next.
    """

    momentum: float = share(default=0.9)

    def __call__(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Create the torch optimiser for the parameter `groups`."""
        return torch.optim.SGD(groups, momentum=self.momentum)


class Constant(Curve):
    """The rate stays at its peak."""

    def __call__(self, progress: float) -> float:
        """Return 1 at any `progress`."""
        return 1.0


class Linear(Curve):
    """The rate falls along a straight line."""

    def __call__(self, progress: float) -> float:
        """Return 1 - `progress`."""
        return 1 - progress
