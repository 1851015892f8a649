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
    """Reads grid axis 0, the only one that may exceed 65,535, as two axes.

    Returns the indices of this program's block among `count`, and its place on the outer axis.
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

    Entries past the call's rank are zero and add nothing. A variant of more than four dimensions
    skips them with a branch. With fewer, the branches cost more registers than they save work.
    """
    first_stride, second_stride, third_stride = dims[0].strides
    first, second, third = index * first_stride, index * second_stride, index * third_stride
    for d in tl.static_range(1, len(dims)):
        inner, outer = dims[d - 1], dims[d]
        if len(dims) <= 4 or d == 1 or outer.size != 0:
            # Each carry into the outer dimension adds its stride and takes back a whole run of the
            # inner one, so no remainder is needed. Terms may wrap; the sum is in range.
            index = _divide(index, inner.size, inner.reciprocal)
            first += index * (outer.strides[0] - inner.size * inner.strides[0])
            second += index * (outer.strides[1] - inner.size * inner.strides[1])
            third += index * (outer.strides[2] - inner.size * inner.strides[2])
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
