"""Each operator's calls, described once for everything that checks it.

A description holds no tensors. Whoever uses it makes them: with exact values to check a variant,
with random values and strides for the property tests, or in untouched memory to rehearse a plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from gems._calls import values
from gems._rules import Shape

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

SCALARS = {"beta": 2, "alpha": -3}  # for operators that take them
MOST_SPLITS = 64  # as `programs_per_sm`, it splits a loop as far as that goes


class Operand(NamedTuple):
    shape: Shape
    dtype: torch.dtype = torch.float32
    by_columns: bool = False  # its last two dimensions are the other way round in memory
    stored: Shape | None = None  # the shape that it is expanded from
    limit: int | None = None  # for an index: the bound on its values
    only_shape: bool = False  # its values are not read
    exact: Callable[..., Tensor] = values.whole  # makes values that no order of summation rounds
    scale: float = 1  # for random values, so that the result stays in range

    @property
    def is_data(self) -> bool:
        """Whether the result is linear in it."""
        return self.limit is None and not self.only_shape

    @property
    def _stored_shape(self) -> Shape:
        return self.shape if self.stored is None else self.stored

    @property
    def bytes(self) -> int:
        return math.prod(self._stored_shape) * self.dtype.itemsize

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return (tensor.mT.contiguous().mT if self.by_columns else tensor).expand(tuple(self.shape))

    def empty(self, device: str) -> Tensor:
        return self._laid_out(
            torch.empty(tuple(self._stored_shape), dtype=self.dtype, device=device)
        )

    def make(self, device: str) -> Tensor:
        """With its `exact` values."""
        shape = self._stored_shape
        if self.limit is None:
            tensor = self.exact(*shape, dtype=self.dtype, device=device)
        else:
            tensor = values.indices(self.limit, *shape, dtype=self.dtype, device=device)
        return self._laid_out(tensor)


def _as_given(*tensors: Tensor) -> tuple[Any, ...]:
    return tensors


class Call(NamedTuple):
    operator: Calls
    operands: tuple[Operand, ...]  # those that are data come first
    arrange: Callable[..., tuple[Any, ...]] = _as_given  # from their tensors to the arguments
    scalars: Mapping[str, complex] = {}  # keyword arguments
    roundings: int = 1  # to the result's dtype, on the way to each value; 0 where it is exact
    programs_per_sm: int = 0  # to force, beside the variant

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function with the operator's signature, as one of the tensors and perhaps `out`."""
        arrange, scalars = self.arrange, self.scalars
        return lambda *tensors, **out: function(*arrange(*tensors), **scalars, **out)

    @property
    def ours(self) -> Callable[..., Any]:
        return self.bound(self.operator.op)

    @property
    def reference(self) -> Callable[..., Any]:
        return self.bound(self.operator.reference)

    def expected(self, tensors: Iterable[Tensor], dtype: torch.dtype) -> Any:
        """The reference's results in the widest dtypes, rounded once."""
        wide = (
            x.to(torch.promote_types(x.dtype, torch.float64)) if values.is_inexact(x.dtype) else x
            for x in tensors
        )
        return tree_map(lambda x: x.to(dtype), self.reference(*wide))


class Calls:
    """An operator's module subclasses this, which adds the operator to OPERATORS."""

    name: ClassVar[str]  # in torch.ops.gems
    kernels: ClassVar[tuple[str, ...]]  # that it launches
    backward_kernels: ClassVar[tuple[str, ...]] = ()  # that only its gradient does
    copies_gaps: ClassVar[bool] = False  # it makes a dense copy of a large tensor that has gaps

    # The operator in terms of PyTorch's, with the same signature. It changes no argument.
    reference: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        OPERATORS[cls.name] = cls()

    def example(self, grow: int) -> Call:
        """A tiny call, with every size `grow` larger. Its user chooses the data's dtype."""
        raise NotImplementedError

    def draw(self, source: Source) -> Call:
        """A random call. Its user draws again if the tensors are too large."""
        raise NotImplementedError

    def edges(self, variant: Variant, large: bool) -> Iterable[Call]:
        """Calls for a variant that it `serves`, with sizes that end inside the tiles.

        The variant need not take them all. With `large` it adds some that only a GPU can afford.
        """
        return ()

    def serves(self, variant: Variant) -> bool:
        return variant.kernel in self.kernels

    @property
    def op(self) -> Any:
        return getattr(torch.ops.gems, self.name)

    @property
    def in_place(self) -> bool:
        return self.name.endswith("_")

    @property
    def has_out(self) -> bool:
        return "out" in self.op.overloads()

    def call(self, *operands: Operand, **fields: Any) -> Call:
        return Call(self, operands, **fields)


OPERATORS: dict[str, Calls] = {}


def serving(variant: Variant) -> list[Calls]:
    return [operator for operator in OPERATORS.values() if operator.serves(variant)]


def grown(grow: int, *shapes: Shape) -> list[Shape]:
    return [tuple(size + grow for size in shape) for shape in shapes]
