"""Batched matrix products on Hopper: persistent programs, fed by TMA."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, TF32, VECTOR_BYTES, DType
from aot.parameters import Batch, Descriptor, Dims, Index, Scalar
from gems_kernels.common import bf16x6, elements, products, stream
from gems_kernels.common.products import LAYOUTS, Blocks, Corner, Operands


@triton.jit
def _store_by_tma(
    out: Descriptor, corner: Corner, tile: tl.tensor, bias_tiles: Descriptor, beta: tl.tensor
) -> None:
    """In slices as wide as out's box, which leaves more shared memory to the operands."""
    batch, m, n = corner
    if tile.shape[1] > out.block_shape[2]:
        left, right = products.halves(tile)
        _store_by_tma(out, corner, left, bias_tiles, beta)
        _store_by_tma(out, Corner(batch, m, n + left.shape[1]), right, bias_tiles, beta)
    else:
        if bias_tiles is not None:
            tile += beta * products.load_by_tma(bias_tiles, batch, m, n, False).to(tl.float32)
        # Indexing with None in place of the reshape would cost a trip through shared memory.
        out.store([batch, m, n], tl.reshape(tile.to(out.dtype), out.block_shape))


@triton.jit
def _store_by_threads(
    out: Batch, corner: Corner, tile: tl.tensor, rows: Index, columns: Index
) -> None:
    """The threads' own stores lose less than TMA where rows end inside a sector."""
    batch, m, n = corner
    VECTOR: tl.constexpr = 128 // out.data.dtype.element_ty.primitive_bitwidth
    i, j = tl.arange(0, tile.shape[0]), tl.arange(0, tile.shape[1])
    base = products.matrix(out, batch) + (m * out.row_stride + n)
    inside = (i < rows - m)[:, None] & (j < columns - n)[None, :]
    elements.store(base, i[:, None] * out.row_stride + j[None, :], (tile,), inside, VECTOR)


