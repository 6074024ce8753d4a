"""The plain contrastive loss."""

from collections.abc import Sequence

from mmea import Loss, Terms, Views, info_nce, positive


class InfoNCE(Loss):
    """InfoNCE between the ends of each link, with the batch's other entities of both graphs as negatives.

    Args:
        view: The view to contrast. A family, such as `embedding`, gives a term for each modality.
        temperature: The softmax temperature.
    """

    view: str = "joint"
    temperature: float = positive(default=0.1)

    def needs(self) -> Sequence[str]:
        """Return the name of the contrasted view."""
        return [self.view]

    def forward(self, views: Views) -> Terms:
        """Return one term for each member of the contrasted view in `views`."""
        return {name: info_nce(view, self.temperature) for name, view in views.each(self.view).items()}
