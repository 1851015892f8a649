"""Adds up the tiles of a product that common/tail.py has split, and applies the epilogue."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import COMMON, F32, VECTOR_BYTES, DType
from aot.parameters import Batch, Dims, Index, Pointer, Scalar
from gems_kernels.common import products, results, stream, triangle
from gems_kernels.common.products import Corner


@triton.jit
def matmul_tail(
    out: Batch,
    tile_sums: Pointer,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    order: Dims,
    is_triangle: Index,
    tile_m: Index,
    tile_n: Index,
    whole_tiles: Index,
    splits: Index,
    BLOCK: tl.constexpr,
    UNROLL: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Grid axis 0 has the split tiles, and axis 1 the squares of side BLOCK in each."""
    tile, square = tl.program_id(0), tl.program_id(1)
    if is_triangle != 0:
        batch, down, across = triangle.corner(whole_tiles + tile, tl.cdiv(rows, tile_m), 1)
    else:
        batch, down, across = products.corner(whole_tiles + tile, order, 1, 1)
    top, left = square // (tile_n // BLOCK) * BLOCK, square % (tile_n // BLOCK) * BLOCK
    side, size = tl.arange(0, BLOCK), tile_m * tile_n
    own = tile_sums + tile * size + (top + side)[:, None] * tile_n + (left + side)[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, splits, UNROLL):
        for turn in tl.static_range(UNROLL):
            split = first + turn
            sums += tl.load(own + split * tl.num_programs(0) * size, split < splits, 0)
    result = results.Result(out, bias, alpha, beta, rows, columns)
    corner = Corner(batch, down * tile_m + top, across * tile_n + left)
    mirrors = (is_triangle != 0) & (down != across)
    results.store_slices(result, corner, sums, mirrors, BLOCK, SPLIT_K=False)


def _variant(dtype: DType) -> Variant:
    return Variant(
        dtype.name,
        {"out": dtype, "tile_sums": F32, "bias": dtype},
        {"BLOCK": 32, "UNROLL": 8},
        warps=8,
        ranks={"order": products.ORDER_RANK},
        multiples={"tile_sums": VECTOR_BYTES, "tile_n": 32},
        index32=True,
        registers=64,
        archs=HOPPER,
    )


KERNELS = [Kernel(matmul_tail, [_variant(dtype) for dtype in COMMON])]
