"""What PyTorch offers in the place of the operators that it lacks. The benchmark takes the best."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor


def _matmuls(order: Callable[[range], Iterable[int]], x: Tensor, *factors: Tensor) -> Tensor:
    """One product for each factor, along its own dimension, with no transposed copies."""
    tokens, sizes = len(x), [factor.shape[1] for factor in factors]
    for k in order(range(len(factors))):
        inner = math.prod(sizes[k + 1 :])
        if inner == 1:
            x = x.view(-1, sizes[k]) @ factors[k].T
        else:  # matmul would fold the batch, by a copy, for a factor that requires grad
            x = x.view(-1, sizes[k], inner)
            x = torch.bmm(factors[k].expand(len(x), -1, -1), x)
        sizes[k] = factors[k].shape[0]
    return x.view(tokens, -1)


def _add_built(weight: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    return weight.add_(torch.kron(a.contiguous(), b.contiguous()), alpha=alpha)


def _add_broadcast(weight: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    left = a.view([n for size in a.shape for n in (size, 1)])
    right = b.view([n for size in b.shape for n in (1, size)])
    weight.view(torch.broadcast_shapes(left.shape, right.shape)).addcmul_(left, right, value=alpha)
    return weight


def _broadcast(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., :, None, :, None] * b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)


COMPOSITIONS: dict[str, list[Callable[..., Tensor]]] = {
    "kron_linear": [partial(_matmuls, reversed), partial(_matmuls, iter)],
    "addkron_": [_add_broadcast, _add_built],
    "bkron": [_broadcast],
}
