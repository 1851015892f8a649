"""The operators that PyTorch lacks, by their definitions in those that it has."""

import functools

import torch


def dense_kron(a, b):
    """torch.kron fails on operands of unlike layouts; the values do not depend on the layout.

    On the CPU it also skips the cast of a single-element operand that it makes on CUDA.
    """
    if a.is_cpu:
        a, b = (x.to(torch.promote_types(a.dtype, b.dtype)) for x in (a, b))
    return torch.kron(*(x.contiguous().flatten().view(x.shape) for x in (a, b)))


def bkron(a, b):
    a, b = (x.to(torch.promote_types(a.dtype, b.dtype)) for x in (a, b))
    return (a[..., :, None, :, None] * b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)


def addkron(addend, a, b, beta=1, alpha=1):
    """In the widest dtype of the promoted one's kind, and then rounded once."""
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in (addend, a, b)))
    inexact = dtype.is_floating_point or dtype.is_complex
    wide = torch.promote_types(dtype, torch.float64 if inexact else torch.int64)
    addend, a, b = (x.to(dtype).to(wide) for x in (addend, a, b))
    product = alpha * dense_kron(a, b)
    return (product + beta * addend if beta else product).to(dtype)


def kron_linear(x, factors, bias=None):
    return torch.nn.functional.linear(x, functools.reduce(dense_kron, factors), bias)


def kron_linear_by_steps(x, factors):
    """For a weight too large to build."""
    tokens = x.unflatten(-1, [factor.shape[1] for factor in factors])
    for dim, factor in enumerate(factors, x.dim() - 1):
        tokens = torch.tensordot(tokens, factor, ([dim], [1])).movedim(-1, dim)
    return tokens.flatten(x.dim() - 1)
