"""Split-K for the last tiles of a grid only: those that would leave most multiprocessors idle.

The first `whole_tiles` programs each take a whole tile. The others take `chunk` steps of one of the
`split_tiles` that remain, and leave their sums in scratch for matmul_tail.py.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from aot.parameters import Index, Pointer
from gems_kernels.common import products, results
from gems_kernels.common.products import Corner


class Share(NamedTuple):
    """A program's work."""

    tile: tl.tensor
    first_k: tl.tensor
    last_k: tl.tensor
    slot: tl.tensor  # in the scratch, counted in tiles. It is negative for a whole tile.


@triton.jit
def share(
    whole_tiles: Index, split_tiles: Index, chunk: Index, size_k: Index, BLOCK_K: tl.constexpr
) -> Share:
    tile, first_k, last_k = tl.program_id(0), 0, size_k
    slot = tile - whole_tiles
    if slot >= 0:
        tile, first_k = whole_tiles + slot % split_tiles, slot // split_tiles * chunk * BLOCK_K
        last_k = tl.minimum(first_k + chunk * BLOCK_K, size_k)
    return Share(tile, first_k, last_k, slot)


@triton.jit
def _deposit(first: tl.tensor, sums: tl.tensor, PITCH: tl.constexpr, WIDTH: tl.constexpr) -> None:
    if sums.shape[1] > WIDTH:
        left, right = products.halves(sums)
        _deposit(first, left, PITCH, WIDTH)
        _deposit(first + left.shape[1], right, PITCH, WIDTH)
    else:
        i, j = tl.arange(0, sums.shape[0]), tl.arange(0, sums.shape[1])
        tl.store(first + i[:, None] * PITCH + j[None, :], sums)


@triton.jit
def store(
    result: results.Result,
    scratch: Pointer,
    slot: tl.tensor,
    corner: Corner,
    sums: tl.tensor,
    GRAM: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """WIDTH columns at a time, which bounds the registers."""
    if slot < 0:
        mirrors = corner.m != corner.n if GRAM else None
        results.store_slices(result, corner, sums, mirrors, WIDTH, SPLIT_K=False)
    else:
        _deposit(scratch + slot * sums.numel, sums, sums.shape[1], WIDTH)
