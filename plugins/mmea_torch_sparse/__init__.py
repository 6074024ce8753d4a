"""The sparse operations through torch-scatter and torch-sparse."""

from mmea import Components, hookimpl


@hookimpl
def mmea_backends() -> Components:
    """Register the backends."""
    return {"torch_sparse": "mmea_torch_sparse.backend:TorchSparse"}
