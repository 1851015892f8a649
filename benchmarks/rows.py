"""A call to be timed: its tensors, the work in it, and PyTorch's ways to do the same."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

import gems
from benchmarks.compositions import Function, compositions
from gems._calls import OPERATORS


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] | None = None
    values: str = ""  # of an index

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """With 1 for each expanded dimension."""
        steps = self.strides or (1,) * len(self.shape)
        return tuple(size if step else 1 for size, step in zip(self.shape, steps, strict=True))

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    @property
    def bytes(self) -> int:
        return math.prod(self.stored_shape) * self.dtype.itemsize

    def _draw(self, device: str, limit: int) -> torch.Tensor:
        shape = self.stored_shape
        if self.is_inexact:
            return torch.randn(shape, dtype=self.dtype, device=device)
        if self.values == "band":
            rows, columns = (torch.arange(size, device=device) for size in shape[-2:])
            return (rows[:, None] - columns + limit // 2).clamp(0, limit - 1).expand(shape)
        drawn = (*shape[:-1], 1) if self.values == "repeated" else shape
        return torch.randint(limit, drawn, device=device).expand(shape)

    def make(self, device: str, limit: int = 1000) -> torch.Tensor:
        """Integers are below `limit`."""
        values = self._draw(device, limit).to(self.dtype)
        if self.strides is None:
            return values.contiguous()
        stored = torch.empty_strided(values.shape, self.strides, dtype=self.dtype, device=device)
        return stored.copy_(values).as_strided(self.shape, self.strides)

    def resized(self, shape: tuple[int, ...]) -> Operand:
        """Dense, with the dimensions in the same order in memory. A vector keeps its stride."""
        if self.strides is None or len(shape) == 1:
            return replace(self, shape=shape)
        strides, span = [0] * len(shape), 1
        for stride, dim in sorted((stride, dim) for dim, stride in enumerate(self.strides)):
            if stride:
                strides[dim], span = span, span * shape[dim]
        return replace(self, shape=shape, strides=tuple(strides))

    def flipped(self) -> Operand:
        """Dense, with its last two dimensions the other way round in memory."""
        *outer, rows, columns = self.strides or range(len(self.shape), 0, -1)
        return replace(self, strides=(*outer, columns, rows)).resized(self.shape)

    def __str__(self) -> str:
        strides = f"/{list(self.strides)}" if self.strides else ""
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}{strides}"


@dataclass(frozen=True)
class Row:
    op: str
    name: str
    inputs: tuple[Operand, ...]
    backward: bool = False
    listed: bool = True  # only such rows count towards an operator's mean
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    is_gram: bool = False  # the last input's transpose follows it as an argument
    precision: str = "exact"  # gems' setting for fp32

    def __str__(self) -> str:
        return f"{self.op}/{self.name}"

    @property
    def arguments(self) -> str:
        others = (f"{name}={value}" for name, value in self.kwargs.items())
        return " ".join((*map(str, self.inputs), *others))

    def resized(self, new_size: Callable[[int], int]) -> Row:
        """With each size replaced, but for those that follow from Kronecker factors'."""

        def resize(operand: Operand) -> Operand:
            shape = tuple(map(new_size, operand.shape))
            return operand if shape == operand.shape else operand.resized(shape)

        first, *others = map(resize, self.inputs)
        if self.op == "kron_linear":
            first = first.resized((*first.shape[:-1], math.prod(x.shape[-1] for x in others)))
        elif self.op == "addkron_":
            sizes = zip(*(x.shape for x in others), strict=True)
            first = first.resized(tuple(map(math.prod, sizes)))
        return replace(self, inputs=(first, *others))

    def fits(self, max_bytes: int, max_operations: int) -> bool:
        memory = sum(x.bytes for x in (*self.inputs, self.result))
        return memory <= max_bytes and self.operations(backward=False) <= max_operations

    def _bound(self, function: Function) -> Function:
        """As a function of the tensors alone."""
        if self.op == "gather":
            dim = self.kwargs["dim"]
            return lambda source, index: function(source, dim, index)
        if self.is_gram:
            return lambda *tensors: function(*tensors, tensors[-1].mT, **self.kwargs)
        return partial(function, **self.kwargs) if self.kwargs else function

    @property
    def ours(self) -> Function:
        op = getattr(torch.ops.gems, self.op)
        if self.op == "kron_linear":
            return lambda input, *factors: op(input, factors)
        return self._bound(op)

    @property
    def is_routed(self) -> bool:
        """Whether gems' time is that of PyTorch's function under gems.enable(), as in a model."""
        return self.op in ("mm", "addmm")

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """For gems' calls."""
        with gems.set_fp32_precision(self.precision), gems.enable(None if self.is_routed else ()):
            yield

    @property
    def rivals(self) -> list[Function]:
        """The ways to compose the operator, or else PyTorch's own, or else its reference."""
        own = getattr(torch, self.op, OPERATORS[self.op].reference)
        ways = compositions(self.op, [x.shape for x in self.inputs]) or [own]
        return [*map(self._bound, ways)]

    @property
    def eager(self) -> Function:
        return self.rivals[0]

    def make(self, device: str = "cuda") -> list[torch.Tensor]:
        if self.op == "gather":
            source, index = self.inputs
            return [source.make(device), index.make(device, source.shape[self.kwargs["dim"]])]
        return [operand.make(device) for operand in self.inputs]

    @cached_property
    def result(self) -> Operand:
        result = self.ours(*self.make("meta"))
        return Operand(tuple(result.shape), result.dtype)

    @property
    def read(self) -> list[int]:
        """The inputs that the result depends on: all but a bias at beta=0."""
        return list(range(self.kwargs.get("beta") == 0, len(self.inputs)))

    @property
    def differentiated(self) -> list[int]:
        return [i for i in self.read if self.inputs[i].is_inexact]

    def bytes(self, backward: bool) -> int:
        """The least traffic: each tensor once, but of gather's input no more than it picks."""
        sizes, result = [self.inputs[i].bytes for i in self.read], self.result.bytes
        gradients = sum(self.inputs[i].bytes for i in self.differentiated)
        if self.op == "gather":
            forward, reread = min(sizes[0], result) + sizes[1] + result, sizes[1]
        else:
            forward = sum(sizes) + result
            reread = sum(sizes if self.op == "kron_linear" else sizes[-2:])
        return forward + (result + reread + gradients if backward else 0)

    def operations(self, backward: bool) -> int:
        """Of matrix products, in bf16. One in fp32 counts as the six or three that it takes."""
        if self.op == "kron_linear":
            source, *factors = (x.shape for x in self.inputs)
            count = 2 * _multiplications(source, factors)
        elif self.is_gram:
            count = math.prod(self.result.shape) * self.inputs[-1].shape[-1]
        elif self.op.endswith("mm"):
            count = 2 * math.prod(self.result.shape) * self.inputs[-1].shape[-2]
        else:
            return 0
        if self.result.dtype == torch.float32:
            count *= 3 if self.precision == "fast" else 6
        return count * (3 if backward else 1)


def _multiplications(source: tuple[int, ...], factors: Sequence[tuple[int, ...]]) -> int:
    """To apply the factors one at a time, in the best order: those that shrink the tokens first."""
    elements, count = math.prod(source), 0
    for *_, rows, columns in sorted(factors, key=lambda shape: 1 / shape[-1] - 1 / shape[-2]):
        count, elements = count + elements * rows, elements // columns * rows
    return count
