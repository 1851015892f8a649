"""The operands of calls that check kron_linear, addkron_linear and their backward operator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from gems._calls import Operand, grown, values
from gems._rules import Shape

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

WIDEST = 4096  # of a drawn second factor that a kernel steps through


class _Room(NamedTuple):
    """The factors that fill one tile."""

    a: tuple[int, int]
    b: tuple[int, int]


def _room(variant: Variant) -> _Room:
    tile = variant.constants
    if variant.kernel == "mixer_backward":
        return _Room((tile["ROWS"],) * 2, (tile["BLOCK"],) * 2)
    if variant.kernel == "kron_linear_vectors":
        return _Room((tile["SIDE"],) * 2, (tile["SIDE"],) * 2)
    if variant.kernel == "kron_linear_wide":
        return _Room((tile["ROWS"],) * 2, (tile["BLOCK_N"], tile["BLOCK_K"]))
    rows = tile["BLOCK_OUT"] * tile.get("OUT_BLOCKS", 1)
    columns = tile["BLOCK_IN"] * tile.get("IN_BLOCKS", 1)
    return _Room((tile["OUT_ROWS"], tile["IN_ROWS"]), (rows, columns))


def layer(
    lead: Shape, factors: Sequence[Shape], dtype: torch.dtype, by_columns: bool = False
) -> list[Operand]:
    """The result or its gradient, the input, and the factors, whose batches broadcast to `lead`.

    Their exact values keep every sum small enough for bf16.
    """
    features = (math.prod(x[side] for x in factors) for side in (-2, -1))
    return [
        *(Operand((*lead, count), dtype, exact=values.sparse) for count in features),
        *(
            Operand(x, dtype, by_columns, exact=values.one_a_row, scale=max(*x[-2:], 1) ** -0.5)
            for x in factors
        ),
    ]


def example(grow: int) -> list[Operand]:
    return layer([7 + grow], grown(grow, (2, 3), (4, 5)), torch.float32)


def _draw_factors(source: Source, count: int) -> list[Shape]:
    if count != 2:
        most = 2 ** (2 + 12 // count)
        return [(source.size(most), source.size(most)) for _ in range(count)]
    variant = source.variant
    a, b = _room(variant) if variant else ((150, 150), (400, 400))
    fills = variant and source.chance(0.4)  # the tile, as the factors that it was built for do
    shift = source.random.randrange(3) * (a[0] == a[1])
    first = [side >> shift if fills else source.size(side) for side in a]
    if variant and variant.kernel in ("kron_linear_wide", "mixer_backward"):
        return [first, [source.size(WIDEST) for _ in b]]
    if variant and variant.constants.get("VECTOR", 1) * variant.dtype.itemsize == 8:
        return [first, [4 * source.random.randint(side // 8, side // 4) for side in b]]
    return [first, b if fills else [source.size(side) for side in b]]


def _of_vectors(variant: Variant, count: int, factors: Sequence[Shape]) -> list[Operand]:
    by_columns = bool(variant.constants["BY_COLUMNS"])
    return layer([count, 1], [(count, *x) for x in factors], variant.dtype, by_columns)


def draw(source: Source) -> list[Operand]:
    if source.variant and source.variant.kernel == "kron_linear_vectors":
        return _of_vectors(source.variant, source.size(2**14), _draw_factors(source, 2))
    rank = source.random.choice([0, 1, 1, 1, 2])
    lead = [source.size(2 ** (14 // rank)) for _ in range(rank)]
    count = 2 if source.variant else source.random.choice([1, 2, 2, 2, 2, 3, 4])
    factors = _draw_factors(source, count)
    if lead and source.chance(0.15):
        lead.insert(0, source.size(16))
        factors = [(*source.broadcast(lead[:-1]), *x) for x in factors]
    return layer(lead, factors, source.dtype)


def edges(variant: Variant, large: bool) -> Iterator[list[Operand]]:
    """Factors that fill the tile, then ones that end inside it and inside a group of tokens."""
    (a, (rows, columns)), dtype = _room(variant), variant.dtype
    if variant.kernel == "kron_linear_vectors":
        yield _of_vectors(variant, 2, [a, (rows, columns)])
        yield _of_vectors(variant, 3, [(rows - 5, 7), (3, columns - 1)])
        return
    less = variant.constants["VECTOR"] if variant.constants["VECTOR"] > 1 else 5
    yield layer([2], [a, (rows, columns)], dtype)
    down = 1 + variant.constants.get("BLOCKED", True)  # the tiles that b may span
    across = 1 if variant.kernel == "kron_linear" else down
    ragged = (1 if variant.constants.get("INPUT") else down) * rows - less, across * columns - less
    is_wide = variant.kernel == "kron_linear_wide"
    small = (8, 8) if is_wide and variant.constants["TMA"] else (5, 7) if a[0] < 32 else (11, 19)
    yield layer([7], [small, ragged], dtype, by_columns=not is_wide)
    side = min(a) // 4
    yield layer([2, 6], [(2, side, side), (2, 8, 24)], dtype, by_columns=is_wide)
    if large:  # so many tokens that the pipeline wraps around
        yield layer([5003], [(2 * side, 2 * side if is_wide else 3), (16, 8)], dtype)
