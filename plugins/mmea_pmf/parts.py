"""PMF's gates and its two losses. Equation numbers are the paper's."""

from functools import partial
from itertools import combinations

import torch
from torch import Tensor, nn

import mmea
from mmea import InBatch, Logits, Terms, View, Views, not_negative, positive, share, unit

PRECHECK_TARGET_COUNT = 256
MAX_GROWTH_EPOCHS = 100
"""The cap on the threshold's exponent, which prevents an overflow."""


class Freezing(mmea.Fusion):
    """Permanently freezes an entity's modality once it has no similar entity in the other graph (Eq. 4 to 8).

    Args:
        stage: The stage in which gates close.
        after: The number of epochs before gates first close.
        threshold: The cosine that keeps a gate open: to the counterpart if it is known, else to any unlinked entity.
        visual: The modality whose threshold rises, and whose gate is closed from the start where it is missing.
        growth: The multiplier of that threshold per epoch.
        ceiling: The maximum of that threshold.
    """

    rescaled = False
    stage: str = "1"
    after: int = not_negative(default=10)
    threshold: float = share(default=0.1)
    visual: str = "image"
    growth: float = positive(default=1.2)
    ceiling: float = share(default=0.9)

    def provides(self) -> list[str]:
        """Return the names of the joint view and the gate family."""
        return ["joint", "gate"]

    def setup(self, context: mmea.Context) -> None:
        """Open all gates, except those of missing images."""
        self.modalities = context.modalities
        self.sizes = context.pair.sizes
        gates = [torch.tensor(f.present | (name != self.visual)) for name, f in context.features.items()]
        self.gates = nn.Buffer(torch.stack(gates, 1).to(torch.get_default_dtype()))  # [entities, modalities]

    def begin_epoch(self, moment: mmea.Moment) -> None:
        """Close the gates of the modalities that are irrelevant at `moment`."""
        if moment.stage == self.stage and moment.elapsed >= self.after:
            visual_threshold = min(
                self.ceiling, self.threshold * self.growth ** min(moment.elapsed - self.after, MAX_GROWTH_EPOCHS)
            )
            for m, name in enumerate(self.modalities):
                threshold = visual_threshold if name == self.visual else self.threshold
                self.gates[:, m] *= self.find_relevant_entities(unit(moment.encode(name)), moment.links, threshold)

    def find_relevant_entities(self, h: Tensor, links: mmea.Links, threshold: float) -> Tensor:
        """Return the mask [entities] of w = ReLU((alpha - `threshold`) / (max alpha - `threshold`)) > 0.

        `h` [entities, width] holds unit embeddings. An entity in `links` is compared with its counterpart only.
        """
        left, right = mmea.unlinked(self.sizes, links)
        right = right + self.sizes[0]
        ends = links[:, 0], links[:, 1] + self.sizes[0]
        alpha = h.new_ones(len(h))  # each entity's best cosine to the other graph
        alpha[ends[0]] = alpha[ends[1]] = torch.linalg.vecdot(h[ends[0]], h[ends[1]])
        for queries, targets in ((left, right), (right, left)) if len(left) and len(right) else ():
            # One target above the threshold suffices, and most queries have one among the first few.
            unresolved = queries[
                ((h[queries] @ h[targets[:PRECHECK_TARGET_COUNT]].T).amax(1) <= threshold).cpu().numpy()
            ]
            alpha[unresolved] = mmea.Similarity.of(h[unresolved], h[targets], 1).rows.similarities.flatten()
        return alpha > threshold

    def forward(self, embeddings: mmea.Embeddings) -> dict[str, mmea.Provided]:
        """Return the gated concatenation of `embeddings`, and each modality's gates [entities, 1]."""
        parts = tuple(view.tensor for view in embeddings.values())
        gates = self.gates[embeddings.entities]
        return {"joint": View(parts, gates), "gate": dict(zip(embeddings, gates.split(1, 1), strict=True))}


class Gated(mmea.Loss):
    """Each modality's contrastive loss, in which an entity whose gate is closed is no anchor.

    Args:
        temperature: The softmax temperature.
    """

    temperature: float = positive(default=0.05)

    def needs(self) -> list[str]:
        """Return the families of the embeddings and their gates."""
        return ["embedding", "gate"]

    def forward(self, views: Views) -> Terms:
        """Return the gated contrastive loss of each modality in `views`."""
        h = views.each("embedding")
        gates = views.each("gate")
        return {
            m: InBatch(h[m], self.temperature, partial(_weight_cross_entropies, gates[m].among(h[m].linked).tensor))
            for m in h
        }


class CrossModal(Gated):
    """Contrasts each entity's modalities, with the batch's entities of the same graph as negatives (Eq. 9).

    Args:
        beta: The weight of a modality. In a pair, the modality with the higher weight is the anchor.
        visual: The modality that has `visual_beta` instead.
        visual_beta: The weight of the `visual` modality.
    """

    beta: float = positive(default=0.1)
    visual: str = "image"
    visual_beta: float = positive(default=10.0)

    def forward(self, views: Views) -> Terms:
        """Return one term for each pair of modalities in `views`."""
        h = views.each("embedding")
        gates = views.each("gate")
        terms = {}
        beta = {name: self.visual_beta if name == self.visual else self.beta for name in h}
        for p, q in combinations(sorted(h, key=lambda name: -beta[name]), 2):
            sides = (x.chunk(2) for x in (h[p].tensor, h[q].tensor, gates[p].tensor * gates[q].tensor))
            left, right = mmea.resolve(dict(enumerate(map(self.build_side_term, *sides, strict=True)))).values()
            terms[f"{p}-{q}"] = beta[p] * beta[q] * (left + right)
        return terms

    def build_side_term(self, p: Tensor, q: Tensor, gates: Tensor) -> InBatch:
        """Declare one graph's contrastive term of the anchors `p` against `q` [entities, width], under `gates`."""
        per_link = partial(_weight_cross_entropies, torch.cat([2 * gates, 0 * gates]))
        return InBatch(View((torch.cat([p, q]),)), self.temperature, per_link, across_only=True)


def _weight_cross_entropies(weights: Tensor, logits: Logits) -> Tensor:
    """Return the mean [links] of both ends' cross-entropies, multiplied by `weights` [2 x links, 1]."""
    return ((logits.normaliser - logits.positive) * weights.view(2, -1)).mean(0)
