"""The torch-sparse backend. Its libraries are imported only when a recipe selects it."""

from unittest.mock import patch

import torch
from torch import Tensor

from mmea import Backend, Edges, MMEAError


class TorchSparse(Backend):
    """torch-scatter for the softmax, and torch-sparse for the product."""

    def __attrs_post_init__(self) -> None:
        try:
            # torch-sparse decorates two classes with TorchScript, which torch no longer has.
            with patch.object(torch.jit, "script", lambda code: code, create=True):
                import torch_scatter
                import torch_sparse
        except (ImportError, OSError) as error:
            raise MMEAError(
                f"backend: torch_sparse needs torch-scatter and torch-sparse, built for this torch ({error}). "
                "docs/plugins.md says how to compile them."
            ) from error
        self.scatter, self.sparse = torch_scatter, torch_sparse

    def softmax(self, edges: Edges, logits: Tensor) -> Tensor:
        """Return the softmax of `logits` [edges] within each row of `edges`."""
        return self.scatter.scatter_softmax(logits, edges.rows, dim=0, dim_size=edges.shape[0])

    def aggregate(self, edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
        """Return the product of `edges`, with the values `weights` [edges], and `x` [columns, width]."""
        matrix = self.sparse.SparseTensor(
            edges.rows, edges.offsets, edges.columns, weights, edges.shape, is_sorted=True, trust_data=True
        )
        return matrix @ x
