"""What kron_linear's kernels share: tiles of stacked tokens, and the factors that they keep.

A token, seen as a matrix X of a's columns by b's, becomes a X b^T. A tile stacks the matrices of
`group` tokens, so that a small `a` still fills the tensor cores: it is applied to them all as one
block-diagonal matrix, the mixer. In a Batch of tokens, each token is one matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from aot.dtypes import DType
from aot.parameters import Batch, Index, Partials, Pointer
from gems_kernels.common import access, elements, partials


class Stack(NamedTuple):
    """How a tile's rows are shared among tokens."""

    token: tl.tensor  # that each row belongs to, counted from the tile's first
    row: tl.tensor  # of that token's matrix
    height: Index  # of one token's matrix


class Frame(NamedTuple):
    """How a tile lies over a Batch of tokens."""

    stack: Stack
    lanes: tl.tensor  # its columns, from 0
    width: Index  # of one token's matrix


class Group(NamedTuple):
    """The tokens in one tile."""

    first: tl.tensor
    size: tl.tensor


class Matrix(NamedTuple):
    """A row-major or column-major matrix."""

    data: Pointer
    pitch: Index
    by_columns: Index
    rows: Index
    columns: Index


@triton.jit
def _quotient(row: tl.tensor, height: Index) -> tl.tensor:
    """row // height, while row * height < 2**16."""
    return (row * (2**16 // height + 1)) >> 16


@triton.jit
def stack(height: Index, ROWS: tl.constexpr, GROUPS: tl.constexpr) -> Stack:
    """Without GROUPS a tile holds one token. Its spare rows get token 1, which masks them."""
    row = tl.arange(0, ROWS)
    if GROUPS:
        token = _quotient(row, height)
        return Stack(token, row - token * height, height)
    else:
        return Stack((row >= height).to(tl.int32), row, height)


@triton.jit
def stacks(height: Index, group: Index, ROWS: tl.constexpr, COUNT: tl.constexpr) -> Stack:
    """COUNT stacks of `group` tokens, one below another. Spare rows get a token past the last."""
    place = tl.arange(0, COUNT * ROWS)
    token = _quotient(place % ROWS, height)
    owner = tl.where(token < group, place // ROWS * group + token, COUNT * group)
    return Stack(owner, place % ROWS - token * height, height)


@triton.jit
def _diagonal(
    a: Pointer, row_stride: Index, column_stride: Index, rows: Stack, columns: Stack, group: Index
) -> tl.tensor:
    inside = (rows.token[:, None] == columns.token[None, :]) & (rows.token < group)[:, None]
    offsets = rows.row[:, None] * row_stride + columns.row[None, :] * column_stride
    return access.load(a, offsets, inside, RUN=1)


@triton.jit
def mixer(a: Batch, batch: tl.tensor, rows: Stack, columns: Stack, group: Index) -> tl.tensor:
    """`group` copies of that matrix of `a` down the diagonal, read the way it lies in memory."""
    data = a.data + batch * a.batch_stride
    if a.row_stride < a.column_stride:
        tile = _diagonal(data, a.column_stride, a.row_stride, columns, rows, group).T
    else:
        tile = _diagonal(data, a.row_stride, a.column_stride, rows, columns, group)
    return tile


@triton.jit
def transposed(a: Batch) -> Batch:
    return Batch(a.data, a.batch_stride, a.column_stride, a.row_stride)


@triton.jit
def _lines(b: Matrix, line: tl.tensor, lane: tl.tensor, lines: Index, length: Index) -> tl.tensor:
    """A tile of `b` as it lies in memory, which is `lines` contiguous lines of `length`."""
    line, lane = line[:, None], lane[None, :]
    inside = (line < lines) & (lane < length)
    return access.load(b.data, line * b.pitch + lane, inside, RUN=1)


@triton.jit
def _blocks(b: Matrix, wanted: tl.tuple, BY_COLUMNS: tl.constexpr) -> tl.tuple:
    tiles: tl.tuple = ()
    for which in tl.static_range(len(wanted)):
        i, j = wanted[which]
        if BY_COLUMNS:
            tiles += (_lines(b, j, i, b.columns, b.rows).T,)
        else:
            tiles += (_lines(b, i, j, b.rows, b.columns),)
    return tiles


@triton.jit
def blocks(b: Matrix, wanted: tl.tuple) -> tl.tuple:
    """A tile of `b` for each pair of row and column indices in `wanted`."""
    if b.by_columns != 0:
        tiles = _blocks(b, wanted, True)
    else:
        tiles = _blocks(b, wanted, False)
    return tiles


@triton.jit
def _locate(
    tokens: Batch,
    group: Group,
    frame: Frame,
    start: tl.tensor,
    VECTOR: tl.constexpr,
    GAPS: tl.constexpr = False,
) -> tl.tuple:
    """The base, offsets and mask of a group's tile, from column `start` on.

    Tiles differ only in their base, so that they share one set of offsets: a set for each would
    not fit the registers. With scalar accesses even one set would spill, so it is computed anew
    for each tile. To keep that cheap the group's tokens must lie end to end, unless with GAPS.
    """
    rows = frame.stack
    # The shift gives 0, but depends on the loop, so the compiler cannot hoist the offsets.
    pitch = tokens.row_stride + (group.first >> 30) if VECTOR == 1 else tokens.row_stride
    if VECTOR == 1 and not GAPS:
        row = tl.arange(0, rows.token.shape[0])
        lines, wanted = row * pitch, row < group.size * rows.height
    else:
        lines = rows.token * tl.cast(tokens.batch_stride, tl.int32) + rows.row * pitch
        wanted = rows.token < group.size
    offsets = lines[:, None] + (frame.lanes * tokens.column_stride)[None, :]
    base = tokens.data + group.first * tokens.batch_stride + start * tokens.column_stride
    inside = wanted[:, None] & (frame.lanes < frame.width - start)[None, :]
    return base, offsets, inside


@triton.jit
def read(
    tokens: Batch,
    group: Group,
    frame: Frame,
    start: tl.tensor,
    VECTOR: tl.constexpr,
    GAPS: tl.constexpr = False,
) -> tl.tensor:
    base, offsets, inside = _locate(tokens, group, frame, start, VECTOR, GAPS)
    return access.load(base, offsets, inside, 1 if VECTOR == 1 else 0)


@triton.jit
def write(
    tokens: Batch,
    group: Group,
    frame: Frame,
    start: tl.tensor,
    tile: tl.tensor,
    VECTOR: tl.constexpr,
) -> None:
    base, offsets, inside = _locate(tokens, group, frame, start, VECTOR)
    access.store(base, offsets, tile.to(base.dtype.element_ty), inside, 1 if VECTOR == 1 else 0)


@triton.jit
def deposit_diagonal(
    sums: tl.tensor,
    rows: Stack,
    columns: Stack,
    group: Index,
    a_grad: Pointer,
    a_partials: Partials,
    batch: tl.tensor,
    split: tl.tensor,
) -> None:
    """`sums` is the mixer's gradient. Each block on its diagonal is a partial sum of a's."""
    owner = rows.token[:, None]
    wanted = (owner == columns.token[None, :]) & (owner < group) & elements.present(a_grad)
    index = (batch * rows.height + rows.row[:, None]) * columns.height + columns.row[None, :]
    partials.deposit((sums,), wanted, a_grad, index, a_partials, split * group + owner, index, 1)


class Hints(NamedTuple):
    """A variant's."""

    multiples: dict[str, int]
    equal: dict[str, int]


def vector_hints(
    dtype: DType, vector: int, batches: Sequence[str], counts: Sequence[str], *pointers: str
) -> Hints:
    """For accesses of `vector` elements along the rows of those Batches, and from the pointers."""
    if vector == 1:
        return Hints({}, {})
    strides = [f"{name}.{which}_stride" for name in batches for which in ("batch", "row")]
    starts = [*pointers, *(f"{name}.data" for name in batches)]
    return Hints(
        dict.fromkeys([*strides, *counts], vector) | dict.fromkeys(starts, vector * dtype.size),
        {f"{name}.column_stride": 1 for name in batches},
    )


def resident_hints(dtype: DType, vector: int, *batches: str) -> Hints:
    """The same for the kernels that keep b, which may be row-major or column-major."""
    counts = ("b_batch_stride", "b_pitch", "b_rows", "b_columns")
    return vector_hints(dtype, vector, batches, counts, "b")


def sides(out_rows: int, in_rows: int) -> str:
    """Of the mixer, for a variant's name."""
    return f"{out_rows}" if out_rows == in_rows else f"{out_rows}by{in_rows}"
