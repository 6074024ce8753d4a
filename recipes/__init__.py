"""The shipped recipes, installed as the package `mmea_recipes`."""

from pathlib import Path

from mmea import hookimpl


@hookimpl
def mmea_recipes() -> Path:
    """Return the directory of the shipped recipes."""
    return Path(__file__).parent
