"""In-batch contrastive terms. Losses declare them, and one tiled pass computes them all, sharing its products."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import torch
from torch import Tensor

from mmea.support.errors import MMEAError
from mmea.training.kernels.tiles import LINK_AXIS, NegativeSums, SumRequest, ViewSlots
from mmea.training.views import View, unit

MIN_TEMPERATURE = 0.002
"""Below it, exp(1 / temperature) nears the end of float64's range."""
FLOAT32_MIN_TEMPERATURE = 0.02


@attrs.frozen
class Logits:
    """The components of each row's softmax over the batch, each [2, links]: left ends, then right ends."""

    positive: Tensor
    """The cosine to the row's counterpart, over the temperature."""
    negatives: Tensor
    """The log of the sum of exp(cosine / temperature) over the other links' entities."""
    divergence: Tensor | None = None
    """KL(teacher || view) of the row's softmaxes, where the term has a teacher."""

    @property
    def normaliser(self) -> Tensor:
        """The log of the softmax's denominator."""
        return torch.logaddexp(self.positive, self.negatives)


@attrs.frozen(eq=False)
class InBatch:
    """A loss term over all pairs of a batch: the mean over its links of `per_link`, which gives [links]."""

    view: View
    temperature: float
    per_link: Callable[[Logits], Tensor]
    weight: Tensor | None = None
    """[links]: the multiplier of each link's loss."""
    across_only: bool = False
    """Whether negatives come from the other graph alone."""
    teacher: View | None = None
    """A second view, held constant, for `Logits.divergence`."""

    @property
    def trainable(self) -> bool:
        """Whether a gradient can flow to the view or the weight."""
        return self.view.trainable or (self.weight is not None and self.weight.requires_grad)


def info_nce(view: View, temperature: float, weight: Tensor | None = None) -> InBatch:
    """Declare the symmetric InfoNCE loss of `view` at `temperature`, with an optional `weight` per link."""
    return InBatch(view, temperature, _compute_cross_entropy, weight)


def _compute_cross_entropy(logits: Logits) -> Tensor:
    return (logits.normaliser - logits.positive).mean(0)


def distillation(view: View, teacher: View, temperature: float, weight: Tensor | None = None) -> InBatch:
    """Declare the KL divergence of the in-batch softmax of `view` from that of `teacher`, in both directions."""

    def per_link(logits: Logits) -> Tensor:
        assert logits.divergence is not None
        return logits.divergence.mean(0)

    return InBatch(view, temperature, per_link, weight, teacher=teacher)


def resolve[Key: Hashable](terms: Mapping[Key, Tensor | InBatch], group: int | None = None) -> dict[Key, Tensor]:
    """Compute the values of `terms`. With `group`, negatives come from groups of at most that many links."""
    values = {key: term for key, term in terms.items() if isinstance(term, Tensor)}
    batched = {key: _drop_absent_links(term) for key, term in terms.items() if isinstance(term, InBatch)}
    views = [view for term in batched.values() for view in (term.view, term.teacher) if view is not None]
    use_counts = Counter(id(part) for view in views for part in view.parts)
    passes: dict[tuple[int, bool], dict[Key, InBatch]] = {}
    for key, term in batched.items():
        if term.temperature < MIN_TEMPERATURE:
            raise MMEAError(f"a temperature of {term.temperature} is below the minimum, {MIN_TEMPERATURE}")
        part = term.view.parts[0]
        is_plain_info_nce = (
            term.per_link is _compute_cross_entropy and term.view.weights is None and term.weight is None
        )
        if is_plain_info_nce and use_counts[id(part)] == 1 and term.trainable and torch.is_grad_enabled():
            values[key] = _EagerGradient.apply(term, group, part)
        else:
            passes.setdefault((len(term.view), term.temperature < FLOAT32_MIN_TEMPERATURE), {})[key] = term
    for pass_terms in passes.values():
        values |= _SharedPass(pass_terms).run(group)
    return {key: values[key] for key in terms}


class _EagerGradient(torch.autograd.Function):
    """Differentiates a term that shares no part in the forward pass, which frees its tiles for the next term."""

    @staticmethod
    def forward(ctx: Any, term: InBatch, group: int | None, part: Tensor) -> Tensor:
        with torch.enable_grad():
            leaf = part.detach().requires_grad_()
            value = _SharedPass({0: attrs.evolve(term, view=View((leaf,)))}).run(group)[0]
            ctx.save_for_backward(*torch.autograd.grad(value, leaf))
        return value.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, grad * ctx.saved_tensors[0]


