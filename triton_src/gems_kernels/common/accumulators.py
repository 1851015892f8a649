"""Moves within a tile of sums that stay in the registers, given the layout that wgmma leaves.

There a warp has 16 rows. Four neighbouring lanes share a row, and take its columns by pairs in
turn. The results are right in any layout.
"""

from __future__ import annotations

import triton
import triton.language as tl

from gems_kernels.common import access, products, vectors

QUAD = tl.constexpr(4 * vectors.LENGTH)  # columns that give each of four lanes a vector


@triton.jit
def next_columns(tile: tl.tensor) -> tl.tensor:
    """Each column but the last takes the values of the next.

    Adding 1 to a pair's number flips its bits up to the lowest zero, and one bit is flipped by
    exchanging the two halves of an axis.
    """
    HEIGHT: tl.constexpr = tile.shape[0]
    PAIRS: tl.constexpr = tile.shape[1] // 2
    even, odd = tl.split(tl.reshape(tile, (HEIGHT, PAIRS, 2)))
    pair = tl.arange(0, PAIRS)[None, :]
    flipped = even.to(tl.int32, bitcast=True)
    moved = flipped
    for bit in tl.static_range(PAIRS.value.bit_length() - 1):
        halves = tl.reshape(flipped, (HEIGHT, PAIRS >> bit + 1, 2, 1 << bit))
        flipped = tl.reshape(halves ^ tl.xor_sum(halves, 2, keep_dims=True), (HEIGHT, PAIRS))
        moved = tl.where(pair & (2 << bit) - 1 == (1 << bit) - 1, flipped, moved)
    return tl.reshape(tl.join(odd, moved.to(tl.float32, bitcast=True)), tile.shape)


@triton.jit
def dealt_columns(WIDTH: tl.constexpr) -> tl.tensor:
    """The order of b's columns in which a thread's sums come out as vectors."""
    j = tl.arange(0, WIDTH)
    return j // QUAD * QUAD + j // 2 % 4 * 8 + j // 8 % 4 * 2 + j % 2


@triton.jit
def store_dealt(
    first: tl.tensor,
    pitch: tl.tensor,
    tile: tl.tensor,
    rows: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
) -> None:
    """Of a tile with `dealt_columns`, so many `rows`, and the vectors from `low` up to `high`.

    Both `first` and `pitch` must be aligned to a vector.
    """
    HEIGHT: tl.constexpr = tile.shape[0]
    if tile.shape[1] > QUAD:
        left, right = products.halves(tile)
        HALF: tl.constexpr = left.shape[1]
        store_dealt(first, pitch, left, rows, low, high)
        store_dealt(first + HALF, pitch, right, rows, low - HALF, high - HALF)
    else:
        # A store gives a warp 8 rows at a time, so each warp's upper 8 come first.
        parts = tl.reshape(tile, (HEIGHT // 16, 2, 8, 4, 4, 2))
        values = tl.reshape(tl.permute(parts, (1, 0, 2, 4, 3, 5)), tile.shape)
        t, j = tl.arange(0, HEIGHT), tl.arange(0, QUAD)
        i = t % (HEIGHT // 2) // 8 * 16 + t // (HEIGHT // 2) * 8 + t % 8
        inside = (i < rows)[:, None] & ((j >= low) & (j < high))[None, :]
        access.store(first, (i * pitch)[:, None] + j[None, :], values, inside, vectors.LENGTH)
