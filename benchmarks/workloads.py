"""The benchmark's rows, and tensors for them.

workloads.jsonl has one call a line. `inputs` are the tensor arguments in schema order, of the
row's `dtype` unless they name their own, and contiguous unless they give `strides` in elements.
`backward` rows are also timed with their gradients. Rows of operators that gems lacks are skipped.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import gems  # noqa: F401 (registers the operators)

Function = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] | None = None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def column_major(self) -> bool:
        return self.strides is not None and len(self.shape) == 2 and self.strides[0] == 1

    def make(self, device: str) -> torch.Tensor:
        if self.strides is None:
            return torch.randn(self.shape, dtype=self.dtype, device=device)
        span = 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        values = torch.randn(span, dtype=self.dtype, device=device)
        return values.as_strided(self.shape, self.strides)


@dataclass(frozen=True)
class Row:
    op: str
    name: str
    inputs: tuple[Operand, ...]
    backward: bool = False
    listed: bool = True  # in workloads.jsonl; only those rows count towards an operator's mean

    def __str__(self) -> str:
        return f"{self.op}/{self.name}"

    @property
    def ours(self) -> Function:
        function: Function = getattr(torch.ops.gems, self.op)
        return function

    @property
    def eager(self) -> Function:
        function: Function = getattr(torch, self.op)
        return function

    def make(self, device: str = "cuda") -> list[torch.Tensor]:
        return [operand.make(device) for operand in self.inputs]

    @property
    def result(self) -> Operand:
        result = self.ours(*self.make("meta"))
        return Operand(tuple(result.shape), result.dtype)

    def bytes(self, backward: bool) -> int:
        """The least traffic: each tensor once. A backward pass reads the inputs again."""
        inputs, result = sum(operand.bytes for operand in self.inputs), self.result.bytes
        return 3 * inputs + 2 * result if backward else inputs + result


def _tiny(op: str, *shapes: tuple[int, ...]) -> Row:
    inputs = tuple(Operand(shape, torch.float32) for shape in shapes)
    return Row(op, "host-cost", inputs, backward=True, listed=False)


HOST_COST = [
    _tiny("kron", (4, 4), (4, 4)),
    _tiny("outer", (16,), (16,)),
    _tiny("mv", (16, 16), (16,)),
]


def _listed() -> Iterator[Row]:
    for line in Path(__file__).with_name("workloads.jsonl").read_text().splitlines():
        entry = json.loads(line)
        if hasattr(torch.ops.gems, entry["op"]):
            inputs = tuple(
                Operand(
                    tuple(operand["shape"]),
                    getattr(torch, operand.get("dtype", entry["dtype"])),
                    tuple(operand["strides"]) if "strides" in operand else None,
                )
                for operand in entry["inputs"]
            )
            yield Row(entry["op"], entry["name"], inputs, entry["backward"])


def _matrix(shape: Sequence[int], dtype: torch.dtype, column_major: bool) -> Operand:
    return Operand(tuple(shape), dtype, (1, shape[0]) if column_major else None)


def _odd(row: Row) -> Row:
    """Every even size less one, so that no row of any tensor is aligned."""

    def shrink(operand: Operand) -> Operand:
        shape = tuple(size - 1 if size % 2 == 0 and size > 2 else size for size in operand.shape)
        if operand.column_major:
            return _matrix(shape, operand.dtype, column_major=True)
        return replace(operand, shape=shape)

    return replace(row, name=f"{row.name}+odd", inputs=tuple(map(shrink, row.inputs)), listed=False)


def _flipped(row: Row) -> Row:
    """The same sizes, with mv's matrix stored the other way round."""
    matrix, vector = row.inputs
    inputs = (_matrix(matrix.shape, matrix.dtype, not matrix.column_major), vector)
    return replace(row, name=f"{row.name}+flipped", inputs=inputs, listed=False)


def select(pattern: str = "", derived: bool = False) -> list[Row]:
    """The rows whose `op/name` matches; with `derived`, their odd and flipped forms too."""
    rows = list(_listed())
    if derived:
        rows += [_flipped(row) for row in rows if row.op == "mv"]
        rows += [odd for row in rows if (odd := _odd(row)).inputs != row.inputs]
    chosen = [row for row in (*rows, *HOST_COST) if re.search(pattern, str(row))]
    return sorted(chosen, key=lambda row: row.op)
