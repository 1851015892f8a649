"""What the matrix products share: their overloads, and their vmap, DTensor and FLOP rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gems._rules import SUMMANDS, WHOLE, Shape, Spec, Ways, broadcast_placing
from gems._vmap import Samples


def call_overload(
    op: Any,
    tensors: Sequence[Tensor],
    dtype: torch.dtype | None,
    out: Tensor | None,
    **scalars: complex,
) -> Any:
    """The one that takes an `out_dtype`, an `out` or both."""
    if dtype is None:
        return op.out(*tensors, **scalars, out=out)
    if out is None:
        return op.dtype(*tensors, dtype, **scalars)
    return op.dtype_out(*tensors, dtype, **scalars, out=out)


class Folding(NamedTuple):
    """How vmap's samples join one side of a product, so that neither operand is repeated."""

    samples: int
    a: Samples
    b: Samples

    @property
    def axis(self) -> int:
        """Of the result's (batch, row, column)."""
        return 0 if self.a.mapped and self.b.mapped else 2 if self.b.mapped else 1

    @property
    def _size(self) -> int:
        return (self.b if self.axis == 2 else self.a).value.shape[self.axis + 1]

    def _fold(self, x: Samples) -> Tensor:
        return x.expanded(self.samples).movedim(0, self.axis).flatten(self.axis, self.axis + 1)

    def operands(self) -> tuple[Tensor, Tensor]:
        left = self.a.value[0] if self.axis == 2 else self._fold(self.a)
        return left, self.b.value[0] if self.axis == 1 else self._fold(self.b)

    def addend(self, bias: Samples) -> Tensor:
        value = bias.with_rank(3).value
        if not bias.mapped and value.shape[self.axis + 1] == 1:
            return value[0]
        shape = [self._size if d == self.axis + 1 else -1 for d in range(4)]
        return self._fold(Samples(value.expand(shape), bias.mapped))

    def unfolded(self, result: Tensor) -> tuple[Tensor, int]:
        return result.unflatten(self.axis, (self.samples, self._size)), self.axis


def unbatched(results: Tensor, axis: int) -> tuple[Tensor, int]:
    """`Folding.unfolded`, without the batch of one that each matrix was given."""
    return (results.squeeze(1), 0) if axis == 0 else (results.squeeze(0), axis - 1)


def product_ways(a: Spec, b: Spec, *dtype: torch.dtype) -> Ways:
    rows, columns = len(a.shape) - 2, len(a.shape) - 1
    yield from [(0, 0, 0)] * rows
    yield rows, rows, WHOLE
    yield columns, WHOLE, columns
    yield SUMMANDS, columns, rows


def sum_ways(bias: Spec, a: Spec, b: Spec, *dtype: torch.dtype, **scalars: complex) -> Ways:
    for result, *operands in product_ways(a, b):
        yield result, broadcast_placing(bias, len(a.shape), result), *operands


def product_flops(*arguments: Shape | torch.dtype, **others: Any) -> int:
    *_, a, b = (x for x in arguments if not isinstance(x, torch.dtype))
    return 2 * math.prod(a) * b[-1]
