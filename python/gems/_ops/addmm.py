"""addmm and addmm_, which run on bmm's kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gems import _rules, _tracing, _vmap
from gems._calls import SCALARS, Call, Operand, grown
from gems._coefficients import Coefficient, numbers
from gems._ops import _product_calls, _products
from gems._ops.baddbmm import BaddbmmCalls, add_to_samples, sums_of_samples
from gems._rules import function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["addmm", "addmm_"]

ops = torch.ops.gems


@function
def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: Coefficient = 1,
    alpha: Coefficient = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)` with one rounding, as `torch.addmm`.

    `input` broadcasts to the product's shape. Its values are not read when `beta` is 0, nor the
    matrices' when `alpha` is. `out_dtype` may be float32 for 16-bit matrices, and then so may
    `input`.
    """
    terms = input, mat1, mat2
    scalars = numbers("addmm", beta, alpha)
    result: Tensor = (
        ops.addmm.default(*terms, **scalars)
        if out_dtype is None and out is None
        else _products.call_overload(ops.addmm, terms, out_dtype, out, **scalars)
    )
    return result


@function
def addmm_(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Coefficient = 1, alpha: Coefficient = 1
) -> Tensor:
    """`addmm` into `input`, which must have the product's shape, as `Tensor.addmm_`."""
    scalars = numbers("addmm_", beta, alpha)
    result: Tensor = ops.addmm_.default(input, mat1, mat2, **scalars)
    return result


_tracing.register(ops.addmm, ops.addmm_)


@_vmap.rule(ops.addmm.default)
@_vmap.rule(ops.addmm.dtype)
def _of_samples(
    count: int, bias: Samples, a: Samples, b: Samples, *dtype: torch.dtype, **scalars: complex
) -> tuple[Tensor, int]:
    batches = a.with_rank(3), b.with_rank(3)
    return _products.unbatched(*sums_of_samples(count, bias, *batches, *dtype, **scalars))


@_vmap.rule(ops.addmm_.default)
def _of_samples_in_place(count: int, *terms: Samples, **scalars: complex) -> None:
    add_to_samples(count, *(x.with_rank(3) for x in terms), **scalars)


_rules.sharding(ops.addmm, ops.addmm_)(_products.sum_ways)
_rules.flops(ops.addmm, ops.addmm_)(_products.product_flops)


class AddmmCalls(BaddbmmCalls):
    name = "addmm"

    def serves(self, variant: Variant) -> bool:
        return False  # baddbmm's calls include all that it asks of the kernels

    def example(self, grow: int) -> Call:
        bias = (3, 5) if self.in_place else (5,)
        return self.call(*map(Operand, grown(grow, bias, (3, 4), (4, 5))), scalars=SCALARS)

    def draw(self, source: Source) -> Call:
        return _product_calls.draw_sum(self, source, batched=False)


class AddmmInPlaceCalls(AddmmCalls):
    name = "addmm_"
