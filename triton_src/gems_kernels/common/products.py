"""What the matrix products share: the order of tiles, their loads, the bias, a plain loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl

from aot.parameters import Batch, Descriptor, Dims, Index
from gems_kernels.common import access, elements, indexing

ORDER_RANK = 4  # the entries of a Dims that `corner` reads
# Whether a and b are column-major, by their names in BLAS.
LAYOUTS = {"nn": (False, False), "nt": (False, True), "tn": (True, False), "tt": (True, True)}


@dataclass(frozen=True)
class Blocks:
    """A program's tile of the result, and how it steps through K."""

    m: int
    n: int
    k: int
    warps: int
    stages: int
    registers: int | None = None

    @property
    def constants(self) -> dict[str, int]:
        """STAGES is among them so that the plan can read it."""
        return {"BLOCK_M": self.m, "BLOCK_N": self.n, "BLOCK_K": self.k, "STAGES": self.stages}

    @property
    def label(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def boxes(self, layout: str) -> dict[str, tuple[int, ...]]:
        """The operands' tiles for TMA, as they lie in memory."""
        a_transposed, b_transposed = LAYOUTS[layout]
        return {
            "a": (1, self.k, self.m) if a_transposed else (1, self.m, self.k),
            "b": (1, self.n, self.k) if b_transposed else (1, self.k, self.n),
        }


class Corner(NamedTuple):
    """Where a tile of the result starts."""

    batch: tl.tensor
    m: tl.tensor
    n: tl.tensor


class Operands(NamedTuple):
    """What a tile of the result is made from: rows `i` of a and columns `j` of b, in one batch."""

    a: Batch
    b: Batch
    batch: tl.tensor
    i: tl.tensor
    j: tl.tensor
    rows: Index
    columns: Index


@triton.jit
def corner(tile: tl.tensor, order: Dims, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Corner:
    """The plan chooses the order of the tiles, for the L2 cache."""
    batch, m, n = indexing.locate(tile, order)
    return Corner(batch, m * BLOCK_M, n * BLOCK_N)


@triton.jit
def matrix(batch: Batch, number: tl.tensor) -> tl.tensor:
    return batch.data + number * batch.batch_stride


@triton.jit
def offsets(source: Batch, batch: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return batch * source.batch_stride + (row * source.row_stride + column * source.column_stride)


@triton.jit
def load(
    source: Batch,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    RUN: tl.constexpr = 0,
) -> tl.tensor:
    """Zero past `rows` and `columns`."""
    offsets = row[:, None] * source.row_stride + column[None, :] * source.column_stride
    # Compared before they gain an axis, so that a and b share the mask along K.
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    return access.load(matrix(source, batch), offsets, inside, RUN)


@triton.jit
def load_step(
    operands: Operands,
    k: tl.tensor,
    last_k: tl.tensor,
    A_RUN: tl.constexpr = 0,
    B_RUN: tl.constexpr = 0,
) -> tl.tuple:
    """The tiles of a and b at `k`, which are zero from `last_k` on."""
    a, b, batch, i, j, rows, columns = operands
    left = load(a, batch, i, k, rows, last_k, A_RUN)
    return left, load(b, batch, k, j, last_k, columns, B_RUN)


@triton.jit
def load_by_tma(
    source: Descriptor,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    TRANSPOSED: tl.constexpr,
) -> tl.tensor:
    """Zero past the edges. A matrix that every batch shares is described as a batch of one."""
    batch = tl.minimum(batch, source.shape[0] - 1)
    tile = source.load([batch, column, row] if TRANSPOSED else [batch, row, column])
    tile = tl.reshape(tile, (tile.shape[1], tile.shape[2]))
    return tile.T if TRANSPOSED else tile


@triton.jit
def halves(tile: tl.tensor) -> tl.tuple:
    """The left and the right. In an accumulator's layout that moves no data."""
    pairs = tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2))
    return tl.split(tl.permute(pairs, (0, 2, 1)))


@triton.jit
def zeros_like(sums: tl.tensor) -> tl.tensor:
    """In the tensor cores' layout: a change of layout would reserve shared memory."""
    return tl.where(sums == 0, sums, 0)


@triton.jit
def bias_row(bias: Batch, number: tl.tensor, n: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Columns `n` of a bias that is the same in every row. Zero for a null one."""
    wanted = (n < columns) & elements.present(bias.data)
    (row,) = elements.load(matrix(bias, number), n * bias.column_stride, wanted, False)
    return row[None, :]


@triton.jit
def sum_terms(
    sums: tl.tensor, operands: Operands, first_k: tl.tensor, last_k: tl.tensor
) -> tl.tensor:
    """Adds a tile of a b to `sums` by fused multiply-adds, one k at a time."""
    a, b, batch, i, j, rows, columns = operands
    for k in range(first_k, last_k):
        left = tl.load(matrix(a, batch) + (i * a.row_stride + k * a.column_stride), i < rows)
        right = tl.load(matrix(b, batch) + (k * b.row_stride + j * b.column_stride), j < columns)
        sums += left.to(tl.float32)[:, None] * right.to(tl.float32)[None, :]
    return sums
