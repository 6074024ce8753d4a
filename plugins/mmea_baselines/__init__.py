"""The parts specific to EVA, MCLEA, MSNEA and Dual-AMN. MEAformer uses only UMAEA's."""

from mmea import Components, hookimpl


@hookimpl
def mmea_losses() -> Components:
    """Register the losses."""
    return {
        "nca": "mmea_baselines.eva:NCA",
        "distillation": "mmea_baselines.mclea:Distillation",
        "translation": "mmea_baselines.msnea:Translation",
        "inner_product": "mmea_baselines.msnea:InnerProduct",
        "hard_negatives": "mmea_baselines.dual_amn:HardNegatives",
    }


@hookimpl
def mmea_encoders() -> Components:
    """Register the encoders."""
    return {"dual_attention": "mmea_baselines.dual_amn:DualAttention"}


@hookimpl
def mmea_fusions() -> Components:
    """Register the fusions."""
    return {"guided_attributes": "mmea_baselines.guided:GuidedAttributes"}
