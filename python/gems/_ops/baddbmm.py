"""baddbmm and baddbmm_, which run on bmm's kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import MOST_SPLITS, SCALARS, Call, Calls, Operand, grown
from gems._ops.bmm import (
    BmmCalls,
    Sizes,
    draw_batches,
    edge_sizes,
    fold,
    fold_axis,
    fold_batches,
    product_flops,
    product_ways,
    size_along,
)
from gems._rules import Spec, Ways, broadcast_placing, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["baddbmm", "baddbmm_"]

ops = torch.ops.gems


@function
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
        ops.baddbmm.default(input, batch1, batch2, beta=beta, alpha=alpha)
        if out is None
        else ops.baddbmm.out(input, batch1, batch2, beta=beta, alpha=alpha, out=out)
    )
    return result


@function
def baddbmm_(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """`baddbmm` into `input`, which must have the product's shape, as `Tensor.baddbmm_`."""
    result: Tensor = ops.baddbmm_.default(input, batch1, batch2, beta=beta, alpha=alpha)
    return result


def _fold_terms(count: int, bias: Samples, a: Samples, b: Samples, axis: int) -> tuple[Tensor, ...]:
    addend = bias.with_rank(3).value
    if bias.mapped or addend.shape[axis + 1] != 1:
        shape = [size_along(axis, a, b) if d == axis + 1 else -1 for d in range(4)]
        addend = fold(Samples(addend.expand(shape), bias.mapped), count, axis)
    else:
        addend = addend[0]
    return addend, *fold_batches(count, a, b, axis)


@_vmap.rule(ops.baddbmm.default)
def _of_samples(
    count: int, bias: Samples, a: Samples, b: Samples, **scalars: complex
) -> tuple[Tensor, int]:
    axis = fold_axis(a, b)
    sums = ops.baddbmm(*_fold_terms(count, bias, a, b, axis), **scalars)
    return sums.unflatten(axis, (count, size_along(axis, a, b))), axis


@_vmap.rule(ops.baddbmm_.default)
def _of_samples_in_place(
    count: int, target: Samples, a: Samples, b: Samples, **scalars: complex
) -> None:
    axis = fold_axis(a, b)
    addend, *batches = _fold_terms(count, target, a, b, axis)  # a view of the target, or a copy
    sums = ops.baddbmm_(addend.clone(), *batches, **scalars)
    target.value.copy_(sums.unflatten(axis, (count, size_along(axis, a, b))).movedim(axis, 0))


@_rules.sharding(ops.baddbmm, ops.baddbmm_)
def _ways(bias: Spec, a: Spec, b: Spec, **scalars: complex) -> Ways:
    for result, *batches in product_ways(a, b):
        yield result, broadcast_placing(bias, 3, result), *batches


_rules.flops(ops.baddbmm, ops.baddbmm_)(product_flops)


class BaddbmmCalls(Calls):
    name = "baddbmm"
    kernels = BmmCalls.kernels

    @staticmethod
    def reference(
        bias: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1
    ) -> Tensor:
        if a.itemsize <= 4:
            return torch.baddbmm(bias, a, b, beta=beta, alpha=alpha)
        product = alpha * BmmCalls.reference(a, b)
        return product + beta * bias if beta else product

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and not self.in_place

    def example(self, grow: int) -> Call:
        bias = (2, 3, 5) if self.in_place else (3, 5)
        return self.call(*map(Operand, grown(grow, bias, (2, 3, 4), (2, 4, 5))), scalars=SCALARS)

    def draw(self, source: Source) -> Call:
        a, b = draw_batches(source)
        shape = (*a.shape[:2], b.shape[2])
        bias = Operand(shape if self.in_place else source.broadcast(shape), source.dtype)
        return self.call(bias, a, b, scalars=source.coefficients(source.dtype))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        def call(sizes: Sizes, whole_bias: bool) -> Call:
            bias = Operand((sizes.batches, sizes.m if whole_bias else 1, sizes.n), variant.dtype)
            return self.call(bias, *sizes.operands_for(variant), scalars=SCALARS)

        # A bias of one row and a whole one take turns, from the kind that the variant is for.
        for sizes in edge_sizes(variant, large):
            whole_bias = ("bias_tiles" in variant.dtypes) != (sizes.m % 2 == 1)
            yield call(sizes, whole_bias)
            if large and sizes.batches == 2:
                yield call(sizes, not whole_bias)
        if variant.constants.get("SPLIT_K"):
            yield call(Sizes(2, 16, 1000, 24), True)._replace(programs_per_sm=MOST_SPLITS)
        if variant.kernel == "matmul_dots":
            sizes = Sizes(2, 1, 3 * variant.constants["BLOCK_K"], 3)
            yield call(sizes, True)._replace(programs_per_sm=MOST_SPLITS)


class BaddbmmInPlaceCalls(BaddbmmCalls):
    name = "baddbmm_"
