"""Matrix products in bfloat16, where a training step's precision allows them."""

from collections.abc import Callable
from contextvars import ContextVar

import torch
from torch import Tensor

BFLOAT16_MIN_ROW_COUNT = 128
"""Products over fewer rows gain nothing from bfloat16."""

bfloat16_enabled = ContextVar("bfloat16_enabled", default=False)


def should_use_bfloat16(x: Tensor, row_count: int) -> bool:
    """Return whether a product over `row_count` rows of `x` is computed in bfloat16."""
    return bfloat16_enabled.get() and row_count >= BFLOAT16_MIN_ROW_COUNT and x.dtype == torch.float32


def rounded(layer: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    """Return `layer(x, *others)` in the dtype of `x`, with bfloat16 products if that is the step's precision."""
    if not should_use_bfloat16(x, len(x)):
        return layer(x, *others)
    with torch.autocast(x.device.type, torch.bfloat16):
        return layer(x, *others).to(x.dtype)
