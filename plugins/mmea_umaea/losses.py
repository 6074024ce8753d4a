"""The three objectives of UMAEA's first stage (Eq. 15)."""

from collections.abc import Sequence

from mmea import Loss, Terms, Views, info_nce, positive


class GMI(Loss):
    """Global modality integration: the contrastive loss of the joint embedding (Eq. 1 to 3).

    Args:
        temperature: The softmax temperature.
        entity_level: Add the same loss under each entity's own modality weights, as the authors' release does.
    """

    temperature: float = positive(default=0.1)
    entity_level: bool = True

    def needs(self) -> Sequence[str]:
        """Return the names of the contrasted joint views."""
        return ["joint", "entity_joint"] if self.entity_level else ["joint"]

    def forward(self, views: Views) -> Terms:
        """Return the contrastive loss (Eq. 3) of each joint view [2 x links, modalities x width] in `views`."""
        return {name: info_nce(views[name], self.temperature) for name in self.needs()}


class ECIA(Loss):
    """Explicit confidence-augmented intra-modal alignment (Eq. 12 and 13).

    Each modality's contrastive loss, in which a link weighs the lower of its two ends' confidences. The weight
    multiplies the log-likelihood; inside the logarithm, as printed, it would weigh nothing.

    Args:
        temperature: The softmax temperature.
    """

    temperature: float = positive(default=0.1)

    def needs(self) -> Sequence[str]:
        """Return the families of the embeddings and their confidences."""
        return ["embedding", "confidence"]

    def forward(self, views: Views) -> Terms:
        """Return the confidence-weighted contrastive loss of each modality in `views` (Eq. 12 and 13)."""
        embeddings = views.each("embedding")
        confidence = views.each("confidence")
        terms = {}
        for name, view in embeddings.items():
            link_confidence = confidence[name].tensor.view(2, -1).amin(0)  # [links]
            terms[name] = info_nce(view, self.temperature, len(embeddings) * link_confidence)
        return terms


class IIR(Loss):
    """Implicit inter-modal refinement: the contrastive loss of each of the Transformer's outputs (Eq. 14).

    Args:
        temperature: The softmax temperature.
    """

    temperature: float = positive(default=0.1)

    def needs(self) -> Sequence[str]:
        """Return the family of the Transformer's outputs."""
        return ["hidden"]

    def forward(self, views: Views) -> Terms:
        """Return the contrastive loss (Eq. 14) of each modality's hidden state [2 x links, width] in `views`."""
        return {name: info_nce(view, self.temperature) for name, view in views.each("hidden").items()}
