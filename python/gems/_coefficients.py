"""beta and alpha as the functions take them: numbers, NumPy's scalars and 0-dim tensors."""

from __future__ import annotations

from typing import Any, SupportsFloat, TypeAlias

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

Coefficient: TypeAlias = complex | SupportsFloat


def _number(op: str, name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        if value.dim() != 0:
            raise RuntimeError(
                f"gems::{op}: expected {name} to be a number or a 0-dim tensor, got shape "
                f"{tuple(value.shape)}"
            )
        is_trained = value.requires_grad and torch.is_grad_enabled()
        if is_trained or unpack_dual(value).tangent is not None:
            raise RuntimeError(
                f"gems::{op}: {name} requires grad or has a tangent, but coefficients are not "
                "differentiated. Detach it, or multiply an operand by it"
            )
    rank = getattr(value, "ndim", None)  # that of torch.fx's proxy is no number
    return value.item() if isinstance(rank, int) and rank == 0 else value


def numbers(op: str, beta: Coefficient, alpha: Coefficient) -> dict[str, Any]:
    """The operator's keyword arguments."""
    return {
        "beta": beta if isinstance(beta, (int, float)) else _number(op, "beta", beta),
        "alpha": alpha if isinstance(alpha, (int, float)) else _number(op, "alpha", alpha),
    }
