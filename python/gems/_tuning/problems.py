"""A call to be timed, as data: an operator, and the shapes and strides of its tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from gems._variants import fp32_precision

SECTOR_BYTES = 32


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Strided:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Strided:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def span(self) -> int:
        pairs = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in pairs)

    @property
    def bytes(self) -> int:
        return self.span * self.dtype.itemsize

    def over(self, memory: Tensor) -> Tensor:
        return memory.view(self.dtype).as_strided(self.shape, self.strides)

    def empty(self, device: str) -> Tensor:
        return self.over(torch.empty(self.span, dtype=self.dtype, device=device))


@dataclass(frozen=True)
class Problem:
    op: str  # in torch.ops.gems
    args: list[Any]  # with a Strided for each tensor
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    index_limit: int = 0  # the bound on the values of the last tensor, if that is an index
    precision: str = "exact"  # of fp32 products: that, "fast" or "tf32"
    is_gram: bool = False  # the last tensor is the transpose of the one before it

    @classmethod
    def of(cls, op: str, *args: Any, **fields: Any) -> Problem:
        """From tensors, which may be on the meta device."""
        plain = [list(x) if isinstance(x, tuple) else x for x in args]
        return cls(op, tree_map_only(Tensor, Strided.of, plain), **fields)

    @functools.cached_property
    def operands(self) -> list[Strided]:
        return [x for x in tree_leaves(self.args) if isinstance(x, Strided)]

    @functools.cached_property
    def results(self) -> list[Tensor]:
        """On the meta device."""
        return [x for x in tree_leaves(self.ours(*self.empty("meta"))()) if x is not None]

    @property
    def bytes(self) -> int:
        return sum(x.bytes for x in self.operands) + sum(x.nbytes for x in self.results)

    @property
    def moved_bytes(self) -> int:
        """Of gather's source, no more than a sector for each element that it picks."""
        if self.op != "gather":
            return self.bytes
        unread = self.operands[0].bytes - SECTOR_BYTES * self.results[0].numel()
        return self.bytes - max(unread, 0)

    def empty(self, device: str) -> list[Tensor]:
        return [x.empty(device) for x in self.operands]

    def random(self, device: str) -> list[Tensor]:
        def draw(x: Strided) -> Tensor:
            room = torch.empty(x.span, dtype=x.dtype, device=device)
            is_inexact = x.dtype.is_floating_point or x.dtype.is_complex
            return x.over(room.normal_() if is_inexact else room.random_(self.index_limit))

        return [*map(draw, self.operands)]

    def arguments(self, *tensors: Tensor) -> list[Any]:
        remaining = iter([*tensors[:-1], tensors[-2].mT] if self.is_gram else tensors)

        def fill(x: Any) -> Any:
            if isinstance(x, list):
                return [fill(each) for each in x]
            return next(remaining) if isinstance(x, Strided) else x

        return [fill(x) for x in self.args]

    @property
    def is_a_matrix_product(self) -> bool:
        return self.op.endswith("mm")

    @property
    def has_out_dtype(self) -> bool:
        return isinstance(self.args[-1], torch.dtype)

    @property
    def _overload(self) -> str:
        return "dtype" if self.has_out_dtype else "default"

    def ours(self, *tensors: Tensor) -> Callable[[], Any]:
        op = getattr(getattr(torch.ops.gems, self.op), self._overload)
        return functools.partial(op, *self.arguments(*tensors), **self.kwargs)

    def atens(self, *tensors: Tensor) -> Callable[[], Any]:
        op = getattr(getattr(torch.ops.aten, self.op), self._overload)
        return functools.partial(op, *self.arguments(*tensors), **self.kwargs)

    def settings(self) -> contextlib.AbstractContextManager[None]:
        return fp32_precision(self.precision)

    def __str__(self) -> str:
        def describe(x: Strided) -> str:
            return f"{x.shape}" + f"/{x.strides}" * (not x.empty("meta").is_contiguous())

        dtype = _name(self.operands[0].dtype) if self.precision == "exact" else self.precision
        others = [f"dim={x}" for x in self.args if type(x) is int] + ["gram"] * self.is_gram
        return " ".join([self.op, dtype, *map(describe, self.operands), *others])

    def as_json(self) -> list[Any]:
        def encode(x: Strided) -> dict[str, Any]:
            return {_name(x.dtype): [x.shape, x.strides]}

        args = tree_map_only(Strided, encode, tree_map_only(torch.dtype, _name, self.args))
        return [self.op, args, self.kwargs, self.index_limit, self.precision, self.is_gram]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Problem:
        def decode(x: Any) -> Any:
            if isinstance(x, dict):
                ((dtype, (shape, strides)),) = x.items()
                return Strided(tuple(shape), tuple(strides), getattr(torch, dtype))
            if isinstance(x, str):
                return getattr(torch, x)
            return [decode(each) for each in x] if isinstance(x, list) else x

        op, args, *others = fields
        return cls(op, decode(args), *others)

    def gradients(self) -> Iterator[Problem]:
        """The calls of its backward pass, for a dense gradient."""
        grad, tensors = self.results[0], self.empty("meta")
        a, b = tensors[-2:]

        def step(op: str, *args: Any) -> Problem:
            return Problem.of(op, *args, index_limit=self.index_limit, precision=self.precision)

        if self.op in ("kron", "outer", "addkron"):
            a = a[:, None] if self.op == "outer" else a
            yield step("_kron_backward", grad, a, b, a.shape, b.shape)
        elif self.op == "bkron" and a.shape[:-2] == b.shape[:-2]:
            yield step("_bkron_backward", grad, a, b, a.shape, b.shape)
        elif self.op == "gather":
            like = a.new_empty(()).expand(a.shape)
            yield step("gather_backward", grad, like, self.args[1], b, False)
        elif self.op == "kron_linear":
            input, factors = tensors[0], tensors[1 : 1 + len(self.args[1])]
            yield step("_kron_linear_backward", grad, input, factors, [*range(1 + len(factors))])
            if len(factors) == 2 and input.dim() > 1:  # the input's, which a fused one calls
                yield step("kron_linear", grad, [x.mT for x in factors])
        elif self.op == "mv":
            yield from (step("mv", a.T, grad), step("outer", grad, b))
        elif self.is_a_matrix_product:
            # gems forms a column-major operand's gradient as its transpose, and PyTorch may not.
            op = "mm" if a.dim() == 2 else "bmm"
            yield from (step(op, grad, b.mT), step(op, a.mT, grad))
            if a.stride(-2) == 1 < a.stride(-1):
                yield step(op, b, grad.mT)
            if b.stride(-2) == 1 < b.stride(-1):
                yield step(op, grad.mT, a)
