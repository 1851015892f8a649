"""Sums that are split across programs, and finished in a fixed order by a second kernel.

There are no atomics, so results are the same on every run. csrc/ops/reduction.h is the host side.
"""

from __future__ import annotations

import triton
import triton.language as tl

from aot.declaration import Variant
from aot.dtypes import DType
from aot.parameters import Index, Partials, Pointer
from gems_kernels.common import elements, indexing

# Sixteen warps at this budget fill a multiprocessor, which the plans count on when they split.
REGISTERS = 128


def sum_variant(
    dtype: DType, dtypes: dict[str, DType], ranks: dict[str, int], narrow: bool = False
) -> Variant:
    """For a kernel that calls `finish`, which adds TILE terms a step for WIDE, NARROW or 1 sums."""
    constants = {"TILE": 1024, "WIDE": 128, "NARROW": 16, "COMPLEX": dtype.is_complex}
    name = dtype.name if narrow else f"{dtype.name}_general"
    return Variant(
        name, dtypes, constants, warps=4, ranks=ranks, narrow=narrow, registers=REGISTERS
    )


@triton.jit
def deposit(
    value: tl.tuple,
    mask: tl.tensor,
    result: Pointer,
    result_offsets: tl.tensor,
    partials: Partials,
    part: tl.tensor,
    index: tl.tensor,
    RUN: tl.constexpr = 0,
) -> None:
    """Stores a program's sums: as one part of sums `index`, or as the result if it is the only."""
    if elements.present(partials.data):
        slots = part * partials.part_stride + index * partials.element_stride
        elements.store(partials.data, slots, value, mask, RUN)
    else:
        elements.store(result, result_offsets, value, mask, RUN)


@triton.jit
def _finish_block(
    program: tl.tensor,
    job: tl.tuple,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    COMPLEX: tl.constexpr,
) -> None:
    result, dims, count, partials = job
    index = indexing.block(program, WIDTH, count)
    inside = index < count
    sums = elements.zeros((PARTS, WIDTH), partials.data, COMPLEX)
    for step in range(tl.cdiv(partials.parts, PARTS)):
        part = (step * PARTS + tl.arange(0, PARTS))[:, None]
        offsets = part * partials.part_stride + index[None, :] * partials.element_stride
        mask = (part < partials.parts) & inside[None, :]
        sums = elements.add(sums, elements.load(partials.data, offsets, mask, COMPLEX, RUN=1))
    elements.store(result, indexing.locate(index, dims)[2], elements.total(sums, 0), inside)


@triton.jit
def finish(
    program: tl.tensor,
    job: tl.tuple,
    width: Index,
    TILE: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    COMPLEX: tl.constexpr,
) -> None:
    """Adds up `width` of a job's results, which lie at the third strides of its Dims.

    The tile's shape is chosen at run time so that one launch can finish two unlike jobs.
    """
    if width == WIDE:
        _finish_block(program, job, TILE // WIDE, WIDE, COMPLEX)
    elif width == NARROW:
        _finish_block(program, job, TILE // NARROW, NARROW, COMPLEX)
    else:
        _finish_block(program, job, TILE, 1, COMPLEX)
