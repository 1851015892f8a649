"""Loads, arithmetic and stores that serve real and complex tensors alike.

A value is a tuple of tensors: one for a real dtype, the real and imaginary parts for a complex
one. Values are held in the compute type, which is fp32 for fp16 and bf16. A complex pointer has
the type of one part, and its offsets count whole elements. access.py explains RUN.
"""

from __future__ import annotations

import triton
import triton.language as tl

from aot.parameters import Scalar
from gems_kernels.common import access


@triton.jit
def present(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def zeros(shape: tl.constexpr, like: tl.tensor, COMPLEX: tl.constexpr) -> tl.tuple:
    """An accumulator for the elements that the pointer `like` points to."""
    zero = tl.zeros(shape, tl.float64 if like.dtype.element_ty == tl.float64 else tl.float32)
    return (zero, zero) if COMPLEX else (zero,)


@triton.jit
def load(
    base: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    COMPLEX: tl.constexpr,
    RUN: tl.constexpr = 0,
) -> tl.tuple:
    """Zero where masked."""
    part: tl.constexpr = base.dtype.element_ty
    if COMPLEX and part == tl.float32:
        # As one word, a complex64 coalesces and vectorises like a real element.
        bits = access.load(base.to(tl.pointer_type(tl.uint64)), offsets, mask, RUN)
        real = bits.to(tl.uint32).to(tl.float32, bitcast=True)
        return real, (bits >> 32).to(tl.uint32).to(tl.float32, bitcast=True)
    elif COMPLEX:
        real = access.load(base, 2 * offsets, mask, RUN)
        return real, access.load(base + 1, 2 * offsets, mask, RUN)
    elif part == tl.float16 or part == tl.bfloat16:
        return (access.load(base, offsets, mask, RUN).to(tl.float32),)
    else:
        return (access.load(base, offsets, mask, RUN),)


@triton.jit
def load_transposed(
    base: tl.tensor, offsets: tl.tensor, mask: tl.tensor, COMPLEX: tl.constexpr
) -> tl.tuple:
    """The same with the lanes down the tile's columns, and a trip through shared memory."""
    x = load(base, offsets.T, mask.T, COMPLEX, RUN=1)
    return (x[0].T,) if len(x) == 1 else (x[0].T, x[1].T)


@triton.jit
def store(
    base: tl.tensor, offsets: tl.tensor, value: tl.tuple, mask: tl.tensor, RUN: tl.constexpr = 0
) -> None:
    """Rounds to the pointer's type."""
    part: tl.constexpr = base.dtype.element_ty
    if len(value) == 1:
        access.store(base, offsets, value[0].to(part), mask, RUN)
    elif part == tl.float32:
        low = value[0].to(tl.uint32, bitcast=True).to(tl.uint64)
        high = value[1].to(tl.uint32, bitcast=True).to(tl.uint64)
        access.store(base.to(tl.pointer_type(tl.uint64)), offsets, low | (high << 32), mask, RUN)
    elif RUN == 1:  # apart, each part's store would write half of every sector
        access.store_pairs(base, 2 * offsets, value[0], value[1], mask)
    else:
        access.store(base, 2 * offsets, value[0], mask, RUN)
        access.store(base + 1, 2 * offsets, value[1], mask, RUN)


@triton.jit
def accumulate(
    base: tl.tensor, offsets: tl.tensor, value: tl.tuple, mask: tl.tensor, RUN: tl.constexpr = 0
) -> None:
    """Adds atomically, to memory of the compute type."""
    for part in tl.static_range(len(value)):
        access.add(base + part, len(value) * offsets, value[part], mask, RUN)


@triton.jit
def keep(condition: tl.tensor, x: tl.tuple) -> tl.tuple:
    """Zero where the condition fails, even in place of a NaN."""
    real = tl.where(condition, x[0], 0)
    return (real,) if len(x) == 1 else (real, tl.where(condition, x[1], 0))


@triton.jit
def multiply(x: tl.tuple, y: tl.tuple) -> tl.tuple:
    if len(x) == 1:
        return (x[0] * y[0],)
    else:
        return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@triton.jit
def scale(x: tl.tuple, factor: Scalar) -> tl.tuple:
    """A real factor leaves a complex value's parts apart, so that an infinite one makes no NaN.

    For integer tensors the real part holds the bits of an int64, since fp64 would round it.
    """
    if x[0].dtype.is_int():
        real = factor.real.to(tl.int64, bitcast=True).to(x[0].dtype)
    else:
        real = factor.real.to(x[0].dtype)
    if len(x) == 1:
        return (x[0] * real,)
    else:
        imag = factor.imag.to(x[0].dtype)
        turned = multiply(x, (real, imag))
        is_real = imag == 0
        return tl.where(is_real, x[0] * real, turned[0]), tl.where(is_real, x[1] * real, turned[1])


@triton.jit
def add(x: tl.tuple, y: tl.tuple) -> tl.tuple:
    return (x[0] + y[0],) if len(x) == 1 else (x[0] + y[0], x[1] + y[1])


@triton.jit
def conjugate(x: tl.tuple) -> tl.tuple:
    return x if len(x) == 1 else (x[0], -x[1])


@triton.jit
def conjugate_if(condition: tl.tensor, x: tl.tuple) -> tl.tuple:
    return x if len(x) == 1 else (x[0], tl.where(condition, -x[1], x[1]))


@triton.jit
def total(x: tl.tuple, axis: tl.constexpr) -> tl.tuple:
    return (tl.sum(x[0], axis),) if len(x) == 1 else (tl.sum(x[0], axis), tl.sum(x[1], axis))


@triton.jit
def _fold(x: tl.tensor, axis: tl.constexpr, KEPT: tl.constexpr) -> tl.tensor:
    if axis == 0:
        pieces = tl.reshape(x, (x.shape[0] // KEPT, KEPT, x.shape[1]))
    else:
        pieces = tl.reshape(x, (x.shape[0], x.shape[1] // KEPT, KEPT))
    return tl.sum(pieces, axis)


@triton.jit
def fold(x: tl.tuple, axis: tl.constexpr, KEPT: tl.constexpr) -> tl.tuple:
    """Shortens a tile's axis to KEPT by adding the entries that are KEPT apart.

    Where KEPT is what the threads span along that axis, each thread adds only its own values.
    """
    real = _fold(x[0], axis, KEPT)
    return (real,) if len(x) == 1 else (real, _fold(x[1], axis, KEPT))
