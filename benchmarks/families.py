"""Seeded relatives of the benchmark's rows: other sizes, odd ones too, other dtypes and layouts."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from benchmarks.rows import Operand, Row

SPREAD = 2  # a size is drawn from this many times smaller to this many times larger
KEPT_SIZES = 2  # up to this, as for a single token or a qubit, a size is what makes the family
MULTIPLES = {64: 4, 8: 3, 1: 3}  # of all the sizes in a call, and how often each is drawn
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
OTHER_DTYPE, TRANSPOSED = 0.5, 0.25  # chances
MAX_BYTES, MAX_OPERATIONS = 2 * 2**30, 10**12


def _size(source: random.Random, size: int, multiple: int) -> int:
    if size <= KEPT_SIZES:
        return size
    drawn: int = round(size * SPREAD ** source.uniform(-1, 1))
    multiple = min(multiple, 1 << int(math.log2(drawn)))
    return round(drawn / multiple) * multiple


def _transposed(source: random.Random, row: Row) -> list[bool]:
    """For each input. PyTorch's compositions take tokens and weights only by rows."""
    flips = [source.random() < TRANSPOSED for _ in row.inputs]
    if row.op == "kron":  # torch.kron fails on unlike layouts
        return [flips[0] and len(row.inputs[0].shape) == 2] * 2
    flips[0] &= row.op not in ("kron_linear", "addkron_", "baddbmm", "addmm")
    return flips


def relative(row: Row, source: random.Random) -> Row:
    """Sizes that are equal in the row stay equal."""
    multiple = source.choices(list(MULTIPLES), list(MULTIPLES.values()))[0]
    sizes = sorted({size for x in row.inputs for size in x.shape})
    drawn = {size: _size(source, size, multiple) for size in sizes}
    row = row.resized(drawn.__getitem__)
    dtype = source.choice(DTYPES) if source.random() < OTHER_DTYPE else None

    def varied(operand: Operand, flip: bool) -> Operand:
        if not operand.is_inexact:
            return operand
        operand = replace(operand, dtype=dtype or operand.dtype)
        return operand.flipped() if flip and len(operand.shape) > 1 else operand

    return replace(row, inputs=tuple(map(varied, row.inputs, _transposed(source, row))))


def draw(rows: Sequence[Row], seed: int) -> Iterator[Row]:
    """A relative of each row in turn, without end."""
    source = random.Random(seed)
    for number, row in enumerate(itertools.cycle(rows)):
        relatives = (relative(row, source) for _ in itertools.count())
        found = next(x for x in relatives if x.fits(MAX_BYTES, MAX_OPERATIONS))
        yield replace(found, name=f"{row.name}+{number}", listed=False)
