"""Copies a tensor into another layout, as a move of bits, so that a fast kernel can read it."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import BITS, DType
from aot.parameters import MAX_DIMS, Dims, Index, Pointer
from gems_kernels.common import access, indexing, stream


@triton.jit
def pack(
    out: Pointer,
    source: Pointer,
    rows: Index,
    columns: Index,
    row_dims: Dims,
    column_dims: Dims,
    length: Index,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    TRANSPOSES: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Sees the tensor as a matrix, with some of its dimensions as rows and the rest as columns.

    Strides are (out, source, place). A column whose place is `length` or more is padding, and gets
    zeros. The lanes that write run along a row. With TRANSPOSES those that read run down a column,
    and the tile passes through shared memory.
    """
    j, turn = indexing.split_program(columns, BLOCK_COLUMNS)
    i = indexing.block(turn, BLOCK_ROWS, rows)
    out_rows, source_rows, _ = indexing.locate(i, row_dims)
    out_columns, source_columns, places = indexing.locate(j, column_dims)
    offsets = source_rows[:, None] + source_columns[None, :]
    wanted = (i < rows)[:, None] & ((j < columns) & (places < length))[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if TRANSPOSES:
        tile = access.load(source, offsets.T, wanted.T, VECTOR).T
    else:
        tile = access.load(source, offsets, wanted, VECTOR)
    inside = (i < rows)[:, None] & (j < columns)[None, :]
    access.store(out, out_rows[:, None] + out_columns[None, :], tile, inside, VECTOR)


def _variant(
    element: DType, rows: int, columns: int, transposes: bool, vector: int = 1, rank: int = 2
) -> Variant:
    writes, unit_out = indexing.vector_hints("row_dims", "column_dims", rank, vector, (0,))
    reads, unit_source = indexing.vector_hints("column_dims", "row_dims", rank, vector, (1,))
    multiples = dict.fromkeys(("rows", "columns"), vector)
    multiples |= dict.fromkeys(("out", "source"), vector * element.size)
    traits = "transposing" * transposes, "scalar" * (vector == 1), f"rank{rank}" * (rank > 2)
    return Variant(
        "_".join([element.name, f"{rows}x{columns}", *filter(None, traits)]),
        {"out": element, "source": element},
        {"BLOCK_ROWS": rows, "BLOCK_COLUMNS": columns, "TRANSPOSES": transposes, "VECTOR": vector},
        warps=4,
        ranks={"row_dims": rank, "column_dims": rank},
        multiples=multiples | writes | reads,
        equal=unit_out | unit_source,
        index32=True,
        registers=64,
    )


def _variants() -> Iterator[Variant]:
    """The plan copies an element of 16 bytes as two of 8."""
    for element in BITS[:-1]:
        shrink = 2 if element.size == 8 else 1
        if element.size in (2, 4):
            yield _variant(element, 64, 64, transposes=True, vector=element.vector)
        yield _variant(element, 16 // shrink, 128, transposes=False)
        if element.size > 1:
            yield _variant(element, 2, 1024 // shrink, transposes=False)
        yield _variant(element, 32, 64 // shrink, transposes=True)
        yield _variant(element, 32, 32, transposes=True, rank=MAX_DIMS)


KERNELS = [Kernel(pack, list(_variants()))]