def _drop_absent_links(term: InBatch) -> InBatch:
    """Restrict `term` to the links whose both ends are present in its view."""
    links = term.view.linked
    if links is None:
        return term
    weight = None if term.weight is None else term.weight[links]
    return attrs.evolve(
        term, view=term.view.among(links), weight=weight, teacher=term.teacher and term.teacher.among(links)
    )


class _SharedPass[Key: Hashable]:
    """Terms over the same rows. A part that several views hold is normalised and multiplied once."""

    def __init__(self, terms: Mapping[Key, InBatch]) -> None:
        self.terms = terms
        self.use_float64 = any(term.temperature < FLOAT32_MIN_TEMPERATURE for term in terms.values())
        self.tensors: list[Tensor] = []
        self.slots: dict[int, int] = {}
        self.cosines: dict[int, Tensor] = {}

    def run(self, group: int | None) -> dict[Key, Tensor]:
        terms = self.terms
        first = next(iter(self.terms.values())).view
        if not len(first):
            return {key: term.view.tensor.sum() for key, term in terms.items()}
        requests_by_term = {key: self._build_requests(term) for key, term in terms.items()}
        requests = list(
            dict.fromkeys(request for term_requests in requests_by_term.values() for request in term_requests)
        )
        count = math.ceil(len(first) / 2 / group) if group else 1
        groups = zip(*(x.chunk(count, LINK_AXIS) if count > 1 else [x] for x in self.tensors), strict=True)
        stacked_sums = torch.cat([NegativeSums.apply(requests, *tensors) for tensors in groups], LINK_AXIS)
        sums = dict(zip(requests, stacked_sums[..., 0], strict=True))
        values = {}
        for key, term in terms.items():
            losses = term.per_link(self._assemble_logits(sums, *requests_by_term[key]))
            values[key] = (losses if term.weight is None else losses * term.weight).mean().to(first.parts[0].dtype)
        return values

    def _build_requests(self, term: InBatch) -> list[SumRequest]:
        student = SumRequest(self._register_view(term.view), term.temperature, term.across_only)
        if term.teacher is None:
            return [student]
        teacher = self._register_view(term.teacher, constant=True)
        return [student, attrs.evolve(student, view=teacher), attrs.evolve(student, teacher=teacher)]

    def _assemble_logits(
        self, sums: Mapping[SumRequest, Tensor], student: SumRequest, *teacher_requests: SumRequest
    ) -> Logits:
        # A batch of one link has no negatives, and log(0) would poison the gradient.
        negatives = sums[student].clamp_min(torch.finfo(sums[student].dtype).tiny).log()
        logits = Logits(self._compute_positive_cosines(student.view).expand(2, -1) / student.temperature, negatives)
        if not teacher_requests:
            return logits
        teacher = self._assemble_logits(sums, teacher_requests[0])
        gaps = sums[teacher_requests[1]]
        positive = teacher.positive.detach()
        normaliser = teacher.normaliser.detach()
        expected_gap = (gaps + positive.exp() * (positive - logits.positive)) * (-normaliser).exp()
        return attrs.evolve(logits, divergence=expected_gap - normaliser + logits.normaliser)

    def _compute_positive_cosines(self, view: ViewSlots) -> Tensor:
        cosines = torch.stack([self.cosines[part] for part in view.parts])
        cosines = cosines.detach() if view.detached else cosines
        if view.weights is None:
            return cosines[0]
        left, right = self.tensors[view.weights][..., 0].unbind(1)
        return (cosines * left * right).sum(0)

    def _register_view(self, view: View, constant: bool = False) -> ViewSlots:
        for part in view.parts:
            if id(part) not in self.slots:
                slot = self._register_tensor(id(part), unit(part).unflatten(0, (2, -1)))
                self.cosines[slot] = torch.linalg.vecdot(*self.tensors[slot])
        weight_slot = None
        if view.weights is not None:
            key = -id(view.weights) if constant else id(view.weights)
            if key not in self.slots:
                weights = unit(view.weights.detach() if constant else view.weights)
                self._register_tensor(key, weights.expand(len(view), -1).T.contiguous().view(len(view.parts), 2, -1, 1))
            weight_slot = self.slots[key]
        parts = tuple(self.slots[id(part)] for part in view.parts)
        uniform = view.weights is not None and view.weights.ndim == 1
        return ViewSlots(parts, weight_slot, view.detached or constant, uniform)

    def _register_tensor(self, key: int, tensor: Tensor) -> int:
        self.slots[key] = len(self.tensors)
        self.tensors.append(tensor.double() if self.use_float64 else tensor)
        return self.slots[key]
