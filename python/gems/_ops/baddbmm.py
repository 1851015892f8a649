"""baddbmm and baddbmm_, which run on bmm's kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gems import _rules, _tracing, _vmap
from gems._calls import MOST_SPLITS, SCALARS, Call, Calls, Operand, grown
from gems._coefficients import Coefficient, numbers
from gems._ops import _product_calls, _products
from gems._ops._product_calls import Form, Sizes
from gems._ops._products import Folding
from gems._rules import function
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
    out_dtype: torch.dtype | None = None,
    *,
    beta: Coefficient = 1,
    alpha: Coefficient = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)` with one rounding, as `torch.baddbmm`.

    `input` broadcasts to the product's shape. Its values are not read when `beta` is 0, nor the
    batches' when `alpha` is. `out_dtype` may be float32 for 16-bit batches, and then so may
    `input`.
    """
    terms = input, batch1, batch2
    scalars = numbers("baddbmm", beta, alpha)
    result: Tensor = (
        ops.baddbmm.default(*terms, **scalars)
        if out_dtype is None and out is None
        else _products.call_overload(ops.baddbmm, terms, out_dtype, out, **scalars)
    )
    return result


@function
def baddbmm_(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Coefficient = 1, alpha: Coefficient = 1
) -> Tensor:
    """`baddbmm` into `input`, which must have the product's shape, as `Tensor.baddbmm_`."""
    scalars = numbers("baddbmm_", beta, alpha)
    result: Tensor = ops.baddbmm_.default(input, batch1, batch2, **scalars)
    return result


_tracing.register(ops.baddbmm, ops.baddbmm_)


@_vmap.rule(ops.baddbmm.default)
@_vmap.rule(ops.baddbmm.dtype)
def sums_of_samples(
    count: int, bias: Samples, a: Samples, b: Samples, *dtype: torch.dtype, **scalars: complex
) -> tuple[Tensor, int]:
    folding = Folding(count, a, b)
    sums = ops.baddbmm(folding.addend(bias), *folding.operands(), *dtype, **scalars)
    return folding.unfolded(sums)


@_vmap.rule(ops.baddbmm_.default)
def add_to_samples(count: int, target: Samples, a: Samples, b: Samples, **scalars: complex) -> None:
    folding = Folding(count, a, b)
    addend = folding.addend(target)  # a view of the target, or a copy
    sums, axis = folding.unfolded(ops.baddbmm_(addend.clone(), *folding.operands(), **scalars))
    target.value.copy_(sums.movedim(axis, 0))


_rules.sharding(ops.baddbmm, ops.baddbmm_)(_products.sum_ways)
_rules.flops(ops.baddbmm, ops.baddbmm_)(_products.product_flops)


class BaddbmmCalls(Calls):
    name = "baddbmm"
    kernels = _product_calls.KERNELS
    reference = staticmethod(_product_calls.reference_sum)

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and not self.in_place

    def example(self, grow: int) -> Call:
        bias = (2, 3, 5) if self.in_place else (3, 5)
        return self.call(*map(Operand, grown(grow, bias, (2, 3, 4), (2, 4, 5))), scalars=SCALARS)

    def draw(self, source: Source) -> Call:
        return _product_calls.draw_sum(self, source, batched=True)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        form = Form.of(variant)

        def call(sizes: Sizes, whole_bias: bool) -> Call:
            bias = sizes.shape(sizes.m if whole_bias else 1, form.columns(sizes))
            return form.call(self, sizes, bias, scalars=SCALARS)

        # A bias of one row and a whole one take turns, from the kind that the variant is for.
        for sizes in _product_calls.edge_sizes(variant, large):
            whole_bias = ("bias_tiles" in variant.dtypes) != (sizes.m % 2 == 1)
            yield call(sizes, whole_bias and variant.kernel != "matmul_odd_out")
            if large and sizes.batches == 2:
                yield call(sizes, not whole_bias)
        if variant.constants.get("SPLIT_K") or "tile_sums" in variant.dtypes:
            yield call(Sizes(2, 16, 1000, 24), True)._replace(programs_per_sm=MOST_SPLITS)
        if variant.kernel == "matmul_dots":
            sizes = Sizes(2, 1, 3 * variant.constants["BLOCK_K"], 3)
            yield call(sizes, True)._replace(programs_per_sm=MOST_SPLITS)


class BaddbmmInPlaceCalls(BaddbmmCalls):
    name = "baddbmm_"
