"""SNAG (Chen et al., COLING 2025): UMAEA's first stage with input noise."""

from mmea import Components, hookimpl


@hookimpl
def mmea_augmentations() -> Components:
    """Register the augmentations."""
    return {"gaussian_noise": "mmea_snag.noise:GaussianNoise"}
