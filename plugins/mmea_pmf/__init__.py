"""PMF, progressive modality freezing (Huang et al., ACL 2024)."""

from mmea import Components, hookimpl


@hookimpl
def mmea_fusions() -> Components:
    """Register the fusions."""
    return {"freezing": "mmea_pmf.parts:Freezing"}


@hookimpl
def mmea_losses() -> Components:
    """Register the losses."""
    return {"gated": "mmea_pmf.parts:Gated", "cross_modal": "mmea_pmf.parts:CrossModal"}
