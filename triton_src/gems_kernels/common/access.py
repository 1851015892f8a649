"""Loads, stores and atomic additions of a tile, with the lanes and vectors that suit its addresses.

RUN says what the compiler cannot see through `indexing.locate` or a run-time stride:

0     Nothing. The compiler lays the lanes along the axis that it knows to be contiguous.
1     Neighbours in a row are likely to be neighbours in memory, so the lanes should run along the
      rows. That is a preference and no promise: any offsets are right.
more  The same, with a promise: each row is aligned runs of RUN contiguous elements, masked ones
      included. The variant's hints must guarantee it, as `indexing.vector_hints` does.

Where it knows of no contiguous axis, Triton 3.6 lays the lanes along the first. So with a RUN the
tile is accessed as its transpose, which moves no data. Two things follow:

- Only accesses of one shape share a layout, and a change of layout is a trip through shared memory.
  Give a RUN to all the tiles that meet elementwise, or to none.
- A transposed load is not pipelined into mma.sync. In a loop of matrix products, give no RUN to an
  operand that is loaded by vectors.
"""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def _transposed_pointers(base: tl.tensor, offsets: tl.tensor, RUN: tl.constexpr) -> tl.tensor:
    pointers = base + offsets
    if RUN > 1:
        size: tl.constexpr = base.dtype.element_ty.primitive_bitwidth // 8
        pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, RUN]), [size, size * RUN])
    return pointers.T


@triton.jit
def load(
    base: tl.tensor, offsets: tl.tensor, mask: tl.tensor, RUN: tl.constexpr, other: tl.constexpr = 0
) -> tl.tensor:
    """`other` where masked. With None, anything."""
    if RUN == 0:
        return tl.load(base + offsets, mask, other)
    else:
        return tl.load(_transposed_pointers(base, offsets, RUN), mask.T, other).T


@triton.jit
def store(
    base: tl.tensor, offsets: tl.tensor, value: tl.tensor, mask: tl.tensor, RUN: tl.constexpr
) -> None:
    if RUN == 0:
        tl.store(base + offsets, value, mask)
    else:
        tl.store(_transposed_pointers(base, offsets, RUN), value.T, mask.T)


@triton.jit
def store_pairs(
    base: tl.tensor, offsets: tl.tensor, first: tl.tensor, second: tl.tensor, mask: tl.tensor
) -> None:
    """Two tiles of fp64, interleaved, with a RUN of 1. Each pair must be aligned to 16 bytes."""
    pointers = (base + offsets).T[:, :, None] + tl.arange(0, 2)
    pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, 1, 2]), [8, 8, 16])
    tl.store(pointers, tl.join(first.T, second.T), mask.T[:, :, None])


@triton.jit
def add(
    base: tl.tensor, offsets: tl.tensor, value: tl.tensor, mask: tl.tensor, RUN: tl.constexpr
) -> None:
    if RUN == 0:
        tl.atomic_add(base + offsets, value, mask, sem="relaxed")
    else:
        tl.atomic_add(_transposed_pointers(base, offsets, RUN), value.T, mask.T, sem="relaxed")
