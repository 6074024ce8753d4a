"""Register the example components, as strings, so that torch is not imported until one is used."""

from pathlib import Path

from mmea import Components, hookimpl

MMEA_INTERFACE = 1


@hookimpl
def mmea_encoders() -> Components:
    """Register the example encoder."""
    return {"perceptron": "mmea_example.components:Perceptron"}


@hookimpl
def mmea_imputers() -> Components:
    """Register the example imputer."""
    return {"placeholder": "mmea_example.components:Placeholder"}


@hookimpl
def mmea_fusions() -> Components:
    """Register the example fusion module."""
    return {"gate": "mmea_example.components:Gate"}


@hookimpl
def mmea_losses() -> Components:
    """Register the example loss."""
    return {"pull": "mmea_example.components:Pull"}


@hookimpl
def mmea_schedules() -> Components:
    """Register the example schedule."""
    return {"restarts": "mmea_example.components:Restarts"}


@hookimpl
def mmea_recipes() -> Path:
    """Register the example recipe directory."""
    return Path(__file__).parent / "recipes"
