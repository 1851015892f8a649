"""The order of a Gram matrix's square tiles. Only those on and below the diagonal are computed."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.parameters import Dims, Index
from gems_kernels.common import products
from gems_kernels.common.products import Corner

BAND = tl.constexpr(8)  # rows of tiles. Those that run together then share operands in L2.


@triton.jit
def _count(rows: tl.tensor) -> tl.tensor:
    return rows * (rows + 1) // 2


@triton.jit
def _row_of(number: tl.tensor) -> tl.tensor:
    """Counting row by row. The root is approximate, and so may be one row out."""
    row = (tl.sqrt(2.0 * number + 0.25) - 0.5).to(number.dtype)
    row -= (_count(row) > number).to(number.dtype)
    return row + (_count(row + 1) <= number).to(number.dtype)


@triton.jit
def corner(tile: tl.tensor, side: Index, BLOCK: tl.constexpr) -> Corner:
    """For `side` rows of tiles.

    Each band is taken column by column up to its own small triangle, and that row by row.
    """
    batch, number = tile // _count(side), tile % _count(side)
    first = _row_of(number) // BAND * BAND
    height, within = tl.minimum(side - first, BAND), number - _count(first)
    row, column = within % height, within // height
    if column >= first:
        within -= first * height
        row = _row_of(within)
        column = first + within - _count(row)
    return Corner(batch, (first + row) * BLOCK, column * BLOCK)


@triton.jit
def corner_if(
    GRAM: tl.constexpr,
    tile: tl.tensor,
    order: Dims,
    rows: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> Corner:
    """Any other product takes its tiles in the plan's `order`."""
    if GRAM:
        batch, m, n = corner(tile, tl.cdiv(rows, BLOCK_M), BLOCK_M)
    else:
        batch, m, n = products.corner(tile, order, BLOCK_M, BLOCK_N)
    return Corner(batch, m, n)