@triton.jit
def matmul_tma(
    out: Batch,
    out_tiles: Descriptor,
    a: Descriptor,
    b: Descriptor,
    bias_tiles: Descriptor,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    tiles: Index,
    order: Dims,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    TMA_STORE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b, where fp32 operands are multiplied as TF32.

    The bias is `bias_tiles`, or else `bias`, which is null or the same in every row. The two loops
    are compiled into one, so that a tile's loads overlap the last one's store. A branch on the bias
    would send each tile through shared memory once more.
    """
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    steps = tl.cdiv(size_k, BLOCK_K)
    tl.assume(steps > 0)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        batch, m, n = products.corner(tile, order, BLOCK_M, BLOCK_N)
        sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(steps):
            left = products.load_by_tma(a, batch, m, step * BLOCK_K, A_TRANSPOSED)
            right = products.load_by_tma(b, batch, step * BLOCK_K, n, B_TRANSPOSED)
            sums = tl.dot(left, right, sums, input_precision="tf32")
        result = scale * sums
        if bias_tiles is None:
            j = n + tl.arange(0, BLOCK_N)
            result += bias_scale * products.bias_row(bias, batch, j, columns)
        if TMA_STORE:
            _store_by_tma(out_tiles, Corner(batch, m, n), result, bias_tiles, bias_scale)
        else:
            _store_by_threads(out, Corner(batch, m, n), result, rows, columns)


@triton.jit
def matmul_strips(
    out: Batch,
    out_tiles: Descriptor,
    a: Descriptor,
    b: Descriptor,
    bias_tiles: Descriptor,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    order: Dims,
    chunk: Index,
    a_terms: Batch,
    b_terms: Batch,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    TMA_STORE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The same for a K of one step, as in attention scores, and with fp32 exact.

    A program keeps its tile of b and its piece of the bias's row while it walks down `chunk` tiles.
    `a_terms` and `b_terms` are a and b again, for a strip that fp32 must compute twice.
    """
    BF16X6: tl.constexpr = a.dtype == tl.float32
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    batch, first, n = products.corner(tl.program_id(0), order, BLOCK_M, BLOCK_N)
    j = n + tl.arange(0, BLOCK_N)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    row = bias_scale * products.bias_row(bias, batch, j, columns)
    right = products.load_by_tma(b, batch, 0, n, B_TRANSPOSED)
    if BF16X6:
        right_pieces = bf16x6.pieces(right)
    last = tl.minimum(first + chunk * BLOCK_M, rows)
    totals = tl.zeros((BLOCK_M,), tl.float32)
    for m in tl.range(first, last, BLOCK_M, num_stages=STAGES):
        left = products.load_by_tma(a, batch, m, 0, A_TRANSPOSED)
        if BF16X6:
            sums = bf16x6.dot(bf16x6.pieces(left), right_pieces)
            totals += tl.sum(sums, 1)
        else:
            sums = tl.dot(left, right)
        result = scale * sums
        if bias_tiles is None:
            result += row
        if TMA_STORE:
            _store_by_tma(out_tiles, Corner(batch, m, n), result, bias_tiles, bias_scale)
        else:
            _store_by_threads(out, Corner(batch, m, n), result, rows, columns)

    if BF16X6 and tl.sum(totals) * 0 != 0:
        stream.wait_for_stores(TMA_STORE)
        right = products.load_by_tma(b, batch, 0, n, B_TRANSPOSED)
        right_is_tiny = bf16x6.needs_a_scale(right)
        right_pieces = bf16x6.unscaled_pieces(right)
        for m in tl.range(first, last, BLOCK_M, num_stages=2):
            left = products.load_by_tma(a, batch, m, 0, A_TRANSPOSED)
            is_tiny = right_is_tiny | bf16x6.needs_a_scale(left)
            sums = bf16x6.unscaled_dot(bf16x6.unscaled_pieces(left), right_pieces)
            if is_tiny:
                i = m + tl.arange(0, BLOCK_M)
                operands = Operands(a_terms, b_terms, batch, i, j, rows, columns)
                sums = products.sum_terms(products.zeros_like(sums), operands, 0, size_k)
            _store_by_tma(out_tiles, Corner(batch, m, n), scale * sums + row, None, bias_scale)


def _variant(
    operands: DType, layout: str, blocks: Blocks, store_n: int = 0, bias_tiles: bool = False
) -> Variant:
    """TMA stores `store_n` columns at a time. With none, the threads store the tile."""
    dtype = F32 if operands == TF32 else operands
    a_transposed, b_transposed = LAYOUTS[layout]
    boxes = blocks.boxes(layout)
    multiples = {"columns": dtype.vector}  # no row of out ends inside 16 bytes of a store
    equal = {"bias.row_stride": 0}
    if store_n:
        boxes |= dict.fromkeys(
            ("out_tiles", "bias_tiles")[: 1 + bias_tiles], (1, blocks.m, store_n)
        )
    else:
        multiples |= dict.fromkeys(("out.batch_stride", "out.row_stride"), dtype.vector)
        multiples["out.data"], equal["out.column_stride"] = VECTOR_BYTES, 1
    if operands == F32:
        equal[f"a_terms.{'row' if a_transposed else 'column'}_stride"] = 1
        equal[f"b_terms.{'row' if b_transposed else 'column'}_stride"] = 1
    constants = blocks.constants | {"TMA_STORE": store_n > 0}
    constants |= {"A_TRANSPOSED": a_transposed, "B_TRANSPOSED": b_transposed}
    suffix = "_bias" if bias_tiles else "" if store_n else "_threads"
    others = ("out", "out_tiles", "bias", "bias_tiles", "a_terms", "b_terms")
    return Variant(
        f"{operands.name}_{layout}_{blocks.label}{suffix}",
        dict.fromkeys(("a", "b"), operands) | dict.fromkeys(others, dtype),
        constants,
        blocks.warps,
        ranks={"order": products.ORDER_RANK},
        multiples=multiples,
        equal=equal,
        index32=True,
        registers=blocks.registers,
        stages=blocks.stages,
        wgmma=operands != TF32 or layout == "nt",
        boxes=boxes,
        unused=("out",) if store_n else ("out_tiles",),
        archs=HOPPER,
    )


def _tiles() -> Iterator[Variant]:
    """Up to 112 KB of shared memory, occupancy is two: one program stores as one multiplies."""
    for dtype, layout in itertools.product((F16, BF16), LAYOUTS):
        variant = partial(_variant, dtype, layout)
        yield variant(Blocks(128, 256, 64, 8, stages=4), store_n=128)
        if layout != "tt":
            yield variant(Blocks(256, 128, 64, 8, stages=4), store_n=64)
        yield variant(Blocks(128, 128, 64, 4, stages=3), store_n=64)
        yield variant(Blocks(128, 64, 64, 4, stages=4), store_n=64)
        yield variant(Blocks(64, 128, 64, 4, stages=4), store_n=128)
        yield variant(Blocks(64, 128, 128, 4, stages=4), store_n=128)
        yield variant(Blocks(128, 256, 64, 8, stages=3), store_n=128, bias_tiles=True)
        yield variant(Blocks(64, 128, 64, 4, stages=3), store_n=128, bias_tiles=True)
        yield variant(Blocks(64, 64, 128, 4, stages=6), store_n=64)  # a small result, a long K
        yield variant(Blocks(128, 128, 64, 4, stages=3))
        if layout == "nt":
            yield variant(Blocks(128, 256, 64, 8, stages=3))
            yield variant(Blocks(64, 256, 32, 4, stages=3), store_n=256)
        if layout.startswith("t"):
            yield variant(Blocks(128, 32, 64, 4, stages=4), store_n=32)
    for layout, bias_tiles in itertools.product(LAYOUTS, (False, True)):
        blocks = Blocks(128, 128, 32, 4, stages=3, registers=254)
        yield _variant(TF32, layout, blocks, store_n=32, bias_tiles=bias_tiles)


def _strips() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        yield _variant(dtype, "nt", Blocks(64, 256, 64, 4, stages=3))
        yield _variant(dtype, "nt", Blocks(64, 128, 64, 4, stages=3), store_n=128, bias_tiles=True)
        yield _variant(dtype, "nt", Blocks(64, 128, 128, 4, stages=3))
        yield _variant(dtype, "nt", Blocks(64, 128, 256, 4, stages=3), store_n=128)
    for layout in LAYOUTS:
        variant = partial(_variant, F32, layout, store_n=64)
        yield variant(Blocks(64, 64, 32, 4, stages=3, registers=128))
        yield variant(Blocks(64, 64, 64, 4, stages=3, registers=168))
        if layout.startswith("t"):  # it spills, but the pointer kernel is slow on a column-major a
            yield variant(Blocks(64, 64, 128, 4, stages=2))


KERNELS = [Kernel(matmul_tma, list(_tiles())), Kernel(matmul_strips, list(_strips()))]
