"""BF16x6: fp32 products as six bf16 ones on the tensor cores, as exact as fused multiply-adds.

An fp32 value is exactly the sum of three bf16 ones. Of the nine products of two such sums, the
three smallest are below fp32's rounding. The operands are scaled up first, so that a bf16 holds
a denormal's last digit. At the top, one step's sums overflow past about 8e25, and such a tile is
computed again with no scale. An infinity makes NaNs of the smaller products, so the sums that meet
one are settled by a second, lighter pass.
"""

from __future__ import annotations

import math

import triton
import triton.language as tl

from gems_kernels.common import products

# Tensor cores align a denormal bf16 with its leading zeros, and have two bits to spare. At this
# scale only 2**-149 uses up both, so that a product with it may be off in its last bit.
SCALE = tl.constexpr(2.0**21)
UNSCALE = tl.constexpr(2.0**-42)  # of a product
VANISHING = tl.constexpr(2.0**-100)  # the product of two values up to this is zero in fp32
# Of 2**-110. No bf16 holds the last bit of a smaller value.
LEAST_UNSCALED_BITS = tl.constexpr(127 - 110 << 23)


@triton.jit
def _leading(x: tl.tensor, ROUND: tl.constexpr) -> tl.tensor:
    """The bits of x that a bf16 has. A cast there and back compiles to a slow instruction."""
    bits = x.to(tl.int32, bitcast=True)
    if ROUND:
        bits += 1 << 15
    return (bits & -(1 << 16)).to(tl.float32, bitcast=True)


@triton.jit
def split(x: tl.tensor, ROUND: tl.constexpr) -> tl.tuple:
    """x as three bf16 terms.

    Rounding the first keeps the dropped products' error unbiased, but may overflow, and lose a NaN.
    """
    high = _leading(x, ROUND)
    middle = _leading(x - high, False)
    return high.to(tl.bfloat16), middle.to(tl.bfloat16), (x - high - middle).to(tl.bfloat16)


@triton.jit
def pieces(x: tl.tensor) -> tl.tuple:
    return split(x * SCALE, ROUND=True)


@triton.jit
def small_products(a: tl.tuple, b: tl.tuple, sums: tl.tensor = None) -> tl.tensor:
    """Adds all but the leading one of the six, the smallest first."""
    a0, a1, a2 = a
    b0, b1, b2 = b
    sums = tl.dot(a1, b1, sums)
    sums = tl.dot(a2, b0, sums)
    sums = tl.dot(a0, b2, sums)
    sums = tl.dot(a1, b0, sums)
    return tl.dot(a0, b1, sums)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """The product of two tiles, from their `pieces`.

    Tensor cores truncate their sums, and over a long loop that error would grow linearly. So they
    start from zero here, and the caller adds up the steps.
    """
    return tl.dot(a[0], b[0], small_products(a, b)) * UNSCALE


@triton.jit
def needs_a_scale(x: tl.tensor) -> tl.tensor:
    """Whether the tile has a value too small for `unscaled_pieces`."""
    ranks = (x.to(tl.uint32, bitcast=True) << 1) - 1  # in order of magnitude, but with zeros last
    return tl.min(ranks) < (LEAST_UNSCALED_BITS << 1) - 1


@triton.jit
def unscaled_pieces(x: tl.tensor) -> tl.tuple:
    """The sum makes any NaN a quiet one, which shows in its leading bits."""
    return split(x + 0.0, ROUND=False)


@triton.jit
def unscaled_dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """An infinity makes NaNs of the small products. The leading one has IEEE's answer."""
    small = small_products(a, b)
    return tl.dot(a[0], b[0], tl.where(small * 0 == 0, small, 0))


@triton.jit
def _vanishing(x: tl.tensor) -> tl.tensor:
    """A bf16 of x's sign: zero, infinite or NaN just where x is, and else up to VANISHING."""
    small = tl.clamp(x * SCALE, -VANISHING, VANISHING)
    return tl.where(tl.abs(x) < math.inf, small, x).to(tl.bfloat16)


@triton.jit
def _add_what_is_not_finite(
    sums: tl.tensor,
    operands: products.Operands,
    first_k: tl.tensor,
    last_k: tl.tensor,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """Of the tile's terms, only those that have an infinity or NaN."""
    for start in tl.range(first_k, last_k, STEP, num_stages=STAGES):
        left, right = products.load_step(operands, start + tl.arange(0, STEP), last_k)
        sums = tl.dot(_vanishing(left), _vanishing(right), sums)
    return sums


@triton.jit
def _count_finite(sums: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(tl.where(sums * 0 == 0, 1, 0), 1), 0)


@triton.jit
def _unscaled(
    sums: tl.tensor,
    operands: products.Operands,
    first_k: tl.tensor,
    last_k: tl.tensor,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """The tile again, whatever its values. Only with tiny ones too is that a term at a time."""
    sums = products.zeros_like(sums)
    is_tiny = False
    for start in tl.range(first_k, last_k, STEP, num_stages=STAGES):
        left, right = products.load_step(operands, start + tl.arange(0, STEP), last_k)
        is_tiny |= needs_a_scale(left) | needs_a_scale(right)
        sums += unscaled_dot(unscaled_pieces(left), unscaled_pieces(right))
    if is_tiny:
        sums = products.sum_terms(products.zeros_like(sums), operands, first_k, last_k)
    return sums


@triton.jit
def result(
    sums: tl.tensor,
    operands: products.Operands,
    first_k: tl.tensor,
    last_k: tl.tensor,
    BLOCK_K: tl.constexpr,
    BY_VECTORS: tl.constexpr,
) -> tl.tensor:
    """The tile, from the sums of its `dot`s. If any is not finite, the operands are read again.

    Only loads BY_VECTORS are pipelined then: scalars would all fall in one bank of shared memory.
    """
    if tl.sum(tl.sum(sums, 1), 0) * 0 != 0:
        finite = _count_finite(sums)
        sums = tl.where(sums * 0 == 0, sums, 0)
        # A long step is faster, but its registers may cost the caller's own loop.
        LONG: tl.constexpr = min(BLOCK_K, 32)
        STEP: tl.constexpr = LONG if sums.shape[0] >= 64 else 16
        LIGHT: tl.constexpr = LONG if BY_VECTORS else STEP
        sums = _add_what_is_not_finite(sums, operands, first_k, last_k, LIGHT, 1 + BY_VECTORS)
        if _count_finite(sums) != finite:  # the others had overflowed
            STAGES: tl.constexpr = STEP // 16 if BY_VECTORS else 1
            sums = _unscaled(sums, operands, first_k, last_k, STEP, STAGES)
    return sums
