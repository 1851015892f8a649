"""The first launch of a reduction that may be split across programs. See reduce_partials.py."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.parameters import Partials, Pointer
from gems_kernels.common import elements

# A thread's budget, at which a multiprocessor holds sixteen warps. The plans split for that many.
REGISTERS = 128


@triton.jit
def deposit(
    value: tl.tuple,
    mask: tl.tensor,
    result: Pointer,
    result_offsets: tl.tensor,
    partials: Partials,
    split: tl.tensor,
    index: tl.tensor,
    RUN: tl.constexpr = 0,
) -> None:
    """Stores a program's sums: as term `split` of sums `index`, or unsplit as the result itself."""
    if elements.present(partials.data):
        slots = split * partials.split_stride + index * partials.element_stride
        elements.store(partials.data, slots, value, mask, RUN)
    else:
        elements.store(result, result_offsets, value, mask, RUN)
