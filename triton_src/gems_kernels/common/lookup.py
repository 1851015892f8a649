"""Indices that come from a tensor, and so may be out of range."""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def check(index: tl.tensor, size: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """The index in the type of `size`, and the masks of its valid and out-of-range lanes."""
    valid = index.to(tl.int64).to(tl.uint64) < size.to(tl.uint64)  # negative ones become huge
    return index.to(size.dtype), mask & valid, mask & ~valid


@triton.jit
def insist(out_of_range: tl.tensor) -> None:
    """Call it last: an assertion ends in a barrier, which would hold up the accesses after it."""
    tl.device_assert(~out_of_range, "gems::gather: index out of bounds")
