"""Operators by their definitions in others, where PyTorch lacks them or cannot be their oracle."""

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


def bmm(a, b):
    """gems gives ATen the larger fp64 and complex products, so those are summed term by term."""
    if a.itemsize <= 4:
        return torch.bmm(a, b)
    step = max(2**24 // max(a.shape[:2].numel() * b.shape[2], 1), 1)
    slabs = zip(a.split(step, 2), b.split(step, 1), strict=True)
    return sum((left[..., None] * right[:, None]).sum(2) for left, right in slabs)


def baddbmm(bias, a, b, beta=1, alpha=1):
    if a.itemsize <= 4:
        return torch.baddbmm(bias, a, b, beta=beta, alpha=alpha)
    return beta * bias + alpha * bmm(a, b)


def kron_linear(x, factors, bias=None):
    return torch.nn.functional.linear(x, functools.reduce(dense_kron, factors), bias)


def kron_linear_by_steps(x, factors):
    """For a weight too large to build."""
    tokens = x.unflatten(-1, [factor.shape[1] for factor in factors])
    for dim, factor in enumerate(factors, x.dim() - 1):
        tokens = torch.tensordot(tokens, factor, ([dim], [1])).movedim(-1, dim)
    return tokens.flatten(x.dim() - 1)
