"""Where a tensor lies in memory: at the edges of what variants' guards accept, and just past them.

A placing copies a tensor. It keeps the order of its dimensions in memory, and which are expanded.
"""

import functools
import mmap

import torch

from aot.declaration import INDEX32_LIMIT
from support import DEVICE, ON_GPU
from support import tensors as t

LINE_BYTES = 128
MAP_NORESERVE = 0x4000
# Spans, in elements. The margin covers the rounding of a stride to whole vectors.
MARGIN = 2**20
UNDER_THE_LIMIT, PAST_THE_LIMIT, PAST_INT32 = (
    INDEX32_LIMIT - 1,
    INDEX32_LIMIT + MARGIN,
    2**31 + MARGIN,
)


def unbacked(count, dtype):
    """CPU memory of which only the pages that are touched exist."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    return torch.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype=dtype)


def stored_part(x):
    """Without its repetitions, and its dimensions from the outermost."""
    stored = x[tuple(slice(None if step else 1) for step in x.stride())]
    return stored, sorted(range(x.dim()), key=lambda d: (x.stride(d) > 0, -x.stride(d)))


def placing(function):
    """`function` takes what `stored_part` gives."""
    return functools.wraps(function)(lambda x: function(*stored_part(x)).expand(x.shape))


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


@functools.cache
def arena():
    """On a GPU every stretched tensor lies here, and so only one may be in use at a time."""
    torch.cuda.empty_cache()
    return torch.empty(PAST_INT32 * t.c128.itemsize, dtype=torch.uint8, device=DEVICE)


def stretched(span, level, filled=True):
    """A placing with the slices of one dimension as far apart as fits the span.

    At level 0 that is the outermost. At level 1 it is the next, such as the rows of a batch of
    matrices, whose 32-bit offsets start again with each matrix. For a tensor with no such
    dimension the placing gives None. A rehearsal needs no values, and may do without.
    """

    def place(x):
        stored, order = stored_part(x)
        dims = [d for d in order if stored.shape[d] > 1]
        if len(dims) < (1, 3)[level]:
            return None
        dim = dims[level]
        order = [dim, *(d for d in order if d != dim)]
        strides = list(torch.empty_permuted(stored.shape, order, device="meta").stride())
        strides[dim] = (span - strides[dim]) // (stored.shape[dim] - 1) // 16 * 16
        memory = arena().view(x.dtype) if ON_GPU else unbacked(span, x.dtype)
        room = memory.as_strided(stored.shape, strides)
        return (room.copy_(stored) if filled else room).expand(x.shape)

    return place
