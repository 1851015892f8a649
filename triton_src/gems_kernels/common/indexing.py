"""From a program's flat indices to offsets in strided tensors."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.parameters import Dims


@triton.jit
def block(number: tl.tensor, SIZE: tl.constexpr, like: tl.tensor) -> tl.tensor:
    """The indices in block `number`, as wide as the index `like`."""
    return number.to(like.dtype) * SIZE + tl.arange(0, SIZE)


@triton.jit
def split_program(count: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """Grid axis 0 as two: the indices of a block among `count`, and which round of blocks.

    Axis 0 is the only one that may exceed 65,535.
    """
    blocks = tl.cdiv(count, SIZE).to(tl.int32)
    number, turn = tl.program_id(0) % blocks, tl.program_id(0) // blocks
    return block(number, SIZE, count), turn.to(count.dtype)


@triton.jit
def _divide(index: tl.tensor, size: tl.tensor, reciprocal: tl.tensor) -> tl.tensor:
    """index // size, given ceil(2**63 / size): the GPU has no integer division.

    The estimate is exact while index * size < 2**63, and otherwise at most one too large.
    """
    if index.dtype == tl.int32:
        doubled = (2 * index).to(tl.uint32)
        low = tl.umulhi(doubled, reciprocal.to(tl.uint32)).to(tl.uint64)
        quotient = ((doubled.to(tl.uint64) * (reciprocal >> 32) + low) >> 32).to(tl.int32)
    else:
        quotient = tl.umulhi((2 * index).to(tl.uint64), reciprocal).to(tl.int64)
        quotient -= (quotient * size > index).to(tl.int64)
    return quotient


@triton.jit
def locate(index: tl.tensor, dims: Dims) -> tl.tuple:
    """The offsets of a flat index in each of the three tensors whose strides `dims` holds.

    Entries past the call's rank are zero and add nothing. A variant with room for many branches
    around them; for a few, the branches cost more registers than they save work.
    """
    strides = dims[0][2]
    first, second, third = index * strides[0], index * strides[1], index * strides[2]
    for d in tl.static_range(1, len(dims)):
        size, reciprocal, inner = dims[d - 1]
        outer = dims[d][2]
        if len(dims) <= 4 or d == 1 or dims[d][0] != 0:
            # Each carry into dimension d adds its stride and takes back `size` steps of the one
            # inside it, so no remainder is needed. Terms may wrap; the sum is in range.
            index = _divide(index, size, reciprocal)
            first += index * (outer[0] - size * inner[0])
            second += index * (outer[1] - size * inner[1])
            third += index * (outer[2] - size * inner[2])
    return first, second, third


def vector_hints(
    rows: str, columns: str, rank: int, vector: int, tensors: tuple[int, ...] = (0,)
) -> tuple[dict[str, int], dict[str, int]]:
    """A variant's `multiples` and `equal`, for vectors along two Dims in each of `tensors`."""
    multiples, equal = run_hints(columns, tensors, rank, vector)
    strides = [f"{rows}[{d}].strides[{tensor}]" for d in range(rank) for tensor in tensors]
    return multiples | dict.fromkeys(strides if vector > 1 else [], vector), equal


def run_hints(
    dims: str, tensors: tuple[int, ...], rank: int, vector: int
) -> tuple[dict[str, int], dict[str, int]]:
    """The same for vectors along the innermost of one Dims, in each of `tensors`."""
    if vector == 1:
        return {}, {}
    outer = [f"{dims}[{d}].strides[{tensor}]" for d in range(1, rank) for tensor in tensors]
    units = [f"{dims}[0].strides[{tensor}]" for tensor in tensors]
    return dict.fromkeys([f"{dims}[0].size", *outer], vector), dict.fromkeys(units, 1)
