"""How a kernel is declared: annotated parameters, and variants with hints about them.

`Kernel.leaves` flattens a variant's parameters into scalars; the Triton signature, the guards and
the launcher all derive from it.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aot.archs import EVERY_GPU
from aot.dtypes import DType
from aot.parameters import DESCRIPTOR, INDEX, POINTER, TUPLES, WORDS, Dim, Field, fields

# The bound on the indices of a 32-bit variant. It leaves room to step a tile past the end.
INDEX32_LIMIT = 2**30

# A constexpr parameter that the compiler fills in: does the target have dependent launch?
DEPENDENT_LAUNCH = "DEPENDENT_LAUNCH"


@dataclass(frozen=True)
class Variant:
    """One compilation of a kernel. Each hint is told to the compiler and checked before a launch.

    Hints name scalars as C++ does: `count`, `dims[1].strides[2]`, `a.row_stride`.
    """

    name: str
    dtypes: Mapping[str, DType]  # of every parameter that points to memory
    constants: Mapping[str, int]  # every constexpr parameter
    warps: int
    ranks: Mapping[str, int] = field(default_factory=dict)  # the most entries of each Dims
    multiples: Mapping[str, int] = field(default_factory=dict)  # of pointers, in bytes
    equal: Mapping[str, int] = field(default_factory=dict)
    index32: bool = False  # 32-bit indexing: each Index and pointer's span is under INDEX32_LIMIT
    # A thread's budget. Without one ptxas saves registers by waiting for each load before it
    # issues the next, which costs a streaming reduction up to a third of its speed.
    registers: int | None = None
    stages: int = 3  # how many steps of a loop of matrix products are in flight
    # False keeps Hopper to mma.sync. wgmma takes TF32 operands only if they are K-major,
    # and Triton transposes the others an element at a time.
    wgmma: bool = True
    # The tile that each Descriptor moves. One that is left out must be null, and is None.
    boxes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    unused: tuple[str, ...] = ()  # parameters that are None too, whatever their arguments
    archs: tuple[int, ...] = EVERY_GPU  # of the PTX: see archs.py


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # a key of WORDS
    position: int  # among all of the Triton function's parameters
    word: int  # where it starts in the C++ struct


@dataclass(frozen=True)
class Leaf:
    """One scalar of a variant's arguments."""

    name: str
    path: tuple[int, ...]  # into the Triton function's nested arguments
    word: int
    type: str  # as Triton spells it
    dtype: DType | None = None  # pointers and descriptors only
    span: tuple[str, int] | None = None  # the name and word of a span that must fit 32 bits

    @property
    def is_descriptor(self) -> bool:
        return self.type.startswith("tensordesc")


@dataclass(frozen=True)
class Kernel:
    function: Any  # decorated with triton.jit
    variants: Sequence[Variant]
    far: tuple[str, ...] = ()  # pointers that every variant offsets in 64 bits: any span will do
    asserts: bool = False  # keep tl.device_assert, which Triton otherwise drops

    def __post_init__(self) -> None:
        if len({variant.name for variant in self.variants}) < len(self.variants):
            raise ValueError(f"{self.name}: two variants share a name")
        for variant in self.variants:
            scalars = {leaf.name for leaf in self.leaves(variant)}
            if unknown := {*variant.multiples, *variant.equal} - scalars:
                raise ValueError(f"{self.symbol(variant)}: hints on unknown {sorted(unknown)}")
            if set(variant.constants) != set(self.constants):
                raise ValueError(f"{self.symbol(variant)}: must set exactly {self.constants}")

    @property
    def name(self) -> str:
        return str(self.function.fn.__name__)

    def symbol(self, variant: Variant) -> str:
        return f"gems_{self.name}_{variant.name}"

    @cached_property
    def annotations(self) -> dict[str, str]:
        signature = inspect.signature(self.function.fn)
        return {name: each.annotation for name, each in signature.parameters.items()}

    @cached_property
    def constants(self) -> list[str]:
        """The constexpr parameters that a variant sets."""
        names = [name for name, kind in self.annotations.items() if kind == "tl.constexpr"]
        return [name for name in names if name != DEPENDENT_LAUNCH]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The run-time parameters."""
        found, word = [], 0
        for position, (name, kind) in enumerate(self.annotations.items()):
            if kind == "tl.constexpr":
                continue
            if kind not in WORDS:
                raise ValueError(f"{self.name}: annotate {name} with one of {list(WORDS)}")
            found.append(Parameter(name, kind, position, word))
            word += WORDS[kind]
        return found

    def absent(self, variant: Variant) -> list[str]:
        """The parameters that the variant does without."""
        return [
            p.name
            for p in self.parameters
            if p.name in variant.unused or (p.kind == "Descriptor" and p.name not in variant.boxes)
        ]

    def leaves(self, variant: Variant) -> Iterator[Leaf]:
        absent = self.absent(variant)
        for parameter in self.parameters:
            if parameter.name not in absent:
                rank = variant.ranks[parameter.name] if parameter.kind == "Dims" else 0
                for each in fields(parameter.kind, rank):
                    yield self._leaf(variant, parameter, each)

    def _leaf(self, variant: Variant, parameter: Parameter, each: Field) -> Leaf:
        name = parameter.name
        place = (name + each.suffix, (parameter.position, *each.path), parameter.word + each.word)
        if each.type == INDEX:
            return Leaf(*place, "i32" if variant.index32 else "i64")
        if each.type == DESCRIPTOR:
            dtype = variant.dtypes[name]
            return Leaf(*place, f"tensordesc<{dtype.triton}{list(variant.boxes[name])}>", dtype)
        if each.type == POINTER:
            dtype, span = variant.dtypes[name], None
            if each.span and variant.index32 and name not in self.far:
                span = (name + each.span[0], parameter.word + each.span[1])
            return Leaf(*place, f"*{dtype.triton}", dtype, span)
        return Leaf(*place, each.type)

    def passed(self, variant: Variant) -> list[Leaf]:
        """The scalars that the cubin takes; the others are compiled in."""
        return [leaf for leaf in self.leaves(variant) if leaf.name not in variant.equal]

    def nest(self, values: Mapping[tuple[int, ...], Any]) -> dict[str, Any]:
        """The Triton function's run-time arguments by name, from a value for each leaf's path."""

        def subtree(prefix: tuple[int, ...]) -> Any:
            if prefix in values:
                return values[prefix]
            depth = len(prefix)
            children = {path[: depth + 1] for path in values if path[:depth] == prefix}
            return tuple(subtree(child) for child in sorted(children))

        def argument(parameter: Parameter) -> Any:
            tree = subtree((parameter.position,))
            if parameter.kind == "Dims":
                return tuple(Dim(*each) for each in tree)
            return TUPLES[parameter.kind](*tree) if parameter.kind in TUPLES else tree

        present = {path[0] for path in values}
        return {p.name: argument(p) if p.position in present else None for p in self.parameters}


def declared_kernels() -> dict[str, list[Kernel]]:
    """The `KERNELS` of each module in the `gems_kernels` package."""
    package = importlib.import_module("gems_kernels")
    names = sorted(info.name for info in pkgutil.iter_modules(package.__path__) if not info.ispkg)
    modules = {name: importlib.import_module(f"gems_kernels.{name}") for name in names}
    return {name: module.KERNELS for name, module in modules.items()}
