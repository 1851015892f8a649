"""_lokr_linear and its backward operator, which `gems.lokr` calls.

They have no rule for vmap, since C++ composes them of other operators there, and none for DTensors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _rules
from gems._calls import Call, Calls, Operand, grown
from gems._ops import _layers
from gems._ops.kron_linear import KronLinearCalls, product_flops
from gems._rules import Shape

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__: list[str] = []

ops = torch.ops.gems
SCALE = -2


def _adapter_flops(input: Shape, first: Sequence[Shape], second: Sequence[Shape]) -> int:
    """With the second factor whole, whichever way a plan takes."""
    factors = [(parts[0][0], parts[-1][1]) for parts in (first, second)]
    result = (*input[:-1], factors[0][0] * factors[1][0])
    return product_flops(input, factors, out_shape=result)


def _weight_flops(input: Shape, weight: Shape | None) -> int:
    return 2 * math.prod(input) * weight[0] if weight else 0


@_rules.flops(ops._lokr_linear)
def _flops(
    input: Shape, weight: Shape | None, addend: Shape | None, *adapter: Any, **others: Any
) -> int:
    return _weight_flops(input, weight) + _adapter_flops(input, *adapter[:2])


@_rules.flops(ops._lokr_linear_backward)
def _backward_flops(
    grad: Shape, input: Shape, weight: Shape | None, *rest: Any, **others: Any
) -> int:
    first, second, _, wanted = rest
    adapter = _adapter_flops(input, first, second)
    return adapter + (0 in wanted) * (adapter + _weight_flops(input, weight))


def _operands(
    lead: Shape, a: Shape, b: Shape, rank: int, tokens: torch.dtype, parameters: torch.dtype
) -> list[Operand]:
    """The result or its gradient, the input, a, and b: whole for a `rank` of 0."""
    result, input, first, second = _layers.layer(lead, [a, b], tokens)
    shapes = [(b[0], rank), (rank, b[1])] if rank else [b]
    parts = [first, *(second._replace(shape=x) for x in shapes)]
    return [result, input, *(x._replace(dtype=parameters) for x in parts)]


def _dtypes(variant: Variant) -> tuple[torch.dtype, torch.dtype]:
    """The tokens' and the parameters'."""
    return min(variant.dtypes.values(), key=lambda x: x.itemsize), variant.dtypes["right0"]


def _drawn(source: Source, rank: int) -> list[Operand]:
    a, b = ((source.size(most), source.size(most)) for most in (64, 512))
    dtypes = _dtypes(source.variant) if source.variant else (source.dtype,) * 2
    return _operands([source.size(2**12)], a, b, rank, *dtypes)


def _edges(variant: Variant) -> Iterator[list[Operand]]:
    block, block_k = variant.constants["BLOCK"], variant.constants["BLOCK_K"]
    yield _operands([2], (3, 2), (block + 8, block_k + 8), block + 3, *_dtypes(variant))
    yield _operands([2], (block + 1, 2), (8, 8), 0, *_dtypes(variant))


class LokrLinearCalls(Calls):
    name = "_lokr_linear"
    kernels = ("small_products",)
    copies_gaps = True

    @staticmethod
    def reference(
        input: Tensor,
        weight: Tensor | None,
        addend: Tensor | None,
        first: Sequence[Tensor],
        second: Sequence[Tensor],
        scale: float,
    ) -> Tensor:
        a, b = (functools.reduce(torch.mm, parts) for parts in (first, second))
        result = KronLinearCalls.reference(input, [scale * a, b], addend)
        return result if weight is None else result + input @ weight.T

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and variant.dtypes["left0"] == variant.dtypes["right0"]

    def of(self, operands: Sequence[Operand]) -> Call:
        return self.call(
            *operands[1:], arrange=lambda input, a, *b: (input, None, None, [a], list(b), SCALE)
        )

    def example(self, grow: int) -> Call:
        (m, p), (n, q), (tokens, rank) = grown(grow, (2, 3), (4, 2), (5, 2))
        shapes = (tokens, p * q), (m * n, p * q), (m, p), (n, rank), (rank, q)
        return self.call(
            *map(Operand, shapes),
            arrange=lambda input, weight, a, *b: (input, weight, None, [a], list(b), SCALE),
        )

    def draw(self, source: Source) -> Call:
        return self.of(_drawn(source, source.size(32) * source.chance(0.8)))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        return map(self.of, _edges(variant))


class LokrLinearBackwardCalls(Calls):
    name = "_lokr_linear_backward"
    kernels = LokrLinearCalls.kernels
    copies_gaps = True

    @staticmethod
    def reference(
        grad: Tensor,
        input: Tensor,
        weight: Tensor | None,
        first: Sequence[Tensor],
        second: Sequence[Tensor],
        scale: float,
        wanted: Sequence[int],
    ) -> tuple[Tensor, ...]:
        def layer(input: Tensor, *parts: Tensor) -> Tensor:
            a, b = parts[: len(first)], parts[len(first) :]
            return LokrLinearCalls.reference(input, weight, None, a, b, scale)

        with torch.autocast(input.device.type, enabled=False):
            gradients = torch.func.vjp(layer, input, *first, *second)[1](grad)
        return tuple(gradients[i] for i in wanted)

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and variant.dtypes["out0"] == variant.dtypes["right0"]

    def of(self, operands: Sequence[Operand], first_wanted: int = 1) -> Call:
        wanted = [*range(first_wanted, len(operands) - 1)]
        return self.call(
            *operands,
            arrange=lambda grad, input, a, *b: (grad, input, None, [a], list(b), SCALE, wanted),
        )

    def example(self, grow: int) -> Call:
        a, b, (tokens, rank) = grown(grow, (2, 3), (4, 2), (5, 2))
        return self.of(_operands([tokens], a, b, rank, torch.float32, torch.float32), 0)

    def draw(self, source: Source) -> Call:
        return self.of(_drawn(source, 0))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        return map(self.of, _edges(variant))
