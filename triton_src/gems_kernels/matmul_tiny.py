"""Batched products of matrices too small for a tile, such as 3 by 3."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import INEXACT, DType
from aot.parameters import Batch, Dims, Index, Scalar
from gems_kernels.common import elements, indexing, products, stream


@triton.jit
def matmul_tiny(
    out: Batch,
    a: Batch,
    b: Batch,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    count: Index,
    size_k: Index,
    order: Dims,
    conjugate_a: Index,
    conjugate_b: Index,
    BLOCK: tl.constexpr,
    UNROLL: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b, with a lane for each of the result's `count` elements.

    A program so spans many batches. Neighbouring lanes share their operands through the L1 cache.
    """
    i = indexing.block(tl.program_id(0), BLOCK, count)
    batch, m, n = indexing.locate(i, order)
    inside = i < count
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    wanted = inside & elements.present(bias.data)
    addend = elements.load(bias.data, products.offsets(bias, batch, m, n), wanted, COMPLEX)

    sums = elements.zeros((BLOCK,), out.data, COMPLEX)
    for step in range(tl.cdiv(size_k, UNROLL)):
        for turn in tl.static_range(UNROLL):
            k = step * UNROLL + turn
            used = inside & (k < size_k)
            left = elements.load(a.data, products.offsets(a, batch, m, k), used, COMPLEX)
            right = elements.load(b.data, products.offsets(b, batch, k, n), used, COMPLEX)
            left = elements.conjugate_if(conjugate_a != 0, left)
            right = elements.conjugate_if(conjugate_b != 0, right)
            sums = elements.add(sums, elements.multiply(left, right))

    result = elements.add(elements.scale(sums, alpha), elements.scale(addend, beta))
    elements.store(out.data, products.offsets(out, batch, m, n), result, inside)


def _variant(dtype: DType, index32: bool) -> Variant:
    return Variant(
        dtype.name if index32 else f"{dtype.name}_general",
        dict.fromkeys(("out", "a", "b", "bias"), dtype),
        {"BLOCK": 256, "UNROLL": 4, "COMPLEX": dtype.is_complex},
        warps=8,
        ranks={"order": 3},
        index32=index32,
        registers=64,
    )


KERNELS = [
    Kernel(
        matmul_tiny, [_variant(dtype, index32) for dtype in INEXACT for index32 in (True, False)]
    )
]
