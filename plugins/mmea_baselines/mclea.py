"""MCLEA's inter-modal alignment loss (Lin et al., COLING 2022)."""

from collections.abc import Sequence

from mmea import Loss, Terms, Views, distillation, positive


class Distillation(Loss):
    """Distils the joint embedding's in-batch softmax into each modality.

    As in MCLEA's release, the divergence is averaged over all cells of the links x entities table, not over its
    rows, which makes it very small.

    Args:
        temperature: The softmax temperature.
        zoom: The multiplier of each modality's term, before their weighting.
    """

    temperature: float = positive(default=4.0)
    zoom: float = positive(default=0.1)

    def needs(self) -> Sequence[str]:
        """Return the teacher view and the student family."""
        return ["joint", "embedding"]

    def forward(self, views: Views) -> Terms:
        """Return one KL divergence for each modality in `views`."""
        row_count = len(views.entities)
        weight = views["joint"].parts[0].new_full((row_count // 2,), self.zoom / row_count)
        return {
            name: distillation(view, views["joint"], self.temperature, weight)
            for name, view in views.each("embedding").items()
        }
