"""Import this module to have `FlopCounterMode` count gems' operators.

Matrix products count as PyTorch's do. PyTorch leaves the others out; here a multiplication or
an addition counts as one. It is a module of its own because the counter is slow to import.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

__all__: list[str] = []

_ops = torch.ops.gems
_Shape = Sequence[int]


@register_flop_formula([_ops.kron, _ops.outer, _ops.bkron])
def _products(*shapes: _Shape, out_shape: _Shape, **others: Any) -> int:
    return prod(out_shape)


@register_flop_formula([_ops.addkron, _ops.addkron_])
def _sums(*shapes: _Shape, out_shape: _Shape, **others: Any) -> int:
    return 2 * prod(out_shape)


def _steps(input: _Shape, factors: Sequence[_Shape]) -> list[tuple[int, int]]:
    """Each factor's number among the operands, and its count, in the order that takes fewest."""
    order = sorted(
        enumerate(factors, 1), key=lambda x: (1 / max(x[1][1], 1) - 1 / max(x[1][0], 1), -x[0])
    )
    elements, steps = prod(input), []
    for number, (rows, columns) in order:
        steps.append((number, 2 * elements * rows))
        elements = elements // max(columns, 1) * rows
    return steps


@register_flop_formula(_ops.kron_linear)
def _kron_linear(input: _Shape, factors: Sequence[_Shape], *bias: Any, **others: Any) -> int:
    return sum(count for _, count in _steps(input, factors))


@register_flop_formula(_ops._kron_linear_backward)
def _kron_linear_backward(
    grad: _Shape, input: _Shape, factors: Sequence[_Shape], wanted: Sequence[int], **others: Any
) -> int:
    """As for the chain of matrix products, leaving out what is computed again."""
    total, flows = 0, 0 in wanted
    for number, count in _steps(input, factors):
        total += count * (flows + (number in wanted))
        flows |= number in wanted
    return total


@register_flop_formula(_ops._kron_backward)
def _kron_backward(
    grad: _Shape, a: _Shape | None, b: _Shape | None, *sizes: _Shape, **others: Any
) -> int:
    return 2 * prod(grad) * sum(factor is not None for factor in (a, b))


@register_flop_formula(_ops.mv)
def _mv(matrix: _Shape, vector: _Shape, **others: Any) -> int:
    return 2 * prod(matrix)


@register_flop_formula([_ops.bmm, _ops.baddbmm, _ops.baddbmm_])
def _batches(*shapes: _Shape, **others: Any) -> int:
    a, b = shapes[-2:]
    return 2 * prod(a) * b[-1]
