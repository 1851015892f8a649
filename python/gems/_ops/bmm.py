"""bmm."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import Call, Calls, Operand, grown
from gems._rules import SUMMANDS, WHOLE, Shape, Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["bmm"]

ops = torch.ops.gems


@function
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The (B, M, N) products of (B, M, K) and (B, K, N) matrices, as `torch.bmm`."""
    result: Tensor = (
        ops.bmm.default(input, mat2) if out is None else ops.bmm.out(input, mat2, out=out)
    )
    return result


def fold_axis(a: Samples, b: Samples) -> int:
    """Which of a product's (batch, row, column) takes the samples, so that nothing is repeated."""
    return 0 if a.mapped and b.mapped else 2 if b.mapped else 1


def fold(x: Samples, count: int, axis: int) -> Tensor:
    return x.expanded(count).movedim(0, axis).flatten(axis, axis + 1)


def fold_batches(count: int, a: Samples, b: Samples, axis: int) -> tuple[Tensor, Tensor]:
    left = a.value[0] if axis == 2 else fold(a, count, axis)
    return left, b.value[0] if axis == 1 else fold(b, count, axis)


def size_along(axis: int, a: Samples, b: Samples) -> int:
    return (b if axis == 2 else a).value.shape[axis + 1]


@_vmap.rule(ops.bmm.default)
def _of_samples(count: int, a: Samples, b: Samples) -> tuple[Tensor, int]:
    axis = fold_axis(a, b)
    products = ops.bmm(*fold_batches(count, a, b, axis))
    return products.unflatten(axis, (count, size_along(axis, a, b))), axis


@_rules.sharding(ops.bmm)
def product_ways(a: Spec, b: Spec) -> Ways:
    yield 0, 0, 0
    yield 1, 1, WHOLE
    yield 2, WHOLE, 2
    yield SUMMANDS, 2, 1


@_rules.flops(ops.bmm)
def product_flops(*shapes: Shape, **others: Any) -> int:
    a, b = shapes[-2:]
    return 2 * math.prod(a) * b[-1]


class Sizes(NamedTuple):
    batches: int
    m: int
    k: int
    n: int

    def operands(
        self, dtype: torch.dtype, a_by_columns: bool = False, b_by_columns: bool = False
    ) -> tuple[Operand, Operand]:
        a = Operand((self.batches, self.m, self.k), dtype, a_by_columns)
        return a, Operand((self.batches, self.k, self.n), dtype, b_by_columns)

    def operands_for(self, variant: Variant) -> tuple[Operand, Operand]:
        if variant.kernel == "matmul_dots":
            return self.operands(variant.dtype, b_by_columns=True)
        flags = (bool(variant.constants.get(name)) for name in ("A_TRANSPOSED", "B_TRANSPOSED"))
        return self.operands(variant.dtype, *flags)


def draw_batches(source: Source) -> tuple[Operand, Operand]:
    sizes = Sizes(source.size(2**12), *(source.size(2**13) for _ in "mkn"))
    flags = (source.flag(name, 0.3) for name in ("A_TRANSPOSED", "B_TRANSPOSED"))
    return sizes.operands(source.dtype, *flags)


def edge_sizes(variant: Variant, large: bool) -> Iterator[Sizes]:
    if variant.kernel == "matmul_tiny":
        yield Sizes(70, 3, 5, 4)
        return
    if variant.kernel == "matmul_dots":
        yield from [Sizes(5, 1, 2 * variant.constants["BLOCK_K"] + 8, 1), Sizes(3, 2, 40, 7)]
        return
    if not variant.index32:
        yield Sizes(2, 67, 35, 65)
        return
    m, n, k = (variant.constants[f"BLOCK_{side}"] for side in "MNK")
    one_step = variant.kernel == "matmul_strips"
    ragged_k = k - 8 if one_step else k + 8
    yield Sizes(2, m + 8, ragged_k, n + 8)
    yield Sizes(2, m + 3, ragged_k - 5, n + 1)
    if variant.constants.get("A_VECTOR") == 2:
        yield Sizes(2, m + 2, ragged_k - 6, n + 2)
    # In these the pipeline wraps around, and a persistent program takes several tiles.
    if large and one_step:
        yield from [Sizes(3, 4 * m + 8, k, 8), Sizes(270, 4 * m + 8, 8, 8)]
    elif large:
        yield from [Sizes(1, m, 6 * k + 8, n), Sizes(1, m - 1, 6 * k + 3, n - 1)]
        yield from [Sizes(600, 8, k + 8, 8)] * (variant.kernel == "matmul_tma")


class BmmCalls(Calls):
    name = "bmm"
    kernels = ("matmul", "matmul_dots", "matmul_tiny", "matmul_tma", "matmul_strips")

    @staticmethod
    def reference(a: Tensor, b: Tensor) -> Tensor:
        """gems gives ATen the larger fp64 and complex products, so those are summed by terms."""
        if a.itemsize <= 4:
            return torch.bmm(a, b)
        step = max(2**24 // max(a.shape[:2].numel() * b.shape[2], 1), 1)
        slabs = zip(a.split(step, 2), b.split(step, 1), strict=True)
        total: Tensor = functools.reduce(
            operator.add, ((x[..., None] * y[:, None]).sum(2) for x, y in slabs)
        )
        return total

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (2, 3, 4), (2, 4, 5))))

    def draw(self, source: Source) -> Call:
        return self.call(*draw_batches(source))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        """baddbmm's run the same code, so only a GPU takes the time for these."""
        for sizes in edge_sizes(variant, large=False) if large else ():
            yield self.call(*sizes.operands_for(variant))
