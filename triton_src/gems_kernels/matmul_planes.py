"""fp32 products on Hopper, from operands that split_planes.py has made into 16-bit planes."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, I32, VECTOR_BYTES
from aot.parameters import Batch, Descriptor, Dims, Index, Pointer, Scalar
from gems_kernels.common import bf16x6, planes, products, results, stream, tail, triangle
from gems_kernels.common.products import Blocks, Operands


@triton.jit
def _load(
    source: Descriptor, first: tl.tensor, row: tl.tensor, k: tl.tensor, PLANE: tl.constexpr
) -> tl.tensor:
    tile = source.load([first + PLANE, row, k])
    return tl.reshape(tile, (tile.shape[1], tile.shape[2]))


@triton.jit
def matmul_planes(
    out: Batch,
    a_planes: Descriptor,
    b_planes: Descriptor,
    a_extents: Pointer,
    b_extents: Pointer,
    a: Batch,
    b: Batch,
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
    PLANES: tl.constexpr,
    GRAM: tl.constexpr,
    OUT_VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b.

    Tensor cores truncate their sums. That is harmless in the small products, which they accumulate,
    but each step of the leading one is added in fp32. `a` and `b` themselves are read only for a
    tile that the planes may not serve. Both operands' planes are K-major, and a matrix that every
    batch shares has only one set. With GRAM, b is a's transpose.
    """
    tile, first_k, last_k, slot = tail.share(whole_tiles, split_tiles, chunk, size_k, BLOCK_K)
    corner = triangle.corner_if(GRAM, tile, order, rows, BLOCK_M, BLOCK_N)
    batch, m, n = corner
    i, j = m + tl.arange(0, BLOCK_M), n + tl.arange(0, BLOCK_N)
    a_batch, b_batch = batch * (a.batch_stride != 0), batch * (b.batch_stride != 0)
    a_first, b_first = a_batch * PLANES, b_batch * PLANES
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    small = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(first_k, last_k, BLOCK_K):
        a0, b0 = _load(a_planes, a_first, m, k, 0), _load(b_planes, b_first, n, k, 0).T
        a1, b1 = _load(a_planes, a_first, m, k, 1), _load(b_planes, b_first, n, k, 1).T
        if PLANES == 3:
            a2, b2 = _load(a_planes, a_first, m, k, 2), _load(b_planes, b_first, n, k, 2).T
        leading = tl.dot(a0, b0)
        if PLANES == 3:
            small = bf16x6.small_products((a0, a1, a2), (b0, b1, b2), small)
        else:
            small = tl.dot(a0, b1, tl.dot(a1, b0, small))
        sums = tl.fma(leading, 1.0, sums)  # a plain sum would be folded into the product

    a_rows = tl.load(a_extents + a_batch * rows + tl.minimum(i, rows - 1))
    b_rows = tl.load(b_extents + b_batch * columns + tl.minimum(j, columns - 1))
    if PLANES == 2:
        small *= 1 / planes.LOW_SCALE
    sums = planes.unscaled(tl.where(sums * 0 == 0, sums + small, sums), a_rows, b_rows, PLANES)
    if PLANES == 3 and planes.may_underflow(a_rows, b_rows):
        operands = Operands(a, b, batch, i, j, rows, columns)
        sums = products.sum_terms(products.zeros_like(sums), operands, first_k, last_k)
    result = results.Result(out, bias, alpha, beta, rows, columns)
    if GRAM:
        sums = results.made_symmetric(corner, sums)
    tail.store(result, tile_sums, slot, corner, sums, GRAM, WIDTH=BLOCK_N)


def _variant(count: int, blocks: Blocks, gram: bool = False, vector: int = 1) -> Variant:
    dtype = F16 if count == 2 else BF16
    multiples = dict.fromkeys(("out.batch_stride", "out.row_stride", "columns"), vector)
    if gram:
        multiples["rows"] = vector
    return Variant(
        f"{dtype.name}x{count}_{blocks.label}" + "_gram" * gram + "_vector" * (vector > 1),
        dict.fromkeys(("out", "a", "b", "bias", "tile_sums"), F32)
        | dict.fromkeys(("a_planes", "b_planes"), dtype)
        | dict.fromkeys(("a_extents", "b_extents"), I32),
        blocks.constants | {"PLANES": count, "GRAM": gram, "OUT_VECTOR": vector},
        blocks.warps,
        ranks={"order": products.ORDER_RANK},
        multiples=multiples | {"out.data": vector * F32.size, "tile_sums": VECTOR_BYTES},
        equal={"out.column_stride": 1} if vector > 1 else {},
        index32=True,
        registers=blocks.registers,
        stages=blocks.stages,
        boxes={"a_planes": (1, blocks.m, blocks.k), "b_planes": (1, blocks.n, blocks.k)},
        archs=HOPPER,
    )


def _variants() -> Iterator[Variant]:
    """Programs of the smaller tiles share a multiprocessor: one stores as one multiplies."""
    yield _variant(3, Blocks(64, 128, 32, 4, stages=3))
    yield _variant(3, Blocks(64, 64, 32, 4, stages=3))
    yield _variant(2, Blocks(128, 128, 64, 8, stages=3))
    yield _variant(2, Blocks(64, 128, 32, 4, stages=4))
    yield _variant(3, Blocks(128, 128, 32, 8, stages=4), gram=True, vector=F32.vector)
    yield _variant(3, Blocks(64, 64, 32, 4, stages=3), gram=True)
    yield _variant(2, Blocks(128, 128, 64, 8, stages=3), gram=True)
    yield _variant(2, Blocks(64, 64, 64, 4, stages=3), gram=True)


KERNELS = [Kernel(matmul_planes, list(_variants()))]
