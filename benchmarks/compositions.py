"""What PyTorch offers in the place of the operators that it lacks. The benchmark takes the best."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import torch
from torch import Tensor

Function = Callable[..., Tensor]
LARGEST_WEIGHT = 2**26  # elements, for building it to be tried


def _matmuls(order: Callable[[range], Iterable[int]], x: Tensor, *factors: Tensor) -> Tensor:
    """One product for each factor, along its own dimension, with no transposed copies."""
    lead, batch, sizes = x.shape[:-1], factors[0].shape[:-2], [f.shape[-1] for f in factors]
    for k in order(range(len(factors))):
        inner = math.prod(sizes[k + 1 :])
        if inner == 1:
            x = x.view(*batch, -1, sizes[k]) @ factors[k].mT
        elif batch:
            x = factors[k].unsqueeze(-3) @ x.view(*batch, -1, sizes[k], inner)
        else:  # matmul would fold the batch, by a copy, for a factor that requires grad
            x = x.view(-1, sizes[k], inner)
            x = torch.bmm(factors[k].expand(len(x), -1, -1), x)
        sizes[k] = factors[k].shape[-2]
    return x.view(*lead, -1)


def _transposing(x: Tensor, *factors: Tensor) -> Tensor:
    """One tall product for each factor, and a copy that brings the next one's dimension last."""
    lead, batch = x.shape[:-1], factors[0].shape[:-2]
    for factor in reversed(factors):
        rows, columns = factor.shape[-2:]
        x = (x.reshape(*batch, -1, columns) @ factor.mT).view(*lead, -1, rows).mT
    return x.reshape(*lead, -1)


def _by_its_weight(x: Tensor, *factors: Tensor) -> Tensor:
    return x @ reduce(_broadcast, factors).mT


def _add_built(weight: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    return weight.add_(torch.kron(a.contiguous(), b.contiguous()), alpha=alpha)


def _add_broadcast(weight: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    left = a.view([n for size in a.shape for n in (size, 1)])
    right = b.view([n for size in b.shape for n in (1, size)])
    weight.view(torch.broadcast_shapes(left.shape, right.shape)).addcmul_(left, right, value=alpha)
    return weight


def _broadcast(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., :, None, :, None] * b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)


def compositions(op: str, shapes: Sequence[Sequence[int]]) -> list[Function]:
    """For tensors of those shapes. There are none for an operator that PyTorch has."""
    if op == "kron_linear":
        batch = math.prod(shapes[1][:-2])
        is_small = batch * math.prod(x[-2] * x[-1] for x in shapes[1:]) <= LARGEST_WEIGHT
        chains: list[Function] = [partial(_matmuls, reversed), partial(_matmuls, iter)]
        return [*chains, _transposing, *[_by_its_weight] * is_small]
    others: dict[str, list[Function]] = {
        "addkron_": [_add_broadcast, _add_built],
        "bkron": [_broadcast],
    }
    return others.get(op, [])
