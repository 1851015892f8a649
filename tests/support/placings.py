"""Where a tensor lies in memory: at the edges of what variants' guards accept, and just past them.

A placing copies a tensor. It keeps the order of its dimensions in memory, and which are expanded.
"""

import functools
import mmap

import torch

from aot.declaration import NARROW_LIMIT
from support import DEVICE, ON_GPU
from support import tensors as t

LINE_BYTES = 128
MAP_NORESERVE = 0x4000


def unbacked(count, dtype):
    """CPU memory of which only the pages that are touched exist."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    return torch.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype=dtype)


def placing(function):
    """`function` places the stored elements, given their dimensions from the outermost."""

    @functools.wraps(function)
    def place(x):
        stored = x[tuple(slice(None if step else 1) for step in x.stride())]
        order = sorted(range(x.dim()), key=lambda d: (x.stride(d) > 0, -x.stride(d)))
        return function(stored, order).expand(x.shape)

    return place


def off_a_line(x, order, start_bytes, pad_bytes):
    start, pad = (-(-count // x.itemsize) for count in (LINE_BYTES + start_bytes, pad_bytes))
    return t.embedded(x, order, pad=pad, start=start)


@placing
def dense(x, order):
    """Between guard bands, and no better aligned than a vector must be."""
    return off_a_line(x, order, 16, 0)


@placing
def pitched(x, order):
    """With a guard band of one vector after each row, and each larger slice."""
    return off_a_line(x, order, 16, 16)


@placing
def half_pitched(x, order):
    return off_a_line(x, order, 16, 8)


@placing
def half_aligned(x, order):
    return off_a_line(x, order, 8, 0)


@placing
def unaligned(x, order):
    return off_a_line(x, order, 1, 1)


@placing
def bare(x, order):
    """An allocation of exactly its size, so that a sanitizer sees any access outside it."""
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x).to(DEVICE)


def stretched(x, order, span):
    """With its outermost slices as far apart as fits the span. A vector is left as it is."""
    outermost, *inner = [d for d in order if x.shape[d] > 1] or [0]
    if not inner or span * x.itemsize > 2**33 + 2**20:
        return off_a_line(x, order, 16, 0)
    strides = list(torch.empty_permuted(x.shape, order, device="meta").stride())
    strides[outermost] = (span - strides[outermost]) // (x.shape[outermost] - 1) // 16 * 16
    memory = x.new_empty(span) if ON_GPU else unbacked(span, x.dtype)
    return memory.as_strided(x.shape, strides).copy_(x)


@placing
def far(x, order):
    """As spread out as 32-bit indices allow."""
    return stretched(x, order, NARROW_LIMIT - 1)


@placing
def too_far(x, order):
    """Its last offsets do not fit an int32."""
    return stretched(x, order, 2**31 + 2**18)
