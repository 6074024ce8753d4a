"""Option types that several comparators share."""

import math
from typing import Any

import attrs

DEFAULT_CONFLICT_PROBABILITY = 0.9


def declare_prior_weights(**defaults: float) -> Any:
    """Declare an option that maps feature names to log-odds weights. Omitted names keep their `defaults`."""

    def validate_weights(_: object, __: object, weights: dict[str, float]) -> None:
        for name, weight in weights.items():
            if name not in defaults:
                raise ValueError(f"unknown feature '{name}'. Valid: {', '.join(defaults)}")
            if not math.isfinite(weight):
                raise ValueError(f"the weight of '{name}' must be finite, but is {weight}")

    return attrs.field(factory=defaults.copy, converter=lambda weights: defaults | weights, validator=validate_weights)


def declare_bounded(*, default: Any, low: float, high: float) -> Any:
    """Declare a numeric option in the closed interval from `low` to `high`."""
    return attrs.field(default=default, validator=[attrs.validators.ge(low), attrs.validators.le(high)])
