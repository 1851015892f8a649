"""16-bit products on Hopper with a program for each tile: TMA loads, and the threads store.

With a long K the epilogue costs little. So it can do what matmul_tma.py's cannot: write odd rows or
fp32, read any bias, split K in the last tiles, and mirror a Gram matrix.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, VECTOR_BYTES, DType
from aot.parameters import Batch, Descriptor, Dims, Index, Pointer, Scalar
from gems_kernels.common import products, results, stream, tail, triangle
from gems_kernels.common.products import LAYOUTS, Blocks


@triton.jit
def matmul_deep(
    out: Batch,
    a: Descriptor,
    b: Descriptor,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    order: Dims,
    tile_sums: Pointer,
    whole_tiles: Index,
    split_tiles: Index,
    chunk: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    OUT_VECTOR: tl.constexpr,
    GRAM: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b. With GRAM, b is a's transpose."""
    tile, first_k, last_k, slot = tail.share(whole_tiles, split_tiles, chunk, size_k, BLOCK_K)
    corner = triangle.corner_if(GRAM, tile, order, rows, BLOCK_M, BLOCK_N)
    batch, m, n = corner
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(first_k, last_k, BLOCK_K):
        left = products.load_by_tma(a, batch, m, k, A_TRANSPOSED)
        sums = tl.dot(left, products.load_by_tma(b, batch, k, n, B_TRANSPOSED), sums)
    result = results.Result(out, bias, alpha, beta, rows, columns)
    tail.store(result, tile_sums, slot, corner, sums, GRAM, WIDTH=32)


def _variant(
    dtype: DType,
    layout: str,
    blocks: Blocks,
    *,
    out: DType | None = None,
    vectors: bool = False,
    gram: bool = False,
) -> Variant:
    """`out` is the result's and the bias's dtype, where that is not the operands'."""
    result = out or dtype
    vector = result.vector if vectors else 1
    counts = ("out.batch_stride", "out.row_stride", "columns")
    constants = blocks.constants | {"OUT_VECTOR": vector, "GRAM": gram}
    constants |= zip(("A_TRANSPOSED", "B_TRANSPOSED"), LAYOUTS[layout], strict=True)
    traits = "gram" * gram, "scalar" * (not vectors), f"into_{out.name}" if out else ""
    return Variant(
        "_".join([dtype.name, layout, blocks.label, *filter(None, traits)]),
        {"out": result, "a": dtype, "b": dtype, "bias": result, "tile_sums": F32},
        constants,
        blocks.warps,
        ranks={"order": products.ORDER_RANK},
        multiples=dict.fromkeys(counts, vector)
        | {"out.data": vector * result.size, "tile_sums": VECTOR_BYTES},
        equal={"out.column_stride": 1},
        index32=True,
        registers=blocks.registers,
        stages=blocks.stages,
        boxes=blocks.boxes(layout),
        archs=HOPPER,
    )


def _variants() -> Iterator[Variant]:
    """Two programs of the square tiles share a multiprocessor: one stores as one multiplies."""
    square, wide = Blocks(128, 128, 64, 4, stages=3), Blocks(128, 256, 64, 8, stages=4)
    for dtype, layout in itertools.product((F16, BF16), LAYOUTS):
        variant = partial(_variant, dtype, layout)
        yield variant(square)
        yield variant(square, out=F32)
        yield variant(wide)
        if layout in ("nt", "tn"):
            yield variant(square, vectors=True, gram=True)
            yield variant(square, gram=True)
            yield variant(Blocks(64, 64, 64, 4, stages=4), vectors=True, gram=True)
            yield variant(Blocks(128, 128, 128, 8, stages=3), vectors=True, gram=True)


KERNELS = [Kernel(matmul_deep, list(_variants()))]
