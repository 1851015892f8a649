"""BF16x6: fp32 products as six bf16 ones on the tensor cores, as exact as fused multiply-adds.

An fp32 value is exactly the sum of three bf16 ones. Of the nine products of two such sums, the
three smallest are below fp32's rounding. The operands are scaled up first, so that the last bit of
a denormal is still a normal bf16: no digit is lost at the bottom of the range. At the top, sums
past about 1e24 overflow instead. Such a tile, or one with an infinity or NaN among its operands,
is computed again without the tensor cores.
"""

from __future__ import annotations

import triton
import triton.language as tl

from gems_kernels.common import products

SCALE = tl.constexpr(2.0**24)
UNSCALE = tl.constexpr(2.0**-48)  # of a product


@triton.jit
def _leading(x: tl.tensor, ROUND: tl.constexpr) -> tl.tensor:
    """The bits of x that a bf16 has. A cast there and back compiles to a slow instruction."""
    bits = x.to(tl.int32, bitcast=True)
    if ROUND:
        bits += 1 << 15
    return (bits & -(1 << 16)).to(tl.float32, bitcast=True)


@triton.jit
def pieces(x: tl.tensor) -> tl.tuple:
    """x as three bf16 terms. Rounding the first keeps the dropped products' error unbiased."""
    x *= SCALE
    high = _leading(x, True)
    middle = _leading(x - high, False)
    return high.to(tl.bfloat16), middle.to(tl.bfloat16), (x - high - middle).to(tl.bfloat16)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """The product of two tiles' `pieces`, scaled.

    Tensor cores truncate their sums, and over a long loop that error would grow linearly. So they
    start from zero here and take the small terms first, and the caller adds up the steps.
    """
    a0, a1, a2 = a
    b0, b1, b2 = b
    step = tl.dot(a1, b1)
    step = tl.dot(a2, b0, step)
    step = tl.dot(a0, b2, step)
    step = tl.dot(a1, b0, step)
    step = tl.dot(a0, b1, step)
    return tl.dot(a0, b0, step)


@triton.jit
def result(
    sums: tl.tensor, operands: products.Operands, first_k: tl.tensor, last_k: tl.tensor
) -> tl.tensor:
    """The tile whose scaled `sums` these are. If any is not finite, it is computed again."""
    if tl.sum(tl.sum(sums, 1), 0) * 0 == 0:
        sums *= UNSCALE
    else:
        # Zeros in the tensor cores' layout: a change of layout would reserve shared memory.
        sums = products.sum_terms(tl.where(sums == 0, sums, 0), operands, first_k, last_k)
    return sums
