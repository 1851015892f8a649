"""Seeded random calls, for what the benchmark's own rows cannot show: shapes nobody tuned for."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator

import torch

from benchmarks.rows import Operand, Row

MAX_BYTES = 512 * 2**20
MAX_OPERATIONS = 4 * 10**11
DTYPES = {
    torch.bfloat16: 9,
    torch.float16: 3,
    torch.float32: 7,
    torch.float64: 1,
    torch.complex64: 0.5,
}


class _Drawer:
    """Draws one call. Its sizes are all round, all multiples of 8, or anything."""

    def __init__(self, source: random.Random) -> None:
        self._random = source
        self._multiple = source.choices([64, 8, 1], [5, 2, 3])[0]
        self._dtype = source.choices(list(DTYPES), list(DTYPES.values()))[0]

    def _count(self, low: int, high: int) -> int:
        return round(math.exp(self._random.uniform(math.log(low), math.log(high))))

    def _size(self, low: int, high: int) -> int:
        count = self._count(low, high)
        multiple = min(self._multiple, 2 ** int(math.log2(count)))
        return count // multiple * multiple

    def _operand(self, *shape: int, by_columns: float = 0) -> Operand:
        operand = Operand(shape, self._dtype)
        return operand.flipped() if self._random.random() < by_columns else operand

    def kron(self) -> Row:
        rank = self._random.choice([1, 2, 2, 2, 2, 3, 4])
        most = {1: 16384, 2: 2048, 3: 64, 4: 32}[rank]
        shapes = [[self._size(1, most) for _ in range(rank)] for _ in "ab"]
        return Row("kron", "", tuple(self._operand(*shape) for shape in shapes), backward=True)

    def outer(self) -> Row:
        vectors = tuple(self._operand(self._size(2, 2**17)) for _ in "ab")
        return Row("outer", "", vectors, backward=True)

    def mv(self) -> Row:
        rows, columns = self._size(2, 2**18), self._size(2, 2**18)
        return Row("mv", "", (self._operand(rows, columns, by_columns=0.5), self._operand(columns)))

    def bmm(self) -> Row:
        batches = self._count(1, self._random.choice([64, 512, 16384]))
        rows, size_k, columns = (self._size(self._random.choice([2, 32]), 8192) for _ in "mkn")
        rows, columns = self._random.choices(
            [(rows, columns), (1, columns), (rows, 1)], [14, 1, 1]
        )[0]
        a = self._operand(batches, rows, size_k, by_columns=0.3)
        return Row("bmm", "", (a, self._operand(batches, size_k, columns, by_columns=0.5)))

    def baddbmm(self) -> Row:
        a, b = self.bmm().inputs
        (batches, rows, _), columns = a.shape, b.shape[-1]
        shapes = [(batches, rows, columns), (batches, 1, columns), (rows, columns), (columns,)]
        bias = self._operand(*self._random.choice(shapes))
        return Row("baddbmm", "", (bias, a, b), kwargs={"alpha": 0.5})

    def gather(self) -> Row:
        rank = self._random.choice([1, 2, 2, 2, 3, 3])
        shape = [self._size(2, {1: 2**24, 2: 2**16, 3: 2048}[rank]) for _ in range(rank)]
        dim = self._random.randrange(rank)
        picks = [*shape[:dim], self._size(1, 4 * shape[dim]), *shape[dim + 1 :]]
        index = Operand(tuple(picks), torch.int64, values="random")
        if dim < rank - 1 and self._random.random() < 0.6:  # whole rows
            strides = (*(math.prod(picks[d + 1 : -1]) for d in range(rank - 1)), 0)
            index = Operand(index.shape, index.dtype, strides, index.values)
        return Row("gather", "", (self._operand(*shape), index), backward=True, kwargs={"dim": dim})


def draw(op: str, seed: int) -> Iterator[Row]:
    """Calls of one operator, without end."""
    source = random.Random(f"{op} {seed}")
    make: Callable[[_Drawer], Row] = getattr(_Drawer, op)
    while True:
        if (row := make(_Drawer(source))).fits(MAX_BYTES, MAX_OPERATIONS):
            yield row
