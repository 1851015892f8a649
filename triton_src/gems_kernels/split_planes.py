"""Splits a batch of fp32 matrices into the 16-bit planes that common/planes.py describes."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, I32, VECTOR_BYTES
from aot.parameters import Batch, Index, Pointer
from gems_kernels.common import indexing, planes, products, stream

PITCH = 64  # elements: a plane's rows start on cache lines


@triton.jit
def split_planes(
    source: Batch,
    out: Batch,
    extents: Pointer,
    partial_extents: Pointer,
    rows: Index,
    size_k: Index,
    all_rows: Index,
    chunk: Index,
    measures: Index,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PLANES: tl.constexpr,
    MOST_SPLITS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Writes each matrix's planes, K-major and padded with zeros, and the extents of `all_rows`.

    A program takes `chunk` steps along K, twice: to measure its rows, and then from L2 to split
    them. Where grid axis 1 divides the rows among programs, that takes two launches. The first
    `measures`, and leaves `partial_extents` for the second.
    """
    i, batch = indexing.split_program(rows, BLOCK_ROWS)
    split, splits = tl.program_id(1), tl.num_programs(1)
    first_k = split * chunk * BLOCK_K
    last_k = tl.minimum(first_k + chunk * BLOCK_K, size_k)
    k, numbers = tl.arange(0, BLOCK_K), batch * rows + i
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    if measures != 0:
        largest = tl.zeros((BLOCK_ROWS, BLOCK_K), tl.int32)
        smallest = largest + planes.NOT_FINITE
        for start in range(first_k, last_k, BLOCK_K):
            high, low = planes.exponents(products.load(source, batch, i, start + k, rows, size_k))
            largest, smallest = tl.maximum(largest, high), tl.minimum(smallest, low)
        extent = planes.extent_of(tl.max(largest, 1), tl.min(smallest, 1))
    else:
        # Past the last split or row, the last is read again.
        parts = tl.minimum(tl.arange(0, MOST_SPLITS), splits - 1)[:, None] * all_rows
        own = batch * rows + tl.minimum(i, rows - 1)
        highs, lows = planes.ends(tl.load(partial_extents + parts + own[None, :]))
        extent = planes.extent_of(tl.max(highs, 0), tl.min(lows, 0))

    if (measures != 0) & (splits > 1):
        tl.store(partial_extents + split * all_rows + numbers, extent, i < rows)
    else:
        tl.store(extents + numbers, extent, (i < rows) & (split == 0))
        for start in range(first_k, last_k, BLOCK_K):
            tile = products.load(source, batch, i, start + k, rows, size_k)
            pieces = planes.split(tile, extent, PLANES)
            offsets = i[:, None] * out.row_stride + (start + k)[None, :]
            inside = (i < rows)[:, None] & (start + k < out.row_stride)[None, :]
            for plane in tl.static_range(PLANES):
                matrix = products.matrix(out, batch * PLANES + plane)
                tl.store(matrix + offsets, pieces[plane], inside)


def _variant(count: int, rows: int, k: int, transposed: bool = False, vector: int = 1) -> Variant:
    dtype = F16 if count == 2 else BF16
    unit, other, run = ("row", "column", "rows") if transposed else ("column", "row", "size_k")
    multiples = dict.fromkeys(("source.batch_stride", f"source.{other}_stride", run), vector)
    multiples |= dict.fromkeys(("out.batch_stride", "out.row_stride"), PITCH)
    constants = {"BLOCK_ROWS": rows, "BLOCK_K": k, "PLANES": count, "MOST_SPLITS": 32}
    is_general = transposed and vector == 1  # its lanes run down the columns, whatever the strides
    traits = "transposing" * transposed, "scalar" * (vector == 1)
    return Variant(
        "_".join([f"{dtype.name}x{count}", f"{rows}x{k}", *filter(None, traits)]),
        {"source": F32, "out": dtype, "extents": I32, "partial_extents": I32},
        constants | {"TRANSPOSED": transposed, "VECTOR": vector},
        warps=4,
        multiples=multiples | {"source.data": vector * F32.size, "out.data": VECTOR_BYTES},
        equal={} if is_general else {f"source.{unit}_stride": 1},
        index32=True,
        registers=96,
        archs=HOPPER,
    )


def _variants() -> Iterator[Variant]:
    for count in (2, 3):
        yield _variant(count, 2, 1024, vector=F32.vector)
        yield _variant(count, 16, 128, vector=F32.vector)
        yield _variant(count, 4, 512)
        yield _variant(count, 16, 128)
        yield _variant(count, 16, 128, transposed=True, vector=F32.vector)
        yield _variant(count, 32, 64, transposed=True)


KERNELS = [Kernel(split_planes, list(_variants()))]
