"""Optimisers and learning-rate curves."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mmea.core.component import Component, positive, share

Groups = list[dict[str, Any]]


class Curve(Component):
    """A learning-rate decay curve; by default a half cosine."""

    kind = "curve"

    def __call__(self, progress: float) -> float:
        """Return the fraction of the peak rate at `progress`, from 0 at the end of the warm-up to 1."""
        return (1 + math.cos(math.pi * progress)) / 2


class Optimiser(Component, ABC):
    """A factory of each stage's torch optimiser, whose state is stored in checkpoints."""

    kind = "optimiser"
    sparse: ClassVar[bool] = False
    """Whether the optimiser accepts sparse gradients. Otherwise they are converted to dense ones."""

    @abstractmethod
    def __call__(self, groups: Groups) -> torch.optim.Optimizer:
        """Create the optimiser for `groups` of `params` and `weight_decay`. The trainer sets `lr` at every step."""

    def gradients(self, groups: Groups) -> list[Tensor]:
        """Return the gradient values of the parameters in `groups`, for clipping in place."""
        parameters = [p for group in groups for p in group["params"] if p.grad is not None]
        for parameter in parameters:
            if parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce() if self.sparse else parameter.grad.to_dense()
        return [p.grad.values() if p.grad.is_sparse else p.grad for p in parameters]


class AdamW(Optimiser):
    """Adam with decoupled weight decay. A sparse gradient updates only the rows that it contains.

    Args:
        beta1: The decay rate of the gradient's running mean.
        beta2: The decay rate of the squared gradient's running mean.
        epsilon: The constant added to the denominator.
    """

    sparse: ClassVar[bool] = True
    beta1: float = share(default=0.9)
    beta2: float = share(default=0.999)
    epsilon: float = positive(default=1e-8)

    def __attrs_post_init__(self) -> None:
        if 1 in (self.beta1, self.beta2):
            raise ValueError("beta1 and beta2 must be below 1")

    def __call__(self, groups: Groups) -> torch.optim.Optimizer:
        """Create the torch optimiser for the parameter `groups`."""
        return _SparseRowAdamW(groups, betas=(self.beta1, self.beta2), eps=self.epsilon, fused=True)


class _SparseRowAdamW(torch.optim.AdamW):
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    self._step_rows(table, table.grad.coalesce(), group)
                    table.grad = None
        super().step()

    def _step_rows(self, table: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[table]
        rows = gradient.indices()[0]
        if not state:
            state.update(step=table.new_zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
        full_tensors = table, state["exp_avg"], state["exp_avg_sq"]
        row_values, first_moment, second_moment = parts = [tensor.index_select(0, rows) for tensor in full_tensors]
        settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize", "fused")}
        settings["beta1"], settings["beta2"] = group["betas"]
        adamw([row_values], [gradient.values()], [first_moment], [second_moment], [], [state["step"]], **settings)
        for tensor, part in zip(full_tensors, parts, strict=True):
            tensor.index_copy_(0, rows, part)
