"""16-byte accesses to runs of 16-bit elements that start anywhere."""

from __future__ import annotations

import triton
import triton.language as tl

LENGTH = tl.constexpr(8)  # elements in a vector


@triton.jit
def misalignment(pointer: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """How many elements it lies past a multiple of UNIT elements."""
    return (pointer.to(tl.int64) // 2).to(tl.int32) & UNIT - 1


@triton.jit
def store(starts: tl.tensor, values: tl.tuple, mask: tl.tensor) -> None:
    """A vector at each of the aligned pointers, with an element from each of the LENGTH values."""
    v0, v1, v2, v3, v4, v5, v6, v7 = values
    even, odd = tl.join(tl.join(v0, v4), tl.join(v2, v6)), tl.join(tl.join(v1, v5), tl.join(v3, v7))
    tile = tl.reshape(tl.join(even, odd), (starts.shape[0], LENGTH))
    pointers = starts[:, None] + tl.arange(0, LENGTH)
    pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, LENGTH]), [2, 16])
    tl.store(pointers, tile.to(starts.dtype.element_ty), mask[:, None])
