"""UMAEA's own parts (Chen et al., ISWC 2023). Equation numbers are the paper's."""

from mmea import Components, hookimpl


@hookimpl
def mmea_fusions() -> Components:
    """Register the fusions."""
    return {"transformer": "mmea_umaea.transformer:Transformer"}


@hookimpl
def mmea_losses() -> Components:
    """Register the losses."""
    return {"gmi": "mmea_umaea.losses:GMI", "ecia": "mmea_umaea.losses:ECIA", "iir": "mmea_umaea.losses:IIR"}


@hookimpl
def mmea_imputers() -> Components:
    """Register the imputers."""
    return {"cmmi": "mmea_umaea.cmmi:CMMI"}
