"""Batched products whose results are too few for a tile and whose K is long: dot products."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import COMMON, INEXACT, DType
from aot.parameters import Batch, Dims, Index, Partials, Scalar
from gems_kernels.common import elements, indexing, partials, products, stream
from gems_kernels.common.tiles import Tile


@triton.jit
def matmul_dots(
    out: Batch,
    a: Batch,
    b: Batch,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    count: Index,
    size_k: Index,
    order: Dims,
    conjugate_a: Index,
    conjugate_b: Index,
    out_partials: Partials,
    chunk: Index,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RUN: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b. A program takes `chunk` steps of K for BLOCK of `count` results.

    Those may be of different batches. With a RUN (see access.py) the lanes run along K, and with
    none from result to result.
    """
    i = indexing.block(tl.program_id(0), BLOCK, count)
    batch, m, n = indexing.locate(i, order)
    a_starts = products.offsets(a, batch, m, 0)[:, None]
    b_starts = products.offsets(b, batch, 0, n)[:, None]
    split = tl.program_id(1)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if elements.present(out_partials.data):  # it writes only scratch, and reduce_partials is next
        stream.launch_dependents(DEPENDENT_LAUNCH)

    sums = elements.zeros((BLOCK, BLOCK_K), out.data, COMPLEX)
    for step in range(split * chunk, tl.minimum((split + 1) * chunk, tl.cdiv(size_k, BLOCK_K))):
        k = (step * BLOCK_K + tl.arange(0, BLOCK_K))[None, :]
        inside = (i < count)[:, None] & (k < size_k)
        left = elements.load(a.data, a_starts + k * a.column_stride, inside, COMPLEX, RUN)
        right = elements.load(b.data, b_starts + k * b.row_stride, inside, COMPLEX, RUN)
        left = elements.conjugate_if(conjugate_a != 0, left)
        right = elements.conjugate_if(conjugate_b != 0, right)
        sums = elements.add(sums, elements.multiply(left, right))

    wanted = (i < count) & elements.present(bias.data) & (split == 0)
    addend = elements.load(bias.data, products.offsets(bias, batch, m, n), wanted, COMPLEX)
    # An infinite beta must not meet the zeros of the splits that leave the bias out.
    addend = elements.keep(wanted, elements.scale(addend, beta))
    result = elements.add(elements.scale(elements.total(sums, 1), alpha), addend)
    out_offsets = products.offsets(out, batch, m, n)
    partials.deposit(result, i < count, out.data, out_offsets, out_partials, split, i)


def _variant(dtype: DType, tile: Tile, along_k: bool = True) -> Variant:
    """The tile's runs lie along K, or else across the results."""
    vector, width = tile.vector(dtype), tile.width(dtype)
    block, block_k = (tile.lines, width) if along_k else (width, tile.lines)
    counts = ("size_k", "a.batch_stride", "a.row_stride", "b.batch_stride", "b.column_stride")
    return Variant(
        f"{dtype.name}_{'along' if along_k else 'across'}_{tile.label(dtype)}",
        dict.fromkeys(("out", "a", "b", "bias"), dtype) | {"out_partials": dtype.accumulator},
        {"BLOCK": block, "BLOCK_K": block_k, "RUN": vector * along_k, "COMPLEX": dtype.is_complex},
        tile.warps,
        ranks={"order": 3},
        multiples=dict.fromkeys(counts, vector)
        | dict.fromkeys(("a.data", "b.data"), vector * dtype.size),
        equal={"a.column_stride": 1, "b.row_stride": 1} if vector > 1 else {},
        index32=True,
        registers=partials.REGISTERS,
    )


def _variants() -> Iterator[Variant]:
    for dtype in COMMON:
        yield from (_variant(dtype, tile) for tile in (Tile(1, 512, 4), Tile(4, 32, 2)))
    for dtype in INEXACT:
        for lines, run, warps in ((1, 1024, 4), (4, 256, 4), (8, 32, 1)):
            yield _variant(dtype, Tile(lines, run, warps, vectors=False))
        yield _variant(dtype, Tile(32, 32, warps=4, vectors=False), along_k=False)


KERNELS = [Kernel(matmul_dots, list(_variants()))]
