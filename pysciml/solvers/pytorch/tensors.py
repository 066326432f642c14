"""Indexing tensors by NumPy arrays, and asking or keeping their derivatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual


def pick(values: torch.Tensor, which: np.ndarray, dim: int = 0) -> torch.Tensor:
    """Index along one axis, several times faster than by brackets."""
    return values.index_select(dim, torch.from_numpy(which).to(values.device))


def take_each(parts: Mapping[str, Any], which: np.ndarray) -> dict[str, Any]:
    """Index the first axis of each array or tensor."""
    return {
        name: part.take(which, 0) if isinstance(part, np.ndarray) else pick(part, which)
        for name, part in parts.items()
    }


def inverse(order: np.ndarray) -> np.ndarray:
    """Return where each item stands in this order."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return place


def varies(value: torch.Tensor) -> bool:
    """Say whether autograd follows this value, in reverse or forward mode."""
    return (value.requires_grad and torch.is_grad_enabled()) or unpack_dual(value).tangent is not None


def not_negative(span: torch.Tensor) -> torch.Tensor:
    """Events that tie can leave a span just under zero; its derivatives still count."""
    return span - span.detach().clamp(max=0)
