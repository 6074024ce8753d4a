"""EVA's loss (Liu et al., AAAI 2021)."""

from collections.abc import Sequence
from functools import partial

import attrs
import torch.nn.functional as F
from torch import Tensor

from mmea import InBatch, Logits, Loss, Terms, Views, positive


class NCA(Loss):
    """A neighbourhood component loss, whose negatives are the batch's entities of the other graph.

    With cosines S, a link i costs (1/alpha) log(1 + sum_j exp(alpha S_ij)) in each direction, less
    beta log(1 + max(0, S_ii)).

    Args:
        view: The view to contrast. A family, such as `embedding`, gives a term for each modality.
        alpha: The scale of the negatives' similarities. Higher values emphasise the hardest.
        alphas: Overrides of `alpha` by family member.
        beta: The weight of the positive term.
    """

    view: str = "joint"
    alpha: float = positive(default=15.0)
    alphas: dict[str, float] = attrs.field(
        factory=dict, validator=attrs.validators.deep_mapping(attrs.validators.instance_of(str), attrs.validators.gt(0))
    )
    beta: float = positive(default=10.0)

    def needs(self) -> Sequence[str]:
        """Return the name of the contrasted view."""
        return [self.view]

    def forward(self, views: Views) -> Terms:
        """Return one term for each member of the contrasted view in `views`."""
        terms = {}
        for name, view in views.each(self.view).items():
            alpha = self.alphas.get(name, self.alpha)
            terms[name] = InBatch(view, 1 / alpha, partial(self.compute_link_losses, alpha), across_only=True)
        return terms

    def compute_link_losses(self, alpha: float, logits: Logits) -> Tensor:
        """Return the loss [links] from `logits` at the temperature 1 / `alpha`."""
        negative_term = F.softplus(logits.negatives).sum(0) / alpha
        positive_term = (logits.positive[0] / alpha).relu().log1p()
        return negative_term - self.beta * positive_term
