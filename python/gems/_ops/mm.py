"""mm, which runs on bmm's kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import Call, Operand, grown
from gems._ops import _product_calls, _products
from gems._ops.bmm import BmmCalls, products_of_samples
from gems._rules import function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["mm"]

ops = torch.ops.gems


@function
def mm(
    input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The (M, N) product of an (M, K) and a (K, N) matrix, as `torch.mm`.

    With an `out_dtype` of float32, 16-bit operands give their sums unrounded.
    """
    result: Tensor = (
        ops.mm.default(input, mat2)
        if out_dtype is None and out is None
        else _products.call_overload(ops.mm, (input, mat2), out_dtype, out)
    )
    return result


@_vmap.rule(ops.mm.default)
@_vmap.rule(ops.mm.dtype)
def _of_samples(count: int, a: Samples, b: Samples, *dtype: torch.dtype) -> tuple[Tensor, int]:
    return _products.unbatched(*products_of_samples(count, a.with_rank(3), b.with_rank(3), *dtype))


_rules.sharding(ops.mm)(_products.product_ways)
_rules.flops(ops.mm)(_products.product_flops)


class MmCalls(BmmCalls):
    name = "mm"

    def serves(self, variant: Variant) -> bool:
        return False  # bmm's calls include all that it asks of the kernels

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (3, 4), (4, 5))))

    def draw(self, source: Source) -> Call:
        sizes = _product_calls.draw_sizes(source, batched=False)
        return _product_calls.Form.drawn(source).call(self, sizes)
