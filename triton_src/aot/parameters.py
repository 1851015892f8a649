"""The kinds of kernel parameter. csrc/runtime/arguments.h has the C++ side of each.

A kernel's arguments are a C++ struct of 64-bit words. A parameter's annotation, read by name, says
how many words it takes and which scalars Triton sees in them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import triton.language as tl

Pointer: TypeAlias = tl.tensor  # a tensor's first element, or null
Index: TypeAlias = tl.tensor  # a size, stride or flag, in the variant's width
Dims: TypeAlias = tl.tuple  # of Dim, innermost first
Descriptor: TypeAlias = tl.tensor_descriptor  # a batch of matrices, for TMA


class Dim(NamedTuple):
    """One dimension of a flat index."""

    size: Index
    reciprocal: tl.tensor  # ceil(2**63 / size), to divide by
    strides: tl.tuple  # in each of three tensors, which the kernel's docstring names


class Scalar(NamedTuple):
    """In fp64."""

    real: tl.tensor
    imag: tl.tensor


class Batch(NamedTuple):
    """A batch of matrices. The batch stride is 64-bit, so 32-bit offsets need span only one."""

    data: Pointer
    batch_stride: tl.tensor
    row_stride: Index
    column_stride: Index


class Partials(NamedTuple):
    """Scratch for the partial sums of a split reduction, or null. Its strides are 64-bit."""

    data: Pointer
    splits: Index
    split_stride: tl.tensor
    element_stride: tl.tensor


MAX_DIMS = 12
STRIDES_PER_DIM = 3
WORDS_PER_DIM = 2 + STRIDES_PER_DIM
POINTER_WORDS = 3  # address, span, dtype
DESCRIPTOR_RANK = 3

TUPLES = {kind.__name__: kind for kind in (Scalar, Batch, Partials)}
WORDS = {
    "Pointer": POINTER_WORDS,
    "Index": 1,
    "Dims": MAX_DIMS * WORDS_PER_DIM,
    "Descriptor": POINTER_WORDS + 2 * DESCRIPTOR_RANK,
    "Scalar": 2,
    "Batch": POINTER_WORDS + 4,
    "Partials": POINTER_WORDS + 3,
}

# Types that a variant settles. The others are as Triton spells them.
POINTER, INDEX, DESCRIPTOR = "pointer", "index", "descriptor"


@dataclass(frozen=True)
class Field:
    """One scalar of a parameter."""

    suffix: str  # to the parameter's name, as C++ spells the member
    path: tuple[int, ...]  # into the parameter's nested tuples
    word: int  # from the parameter's first
    type: str
    span: tuple[str, int] | None = None  # the suffix and word of what 32-bit offsets must cover


def _dims(rank: int) -> Iterator[Field]:
    for d in range(rank):
        first = d * WORDS_PER_DIM
        yield Field(f"[{d}].size", (d, 0), first, INDEX)
        yield Field(f"[{d}].reciprocal", (d, 1), first + 1, "u64")
        for s in range(STRIDES_PER_DIM):
            yield Field(f"[{d}].strides[{s}]", (d, 2, s), first + 2 + s, INDEX)


def _members(kind: str, types: tuple[str, ...], first: Field) -> list[Field]:
    """A named tuple's fields: `first`, then one word for each of `types`."""
    names, start = TUPLES[kind]._fields[1:], POINTER_WORDS if first.type == POINTER else 1
    rest = enumerate(zip(names, types, strict=True))
    return [first, *(Field(f".{name}", (1 + i,), start + i, type_) for i, (name, type_) in rest)]


def fields(kind: str, rank: int) -> list[Field]:
    """`rank` is the number of entries in a Dims."""
    matrix_span = (".matrix_span", WORDS["Batch"] - 1)
    return {
        "Pointer": [Field("", (), 0, POINTER, (".span", 1))],
        "Index": [Field("", (), 0, INDEX)],
        "Dims": list(_dims(rank)),
        "Descriptor": [Field("", (), 0, DESCRIPTOR)],
        "Scalar": _members("Scalar", ("fp64",), Field(".real", (0,), 0, "fp64")),
        "Batch": _members(
            "Batch", ("i64", INDEX, INDEX), Field(".data", (0,), 0, POINTER, matrix_span)
        ),
        "Partials": _members("Partials", (INDEX, "i64", "i64"), Field(".data", (0,), 0, POINTER)),
    }[kind]
