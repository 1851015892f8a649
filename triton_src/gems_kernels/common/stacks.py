"""What kron_linear's kernels share: tiles of stacked tokens, and the factors that they keep.

A token, seen as a matrix X of a's columns by b's, becomes a X b^T. A tile stacks the matrices of
`group` tokens, so that a small `a` still fills the tensor cores: it is applied to them all as one
block-diagonal matrix, the mixer. In a Batch of tokens, each token is one matrix.
"""

from __future__ import annotations

import triton
import triton.language as tl

from aot.dtypes import VECTOR_BYTES, DType
from aot.parameters import Batch, Index, Pointer
from gems_kernels.common import access


@triton.jit
def stack(height: Index, ROWS: tl.constexpr, GROUPS: tl.constexpr) -> tl.tuple:
    """For each of a tile's rows: which token it belongs to and which row of that; then `height`.

    Without GROUPS a tile has one token, and the rows past it are all said to be another's.
    """
    row = tl.arange(0, ROWS)
    if GROUPS:
        token = (row * (2**16 // height + 1)) >> 16  # exact while row * height < 2**16
        return token, row - token * height, height
    else:
        return (row >= height).to(tl.int32), row, height


@triton.jit
def _diagonal(a: Pointer, strides: tl.tuple, stacks: tl.tuple, group: Index) -> tl.tensor:
    row_token, i, _ = stacks[0]
    column_token, j, _ = stacks[1]
    inside = (row_token[:, None] == column_token[None, :]) & (row_token < group)[:, None]
    offsets = i[:, None] * strides[0] + j[None, :] * strides[1]
    return access.load(a, offsets, inside, RUN=1)


@triton.jit
def mixer(a: Pointer, strides: tl.tuple, stacks: tl.tuple, group: Index) -> tl.tensor:
    """`group` copies of `a` down the diagonal, read along whichever way it lies in memory."""
    if strides[0] < strides[1]:
        tile = _diagonal(a, (strides[1], strides[0]), (stacks[1], stacks[0]), group).T
    else:
        tile = _diagonal(a, strides, stacks, group)
    return tile


@triton.jit
def _blocks(b: tl.tuple, places: tl.tuple, sizes: tl.tuple, FLIP: tl.constexpr) -> tl.tuple:
    tiles: tl.tuple = ()
    for which in tl.static_range(len(places)):
        line, run = places[which][FLIP][:, None], places[which][1 - FLIP][None, :]
        inside = (line < sizes[FLIP]) & (run < sizes[1 - FLIP])
        tile = access.load(b[0], line * b[1] + run, inside, RUN=1)
        tiles += (tile.T if FLIP else tile,)
    return tiles


@triton.jit
def blocks(b: tl.tuple, by_columns: Index, places: tl.tuple, sizes: tl.tuple) -> tl.tuple:
    """A tile for each (rows, columns) in `places`. `b` is a pointer and its lines' pitch."""
    if by_columns != 0:
        tiles = _blocks(b, places, sizes, 1)
    else:
        tiles = _blocks(b, places, sizes, 0)
    return tiles


@triton.jit
def _locate(
    tokens: Batch,
    span: tl.tuple,
    frame: tl.tuple,
    start: tl.tensor,
    VECTOR: tl.constexpr,
    SHARED: tl.constexpr = False,
) -> tl.tuple:
    """The base, offsets and mask for a `span` of tokens, (first, count), from column `start` on.

    `frame` is a `stack`, a block's lanes and the matrices' width. Blocks differ only in their
    base, so that they share one set of offsets: a set for each would not fit the registers.

    With scalars not even one would, so it is formed anew each time. To keep that cheap, the span's
    tokens must lie end to end, or with SHARED be one matrix.
    """
    rows, lanes, width = frame
    if VECTOR == 1:
        pitch = tokens.row_stride + (span[0] >> 30)  # adds 0, which bars hoisting out of the loop
        row = tl.arange(0, rows[0].shape[0])
        lines, wanted = (rows[1] if SHARED else row) * pitch, row < span[1] * rows[2]
    else:
        lines = rows[0] * tl.cast(tokens.batch_stride, tl.int32) + rows[1] * tokens.row_stride
        wanted = rows[0] < span[1]
    offsets = lines[:, None] + (lanes * tokens.column_stride)[None, :]
    base = tokens.data + span[0] * tokens.batch_stride + start * tokens.column_stride
    inside = wanted[:, None] & (lanes < width - start)[None, :]
    return base, offsets, inside


@triton.jit
def read(
    tokens: Batch,
    span: tl.tuple,
    frame: tl.tuple,
    start: tl.tensor,
    VECTOR: tl.constexpr,
    SHARED: tl.constexpr = False,
) -> tl.tensor:
    base, offsets, inside = _locate(tokens, span, frame, start, VECTOR, SHARED)
    return access.load(base, offsets, inside, 1 if VECTOR == 1 else 0)


@triton.jit
def write(
    tokens: Batch,
    span: tl.tuple,
    frame: tl.tuple,
    start: tl.tensor,
    tile: tl.tensor,
    VECTOR: tl.constexpr,
) -> None:
    base, offsets, inside = _locate(tokens, span, frame, start, VECTOR)
    access.store(base, offsets, tile.to(base.dtype.element_ty), inside, 1 if VECTOR == 1 else 0)


def vector_hints(dtype: DType, batches: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
    """A variant's `multiples` and `equal`, for vectors along the rows of tokens and b's lines."""
    strides = [f"{name}.{which}_stride" for name in batches for which in ("batch", "row")]
    pointers = ["b", *(f"{name}.data" for name in batches)]
    multiples = dict.fromkeys([*strides, "b_pitch", "b_rows", "b_columns"], dtype.vector)
    units = {f"{name}.column_stride": 1 for name in batches}
    return multiples | dict.fromkeys(pointers, VECTOR_BYTES), units
