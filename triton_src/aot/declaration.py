"""How a kernel is declared: annotated parameters, and variants with hints about them.

A kernel's arguments are a C++ struct of 64-bit words. `Kernel.leaves` flattens a variant's
parameters into scalars; the Triton signature, the guards and the launcher all derive from it.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import triton.language as tl

from aot.dtypes import DType

# Annotations for kernel parameters, read by name. csrc/runtime/arguments.h has the C++ side.
Pointer: TypeAlias = tl.tensor  # a tensor's first element, or null
Index: TypeAlias = tl.tensor  # a size, stride or flag, in the variant's width
Dims: TypeAlias = tl.tuple  # (size, reciprocal, strides) per dimension, innermost first

MAX_DIMS = 12
STRIDES_PER_DIM = 3
WORDS_PER_DIM = 2 + STRIDES_PER_DIM
WORDS = {"Pointer": 3, "Index": 1, "Dims": MAX_DIMS * WORDS_PER_DIM}

# The bound on the indices of a 32-bit variant. It leaves room to step a tile past the end.
NARROW_LIMIT = 2**30

# A constexpr parameter that the compiler fills in: does the target have dependent launch?
DEPENDENT_LAUNCH = "DEPENDENT_LAUNCH"


@dataclass(frozen=True)
class Variant:
    """One compilation of a kernel. Each hint is told to the compiler and checked before a launch.

    Hints name scalars as C++ does: `count`, `dims[0].size`, `dims[1].strides[2]`.
    """

    name: str
    dtypes: Mapping[str, DType]  # of every pointer
    constants: Mapping[str, int]  # every constexpr parameter
    warps: int
    ranks: Mapping[str, int] = field(default_factory=dict)  # the most entries of each Dims
    multiples: Mapping[str, int] = field(default_factory=dict)  # of pointers, in bytes
    equal: Mapping[str, int] = field(default_factory=dict)
    narrow: bool = False  # 32-bit indices: each Index and pointer's span is under NARROW_LIMIT
    # A thread's budget. Without one ptxas saves registers by waiting for each load before it
    # issues the next, which costs a streaming reduction up to a third of its speed.
    registers: int | None = None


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
    dtype: DType | None = None  # pointers only


@dataclass(frozen=True)
class Kernel:
    function: Any  # decorated with triton.jit
    variants: Sequence[Variant]
    far: tuple[str, ...] = ()  # pointers that every variant offsets in 64 bits: any span will do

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
        parameters = inspect.signature(self.function.fn).parameters
        return {name: parameter.annotation for name, parameter in parameters.items()}

    @cached_property
    def constants(self) -> list[str]:
        """The constexpr parameters that a variant sets."""
        names = [name for name, kind in self.annotations.items() if kind == "tl.constexpr"]
        return [name for name in names if name != DEPENDENT_LAUNCH]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The run-time parameters."""
        parameters, word = [], 0
        for position, (name, kind) in enumerate(self.annotations.items()):
            if kind == "tl.constexpr":
                continue
            if kind not in WORDS:
                raise ValueError(f"{self.name}: annotate {name} with one of {list(WORDS)}")
            parameters.append(Parameter(name, kind, position, word))
            word += WORDS[kind]
        return parameters

    def leaves(self, variant: Variant) -> Iterator[Leaf]:
        index = "i32" if variant.narrow else "i64"
        for parameter in self.parameters:
            name, path, word = parameter.name, (parameter.position,), parameter.word
            if parameter.kind == "Pointer":
                dtype = variant.dtypes[name]
                yield Leaf(name, path, word, f"*{dtype.triton}", dtype)
            elif parameter.kind == "Index":
                yield Leaf(name, path, word, index)
            else:
                for d in range(variant.ranks[name]):
                    dim, first = f"{name}[{d}]", word + d * WORDS_PER_DIM
                    yield Leaf(f"{dim}.size", (*path, d, 0), first, index)
                    yield Leaf(f"{dim}.reciprocal", (*path, d, 1), first + 1, "u64")
                    for s in range(STRIDES_PER_DIM):
                        yield Leaf(f"{dim}.strides[{s}]", (*path, d, 2, s), first + 2 + s, index)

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

        return {parameter.name: subtree((parameter.position,)) for parameter in self.parameters}


def declared_kernels() -> dict[str, list[Kernel]]:
    """The `KERNELS` of each module in the `kernels` package."""
    package = importlib.import_module("kernels")
    names = sorted(info.name for info in pkgutil.iter_modules(package.__path__) if not info.ispkg)
    modules = {name: importlib.import_module(f"kernels.{name}") for name in names}
    return {name: module.KERNELS for name, module in modules.items()}
