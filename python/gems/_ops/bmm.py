"""bmm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import nested_from_padded

from gems import _jagged, _rules, _vmap
from gems._calls import Call, Calls, Operand, grown
from gems._ops import _product_calls, _products
from gems._ops._product_calls import KERNELS, KERNELS_WITH_NO_BIAS, Form
from gems._ops._products import Folding
from gems._rules import function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["bmm"]

ops = torch.ops.gems


@function
def bmm(
    input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The (B, M, N) products of (B, M, K) and (B, K, N) matrices, as `torch.bmm`.

    With an `out_dtype` of float32, 16-bit operands give their sums unrounded.
    """
    result: Tensor = (
        ops.bmm.default(input, mat2)
        if out_dtype is None and out is None
        else _products.call_overload(ops.bmm, (input, mat2), out_dtype, out)
    )
    return result


@_jagged.rule(ops.bmm.default)
@_jagged.rule(ops.bmm.dtype)
def _of_jagged(a: Any, b: Any, *dtype: torch.dtype) -> Any:
    """The matrices are padded with zeros, as `torch.bmm` does."""
    ragged = _jagged.ragged_dim(a), _jagged.ragged_dim(b)
    if ragged != (None, None) and a.dim() == b.dim() == 3 and a.shape[2] == b.shape[1]:
        if ragged == (1, None):
            return nested_from_padded(
                ops.bmm(a.to_padded_tensor(0), b, *dtype),
                a.offsets(),
                min_seqlen=a._maybe_min_seqlen,
                max_seqlen=a._maybe_max_seqlen,
                sum_S=a.values().shape[0],
            )
        if ragged == (None, 2):
            return _of_jagged(b.transpose(1, 2), a.mT, *dtype).transpose(1, 2)
        if ragged == (2, 1):
            a, b = a.transpose(1, 2).to_padded_tensor(0), b.to_padded_tensor(0)
            terms = torch.sym_min(a.shape[1], b.shape[1])  # one may not know its longest
            return ops.bmm(a.narrow(1, 0, terms).mT, b.narrow(1, 0, terms), *dtype)
    shapes = [
        tuple(x.shape) if x.layout == torch.jagged or not x.is_nested else "nested" for x in (a, b)
    ]
    raise NotImplementedError(
        "gems::bmm: expected two 3-D batches that agree in K, where nested ones have the jagged "
        f"layout and only one of M, K and N varies, got shapes {shapes[0]} and {shapes[1]}"
    )


@_vmap.rule(ops.bmm.default)
@_vmap.rule(ops.bmm.dtype)
def products_of_samples(
    count: int, a: Samples, b: Samples, *dtype: torch.dtype
) -> tuple[Tensor, int]:
    folding = Folding(count, a, b)
    return folding.unfolded(ops.bmm(*folding.operands(), *dtype))


_rules.sharding(ops.bmm)(_products.product_ways)
_rules.flops(ops.bmm)(_products.product_flops)


class BmmCalls(Calls):
    name = "bmm"
    kernels = (*KERNELS, *KERNELS_WITH_NO_BIAS)
    reference = staticmethod(_product_calls.reference_product)

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (2, 3, 4), (2, 4, 5))))

    def draw(self, source: Source) -> Call:
        sizes = _product_calls.draw_sizes(source, batched=True)
        return Form.drawn(source).call(self, sizes)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        """Where baddbmm's run the same code, only a GPU takes the time for these."""
        is_alone = variant.kernel in KERNELS_WITH_NO_BIAS
        if large or is_alone:
            for sizes in _product_calls.edge_sizes(variant, large and is_alone):
                yield Form.of(variant).call(self, sizes)
