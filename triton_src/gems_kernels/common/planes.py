"""An fp32 matrix as the sum of 16-bit planes, with a power of four to scale each row.

Three bf16 planes hold every bit, and bf16x6.py multiplies them. Two fp16 planes hold 22 bits, and
take three products; the second is stored LOW_SCALE times larger, to keep it in range.

A row's scale follows from its extent: the exponent fields of its largest finite value and of its
smallest that is not zero, as the two low bytes of an int32. Infinities and NaNs stay in the first
plane. They make NaNs of the others, so where the first planes' product is not finite it is the
whole answer.
"""

from __future__ import annotations

import triton
import triton.language as tl

from gems_kernels.common import bf16x6

LOW_SCALE = tl.constexpr(2.0**11)
FP16_LEAST = tl.constexpr(2.0**-24)
BIAS = tl.constexpr(127)  # of an exponent field
FRACTION_BITS = tl.constexpr(23)
NOT_FINITE = tl.constexpr(255)


@triton.jit
def exponents(x: tl.tensor) -> tl.tuple:
    """What each value offers for its row's largest and smallest."""
    field = x.to(tl.int32, bitcast=True) >> FRACTION_BITS & NOT_FINITE
    return tl.where(field == NOT_FINITE, 0, field), tl.where(x == 0, NOT_FINITE, field)


@triton.jit
def extent_of(largest: tl.tensor, smallest: tl.tensor) -> tl.tensor:
    return largest << 8 | smallest


@triton.jit
def ends(extent: tl.tensor) -> tl.tuple:
    return extent >> 8, extent & 255


@triton.jit
def _half_shift(extent: tl.tensor, PLANES: tl.constexpr) -> tl.tensor:
    """Scaled values are under 2^15, which fp16 holds, or 2^48, so that no sum overflows."""
    TOP: tl.constexpr = 15 if PLANES == 2 else 48
    return tl.minimum((TOP - 1 + BIAS - ends(extent)[0]) >> 1, BIAS // 2)


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return (exponent + BIAS << FRACTION_BITS).to(tl.float32, bitcast=True)


@triton.jit
def split(x: tl.tensor, extents: tl.tensor, PLANES: tl.constexpr) -> tl.tuple:
    scaled = x * _power_of_two(2 * _half_shift(extents, PLANES))[:, None]
    if PLANES == 2:
        # A value must not vanish from the first plane, or an infinity would meet a zero.
        least = tl.where(x > 0, FP16_LEAST, -FP16_LEAST)
        high = tl.where((tl.abs(scaled) < FP16_LEAST) & (x != 0), least, scaled).to(tl.float16)
        return high, ((scaled - high.to(tl.float32)) * LOW_SCALE).to(tl.float16)
    else:
        high, middle, low = bf16x6.split(scaled, ROUND=True)
        return tl.where(scaled == scaled, high, scaled.to(tl.bfloat16)), middle, low


@triton.jit
def unscaled(
    sums: tl.tensor, a_extents: tl.tensor, b_extents: tl.tensor, PLANES: tl.constexpr
) -> tl.tensor:
    """By the root of the two scales, twice: their product may be out of range."""
    down = _power_of_two(-_half_shift(a_extents, PLANES))
    roots = down[:, None] * _power_of_two(-_half_shift(b_extents, PLANES))[None, :]
    return sums * roots * roots


@triton.jit
def _risks(extents: tl.tensor) -> tl.tuple:
    """Whether any row is scaled by under 2^24, and whether any scaled value is under 2^-50."""
    shifts = 2 * _half_shift(extents, 3)
    return tl.min(shifts) < 24, tl.min(ends(extents)[1] + shifts) < BIAS - 50


@triton.jit
def may_underflow(a_extents: tl.tensor, b_extents: tl.tensor) -> tl.tensor:
    """Whether three planes could lose digits that fp32 would keep.

    That takes a value over 2^24, and a row whose values are some 2^97 times apart.
    """
    a_is_large, a_is_wide = _risks(a_extents)
    b_is_large, b_is_wide = _risks(b_extents)
    return (a_is_large | b_is_large) & (a_is_wide | b_is_wide)
