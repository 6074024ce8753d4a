"""MSNEA's attention over an entity's attribute values, guided by its image (Chen et al., KDD 2022)."""

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from mmea import Context, Edges, Embeddings, Fusion, View, concatenate, unit

DAYS_PER_YEAR = 365.2425


class GuidedAttributes(Fusion):
    """Concatenates the modalities with an image-guided view of the attribute values.

    A fact with the attribute k and the number y is c = t_k + sigmoid(y) u, for learned t and u. The view `facts` is
    sum softmax(c . m) c over an entity's facts, where m is its guide at unit length. Seeds share their facts.
    Each list of facts is padded to the longest, and padding has the logit 0. Unlike the modalities, `facts` keeps its
    length in the joint view. Without those two, it overfits the seeds and dominates the structure.

    Args:
        guide: The modality that directs the attention. Where the data lacks it, all facts have equal weight.
    """

    guide: str = "image"

    def provides(self) -> list[str]:
        """Return the names of the joint view and the attribute-value view."""
        return ["joint", "facts"]

    def inputs(self) -> set[str]:
        """Declare that attribute types and values are read."""
        return {"attribute types", "attribute values"}

    def setup(self, context: Context) -> None:
        """Create the attribute embeddings t [attributes, width], the value direction u and the padding."""
        self.facts = Edges.from_scipy(_build_fact_matrix(context), context.device)
        self.backend = context.backend
        self.attributes = nn.Parameter(torch.randn(self.facts.width, context.width) / context.width**0.5)
        self.value, self.padding = (nn.Parameter(torch.randn(context.width) / context.width**0.5) for _ in range(2))
        self.max_fact_count = max(1, int(self.facts.offsets.diff().max()))

    def forward(self, embeddings: Embeddings) -> dict[str, View]:
        """Return `facts` [entities, width], and `joint`, its concatenation with `embeddings`."""
        guide = unit(embeddings[self.guide].tensor) if self.guide in embeddings else None
        facts = self.attend_to_facts(self.facts.take(embeddings.entities), guide)
        modalities = concatenate(embeddings, self.value.new_ones(len(embeddings))).tensor * len(embeddings) ** 0.5
        return {"facts": View((facts,)), "joint": View((torch.cat([modalities, facts], 1),))}

    def attend_to_facts(self, facts: Edges, guide: Tensor | None) -> Tensor:
        """Return the attention [entities, width] of `guide` over `facts`, without a vector per fact."""
        gated_values = facts.values.sigmoid()
        logits = torch.zeros_like(facts.values)
        if guide is not None:
            logits = self.backend.dot(facts, guide, self.attributes) + gated_values * (guide @ self.value)[facts.rows]
        weights = self.backend.softmax(facts, logits)

        def sum_weighted(values: Tensor) -> Tensor:
            return values.new_zeros(facts.shape[0]).index_add(0, facts.rows, weights * values)[:, None]

        attended = self.backend.aggregate(facts, weights, self.attributes) + sum_weighted(gated_values) * self.value
        # A fact's logit less the log of its weight is the log of its list's sum of exp(logit).
        count = facts.offsets.diff()[:, None]
        fact_attention = (
            sum_weighted(logits - (weights + 1e-30).log()) - (self.max_fact_count - count).log()
        ).sigmoid() * (count > 0)
        return torch.lerp(self.padding, attended, fact_attention)


def _build_fact_matrix(context: Context) -> sp.csr_array:
    """Return a matrix [entities, attributes] with an entry per fact: its number, its date's year, or else 0."""
    left, right = context.pair.graphs
    number = pl.when(kind="date").then((1970 + (pl.col("number") + 1) / DAYS_PER_YEAR).floor()).otherwise("number")
    entity, attribute = np.concatenate([left.facts, right.facts + np.array([len(left), len(left.attributes)])]).T
    values = pl.concat([graph.typed.select(value=number.fill_null(0))["value"] for graph in (left, right)])
    facts = pl.DataFrame({"entity": entity, "attribute": attribute, "value": values})
    ends = context.seeds + np.array([0, len(left)])
    partners = pl.DataFrame({"entity": ends.ravel(), "partner": ends[:, ::-1].ravel()})
    copies = facts.join(partners, on="entity").select(entity="partner", attribute="attribute", value="value")
    facts = pl.concat([facts, copies]).unique().sort(pl.all())
    offsets = np.searchsorted(facts["entity"].to_numpy(), np.arange(len(context.pair) + 1))
    shape = len(context.pair), max(1, len(left.attributes) + len(right.attributes))
    return sp.csr_array((facts["value"].to_numpy(), facts["attribute"].to_numpy(), offsets), shape)
