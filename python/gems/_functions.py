"""The operators as functions with docstrings and types. Each is its `torch.ops.gems` namesake."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.jit._builtins import _register_builtin

_ops = torch.ops.gems


def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product, as `torch.kron`.

    The tensors may have any ranks, layouts and dtypes. The shorter shape gets leading 1s, sizes
    multiply, and the dtypes are promoted.
    """
    result: Tensor = (
        _ops.kron.default(input, other) if out is None else _ops.kron.out(input, other, out=out)
    )
    return result


def bkron(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.kron` of the last two dimensions, for each index of the others, which broadcast."""
    result: Tensor = _ops.bkron.default(a, b) if out is None else _ops.bkron.out(a, b, out=out)
    return result


def addkron(
    input: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * torch.kron(a, b)`, in one pass and with one rounding.

    `input` broadcasts to the product's shape. Its values are not read when `beta` is 0.
    """
    result: Tensor = (
        _ops.addkron.default(input, a, b, beta=beta, alpha=alpha)
        if out is None
        else _ops.addkron.out(input, a, b, beta=beta, alpha=alpha, out=out)
    )
    return result


def addkron_(
    input: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """`addkron` into `input`, which must have the product's shape. It needs no temporary."""
    result: Tensor = _ops.addkron_.default(input, a, b, beta=beta, alpha=alpha)
    return result


def kron_linear(
    input: Tensor,
    factors: Iterable[Tensor],
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.linear` whose weight is the Kronecker product of the matrices `factors`.

    That weight is never built, forward or backward. The last dimension of `input` is the product
    of the factors' widths, and the result's is the product of their heights.
    """
    result: Tensor = (
        _ops.kron_linear.default(input, list(factors), bias)
        if out is None
        else _ops.kron_linear.out(input, list(factors), bias, out=out)
    )
    return result


def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The (M, N) outer product of vectors of sizes M and N, as `torch.outer`."""
    result: Tensor = (
        _ops.outer.default(input, vec2) if out is None else _ops.outer.out(input, vec2, out=out)
    )
    return result


def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of an (M, K) matrix and a vector of size K, as `torch.mv`."""
    result: Tensor = (
        _ops.mv.default(input, vec) if out is None else _ops.mv.out(input, vec, out=out)
    )
    return result


def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The (B, M, N) products of (B, M, K) and (B, K, N) matrices, as `torch.bmm`."""
    result: Tensor = (
        _ops.bmm.default(input, mat2) if out is None else _ops.bmm.out(input, mat2, out=out)
    )
    return result


def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)` with one rounding, as `torch.baddbmm`.

    `input` broadcasts to the product's shape. Its values are not read when `beta` is 0.
    """
    result: Tensor = (
        _ops.baddbmm.default(input, batch1, batch2, beta=beta, alpha=alpha)
        if out is None
        else _ops.baddbmm.out(input, batch1, batch2, beta=beta, alpha=alpha, out=out)
    )
    return result


def baddbmm_(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """`baddbmm` into `input`, which must have the product's shape, as `Tensor.baddbmm_`."""
    result: Tensor = _ops.baddbmm_.default(input, batch1, batch2, beta=beta, alpha=alpha)
    return result


def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """The elements of `input` that `index` picks along `dim`, as `torch.gather`.

    `index` is int32 or int64, has the rank of `input`, and gives the result its shape. A value
    outside `[0, input.size(dim))` trips a device-side assertion. With `sparse_grad`, the gradient
    of `input` is a sparse COO tensor.
    """
    result: Tensor = (
        _ops.gather.default(input, dim, index, sparse_grad=sparse_grad)
        if out is None
        else _ops.gather.out(input, dim, index, sparse_grad=sparse_grad, out=out)
    )
    return result


# TorchScript cannot compile keyword-only defaults, so it is told which operator each one is.
for _function in (
    kron,
    bkron,
    addkron,
    addkron_,
    kron_linear,
    outer,
    mv,
    bmm,
    baddbmm,
    baddbmm_,
    gather,
):
    _register_builtin(_function, f"gems::{_function.__name__}")
