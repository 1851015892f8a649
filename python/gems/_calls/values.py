"""Random tensors of a few kinds."""

from __future__ import annotations

import torch
from torch import Tensor


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def normal(*shape: int, dtype: torch.dtype = torch.float32, device: str) -> Tensor:
    """Normal values; integers cover their whole range."""
    if is_inexact(dtype):
        drawn = torch.randn(shape, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    else:
        low, high = (0, 2) if dtype == torch.bool else (-(2**63), 2**63 - 1)
        drawn = torch.randint(low, high, shape)
    return drawn.to(dtype).to(device)


def whole(*shape: int, dtype: torch.dtype = torch.float32, device: str) -> Tensor:
    """Whole numbers in [-3, 3]: sums of their products do not depend on the order."""
    if dtype.is_complex:
        return torch.complex(whole(*shape, device=device), whole(*shape, device=device)).to(dtype)
    drawn = torch.empty(
        shape, dtype=dtype if dtype.is_floating_point else torch.int8, device=device
    )
    return drawn.random_(-3, 4).to(dtype)


def sparse(*shape: int, dtype: torch.dtype = torch.float32, device: str) -> Tensor:
    """Mostly zeros, and otherwise 1 or -1: even bf16 holds the sums of their products."""
    drawn = whole(*shape, dtype=dtype, device=device)
    return torch.where(drawn.abs() == 1, drawn, 0)


def one_a_row(*shape: int, dtype: torch.dtype = torch.float32, device: str) -> Tensor:
    """Each row has one entry of 1 or -1, and they are spread evenly over the columns."""
    *batch, rows, columns = shape
    chosen = torch.rand(*batch, max(rows, columns)).argsort()[..., :rows, None] % columns
    signs = 2 * torch.randint(2, chosen.shape) - 1
    return (signs * (chosen == torch.arange(columns))).to(dtype).to(device)


def indices(limit: int, *shape: int, dtype: torch.dtype = torch.int64, device: str) -> Tensor:
    return torch.randint(max(limit, 1), shape).to(dtype).to(device)
