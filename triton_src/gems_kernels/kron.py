"""Kronecker products. `x` and `y` are the two factors, in whichever order suits the kernel.

A variant with ADDS forms beta * addend + alpha * product. The others never read those parameters.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import ALL, BF16, C64, C128, COMMON, F16, F32, F64, VECTOR_BYTES, DType
from aot.parameters import MAX_DIMS, Dims, Index, Pointer, Scalar
from gems_kernels.common import elements, indexing, stream
from gems_kernels.common.tiles import WARP_SIZE, Tile

PREFETCHED_LINES = tl.constexpr(128)  # by one program; csrc/ops/kron/prefetch.h counts on it


@triton.jit
def _addend(
    addend: Pointer, offsets: tl.tensor, mask: tl.tensor, COMPLEX: tl.constexpr, RUN: tl.constexpr
) -> tl.tuple:
    """Zeros for a null one. Load it before the factors: it alone is sure to miss the cache."""
    return elements.load(addend, offsets, mask & elements.present(addend), COMPLEX, RUN)


@triton.jit
def _scaled_sum(
    products: tl.tuple, addends: tl.tuple, alpha: Scalar, beta: Scalar, logical: Index
) -> tl.tuple:
    """With `logical`, the sum is of bools."""
    sums = elements.add(elements.scale(products, alpha), elements.scale(addends, beta))
    if sums[0].dtype == tl.int8:
        sums = (tl.where(logical != 0, (sums[0] != 0).to(tl.int8), sums[0]),)
    return sums


@triton.jit
def _prefetch(factor: Pointer, span: Index, program: tl.tensor, COMPLEX: tl.constexpr) -> None:
    """This program's share of the factor's first `span` elements."""
    LINE: tl.constexpr = 8 * stream.LINE_BYTES // factor.dtype.element_ty.primitive_bitwidth
    lines = indexing.block(program, PREFETCHED_LINES, span)
    # Lines are compared, since the offsets of a program far past the end may overflow.
    stream.prefetch(factor, lines * LINE, lines < tl.cdiv(span, LINE // (2 if COMPLEX else 1)))


@triton.jit
def kron_tiled(
    out: Pointer,
    x: Pointer,
    y: Pointer,
    x_count: Index,
    y_count: Index,
    x_dims: Dims,
    y_dims: Dims,
    out_batch_stride: Index,
    x_batch_stride: Index,
    y_batch_stride: Index,
    addend: Pointer,
    alpha: Scalar,
    beta: Scalar,
    logical: Index,
    x_span: Index,
    y_span: Index,
    prefetchers: Index,
    launches_dependents: Index,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
    ADDS: tl.constexpr,
    VECTOR: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The outer product of the flattened factors, scattered to its place in `out`.

    An output offset is a term from x plus a term from y, so a tile costs divisions per row and
    column, not per element. `y` owns the innermost dimension. Strides are (out, factor,
    addend). Grid axis 1 runs over a batch of such products.

    The first `prefetchers` programs fetch both factors into L2. Small reads spread among the writes
    would each cost a DRAM bus turnaround.
    """
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    if program < prefetchers:
        _prefetch(x, x_span, program, COMPLEX)
        _prefetch(y, y_span, program, COMPLEX)
    batch = tl.program_id(1).to(x_count.dtype) * (2 if COMPLEX else 1)  # in real numbers
    out, x, y = (
        out + batch * out_batch_stride,
        x + batch * x_batch_stride,
        y + batch * y_batch_stride,
    )
    # Neighbouring programs run along y, which writes `out` nearest to its order in memory.
    j, turn = indexing.split_program(y_count, BLOCK_Y)
    i, j = indexing.block(turn, BLOCK_X, x_count)[:, None], j[None, :]
    row_offsets, x_offsets, addend_rows = indexing.locate(i, x_dims)
    column_offsets, y_offsets, addend_columns = indexing.locate(j, y_dims)
    inside = (i < x_count) & (j < y_count)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if launches_dependents != 0:
        stream.launch_dependents(DEPENDENT_LAUNCH)
    if ADDS:
        addends = _addend(addend, addend_rows + addend_columns, inside, COMPLEX, VECTOR)
    xs = elements.load(x, x_offsets, i < x_count, COMPLEX)
    ys = elements.load(y, y_offsets, j < y_count, COMPLEX, RUN=1)
    values = elements.multiply(xs, ys)
    if ADDS:
        values = _scaled_sum(values, addends, alpha, beta, logical)
    elements.store(out, row_offsets + column_offsets, values, inside, VECTOR)


@triton.jit
def kron_flat(
    out: Pointer,
    x: Pointer,
    y: Pointer,
    dims: Dims,
    dense: Index,
    count: Index,
    period: Index,
    x_step: Index,
    y_step: Index,
    out_step: Index,
    chunk: Index,
    addend: Pointer,
    alpha: Scalar,
    beta: Scalar,
    logical: Index,
    x_span: Index,
    y_span: Index,
    prefetchers: Index,
    burst: Index,
    lead: Index,
    launches_dependents: Index,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    BATCHES: tl.constexpr,
    DOWNWARD: tl.constexpr,
    ADDS: tl.constexpr,
    VECTOR: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Walks `out` in memory order, so stores stay aligned however short or odd its rows are.

    `x` owns the outermost dimension. A period is a whole number of steps along it: from one
    period to the next the elements of `y` repeat, and the offsets into `x` advance by `x_step`.
    A program locates BLOCK positions once, and visits them in `chunk` * ROWS periods. Strides
    are (out, x, y), and the addend is laid out as `out` is. With BATCHES, both factors may own the
    outermost dimension, and `y` then advances by `y_step`. With DOWNWARD, `x` is contiguous along
    that dimension, and the lanes that read it run from period to period.

    The first `prefetchers` programs fetch the factors into L2, as in kron_tiled. Each row of the
    grid fetches what it can of the next `burst` elements of x, from element `lead` on.
    """
    program = tl.program_id(1).to(period.dtype) * tl.num_programs(0) + tl.program_id(0)
    if program < prefetchers:
        fetched = lead + tl.program_id(1) * burst
        rest_of_x = x + fetched * (2 if COMPLEX else 1)
        _prefetch(rest_of_x, tl.minimum(burst, x_span - fetched), tl.program_id(0), COMPLEX)
        _prefetch(y, y_span, program, COMPLEX)
    periods, in_vectors = tl.cdiv(count, period), count // VECTOR * VECTOR
    position = indexing.block(tl.program_id(0), BLOCK, period)[None, :]
    out_offsets, x_offsets, y_offsets = indexing.locate(position, dims)
    if dense:
        out_offsets = position
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if launches_dependents != 0:
        stream.launch_dependents(DEPENDENT_LAUNCH)
    if not BATCHES:
        ys = elements.load(y, y_offsets, position < tl.minimum(period, count), COMPLEX, RUN=1)

    first = tl.program_id(1).to(period.dtype) * chunk * ROWS
    for start in range(first, tl.minimum(first + chunk * ROWS, periods), ROWS):
        turn = (start + tl.arange(0, ROWS))[:, None]
        # The turn is tested by itself because, past the end, its product may overflow.
        inside = (turn < periods) & (position < period) & (turn * period + position < in_vectors)
        offsets = out_offsets + turn * out_step
        if ADDS:
            addends = _addend(addend, offsets, inside, COMPLEX, VECTOR)
        if DOWNWARD:
            xs = elements.load_transposed(x, x_offsets + turn * x_step, inside, COMPLEX)
        else:
            xs = elements.load(x, x_offsets + turn * x_step, inside, COMPLEX, RUN=1)
        if BATCHES:
            ys = elements.load(y, y_offsets + turn * y_step, inside, COMPLEX, RUN=1)
        values = elements.multiply(xs, ys)
        if ADDS:
            values = _scaled_sum(values, addends, alpha, beta, logical)
        elements.store(out, offsets, values, inside, VECTOR)

    if VECTOR > 1 and tl.program_id(0) + tl.program_id(1) == 0:
        rest = in_vectors + tl.arange(0, VECTOR)
        out_rest, x_rest, y_rest = indexing.locate(rest, dims)
        left = elements.load(x, x_rest, rest < count, COMPLEX)
        last = elements.multiply(left, elements.load(y, y_rest, rest < count, COMPLEX))
        if ADDS:
            others = _addend(addend, out_rest, rest < count, COMPLEX, 0)
            last = _scaled_sum(last, others, alpha, beta, logical)
        elements.store(out, out_rest, last, rest < count)


class Operands(NamedTuple):
    out: DType  # and the addend
    x: DType
    y: DType


# Rotary tables multiply fp32 positions by fp64 frequencies, which is worth a single launch.
MIXED = [Operands(F64, F32, F64), Operands(F64, F64, F32)]
# Adapters are kept in fp32 and merged into 16-bit weights.
MERGED = [Operands(F16, F32, F32), Operands(BF16, F32, F32)]


def _same(*dtypes: DType) -> list[Operands]:
    return [Operands(dtype, dtype, dtype) for dtype in dtypes]


def _variant_name(operands: Operands, *traits: str) -> str:
    out, x, y = (dtype.name for dtype in operands)
    dtypes = [x, y] if x != y else [x] if x == out else [x, "into", out]
    return "_".join([*dtypes, *filter(None, traits)])


def _dtypes(operands: Operands) -> dict[str, DType]:
    return operands._asdict() | {"addend": operands.out}


def _tiled(operands: Operands, tile: Tile, rank: int = 2, adds: bool = False) -> Variant:
    dtype = operands.out
    vector, index32 = tile.vector(dtype), rank < MAX_DIMS // 2
    multiples, equal = indexing.vector_hints("x_dims", "y_dims", rank, vector, (0, 2)[: 1 + adds])
    multiples |= dict.fromkeys(("out", "addend"), vector * dtype.size)
    traits = tile.label(dtype), f"rank{rank}" * (rank > 2), "index64" * (not index32), "add" * adds
    blocks = {"BLOCK_X": tile.lines, "BLOCK_Y": tile.width(dtype)}
    # For an occupancy of sixteen programs with vectors at rank 4, and four with 64-bit indexing.
    registers = 32 if rank == 4 and vector > 1 else 128 if not index32 and dtype.size < 16 else None
    return Variant(
        _variant_name(operands, *traits),
        _dtypes(operands),
        blocks | {"ADDS": adds, "VECTOR": vector, "COMPLEX": dtype.is_complex},
        tile.warps,
        ranks={"x_dims": rank, "y_dims": rank},
        multiples=multiples | {"out_batch_stride": vector, "y_count": vector},
        equal=equal,
        index32=index32,
        registers=registers,
    )


def _tiled_variants() -> Iterator[Variant]:
    usual, few_x = Tile(16, 32, warps=4), Tile(4, 128, warps=4)
    # For odd rows where x is too short for the flat kernel to pay for its set-up.
    odd, odd_short_y = Tile(4, 512, warps=4, vectors=False), Tile(32, 64, warps=4, vectors=False)
    plain = Tile(8, 512, warps=4, vectors=False)
    for operands in _same(*ALL):
        yield _tiled(operands, usual if operands.out.vector > 1 else Tile(8, 128, warps=4))
    for operands in _same(*COMMON):
        short_y = Tile(64, 4, warps=4 // operands.out.size)
        yield from (_tiled(operands, tile) for tile in (few_x, short_y, odd, odd_short_y))
        yield _tiled(operands, usual, rank=4)
    for operands in _same(*ALL):
        yield _tiled(operands, plain, rank=4)
    for operands in MIXED:
        yield _tiled(operands, Tile(32, 16, warps=4))
        yield _tiled(operands, Tile(16, 32, warps=4, vectors=False))
    two_x = Tile(2, 512, warps=4, vectors=False)
    yield from (_tiled(operands, two_x) for operands in _same(F64, C64))
    yield from (_tiled(operands, two_x, adds=True) for operands in _same(F64, C64, C128))
    for operands in _same(*COMMON) + MERGED:
        tiles = [Tile(8, 32, warps=4), Tile(8, 128, warps=8), odd, *[few_x] * (operands.out != F32)]
        yield from (_tiled(operands, tile, adds=True) for tile in tiles)
    for operands in _same(*ALL) + MERGED:
        yield _tiled(operands, Tile(8, 256, warps=4, vectors=False), MAX_DIMS // 2, adds=True)


def _flat(
    operands: Operands,
    batches: bool = False,
    adds: bool = False,
    downward: bool = False,
    short: bool = False,
) -> Variant:
    """For a dense `out` of up to four dimensions, as any two matrices make, or a batch of those."""
    dtype, warps = operands.out, 4
    vector = dtype.vector
    # About 32 loads of the factors are in flight in each thread.
    across = Tile(min(4 if short else 8, 32 // vector // (1 + batches)), WARP_SIZE * warps, warps)
    tile = Tile(WARP_SIZE, max(8, 32 // vector), warps) if downward else across
    blocks = {"BLOCK": tile.width(dtype), "ROWS": tile.lines, "VECTOR": vector}
    forms = {"BATCHES": batches, "DOWNWARD": downward, "ADDS": adds}
    traits = "batches" * batches, "downward" * downward, "short" * short, "add" * adds
    return Variant(
        _variant_name(operands, *traits),
        _dtypes(operands),
        blocks | forms | {"COMPLEX": dtype.is_complex},
        warps,
        ranks={"dims": 6 if batches else 4},
        multiples=dict.fromkeys(("out", "addend"), VECTOR_BYTES)
        | dict.fromkeys(("period", "out_step"), vector),
        equal={"dense": 1} if batches else {"dense": 1, "y_step": 0},
        index32=True,
    )


def _flat_of_any_rank(operands: Operands, dense: bool, adds: bool) -> Variant:
    """With few ROWS, since the outermost of many dimensions is short. Only `dense` has vectors."""
    vector, warps = operands.out.vector if dense else 1, 4
    block, rows = WARP_SIZE * warps * max(vector, 2), 2 if dense else 4
    forms = {"BATCHES": False, "DOWNWARD": False, "ADDS": adds, "COMPLEX": operands.out.is_complex}
    return Variant(
        _variant_name(operands, f"rank{MAX_DIMS}" if dense else "strided", "add" * adds),
        _dtypes(operands),
        {"BLOCK": block, "ROWS": rows, "VECTOR": vector} | forms,
        warps,
        ranks={"dims": MAX_DIMS},
        multiples=dict.fromkeys(("out", "addend"), vector * operands.out.size)
        | dict.fromkeys(("period", "out_step"), vector),
        equal={"dense": 1, "y_step": 0} if dense else {"y_step": 0},
        index32=True,
    )


def _general(operands: Operands) -> Variant:
    forms = {"BATCHES": True, "DOWNWARD": False, "ADDS": False, "COMPLEX": operands.out.is_complex}
    return Variant(
        _variant_name(operands, "general"),
        _dtypes(operands),
        {"BLOCK": 256, "ROWS": 4, "VECTOR": 1} | forms,
        warps=8,
        ranks={"dims": MAX_DIMS},
    )


def _flat_variants() -> Iterator[Variant]:
    yield from map(_flat, _same(*ALL) + MIXED)
    yield from (_flat(operands, short=True) for operands in _same(F32))
    yield from (_flat(operands, batches=True) for operands in _same(*COMMON, F64, C64))
    yield from (
        _flat(operands, adds=True) for operands in _same(*ALL) + MERGED if operands.out != F64
    )
    yield from (_flat(operands, downward=True) for operands in _same(*COMMON, F64, C64))
    yield from (_flat_of_any_rank(each, dense=True, adds=False) for each in _same(*ALL))
    yield from (_flat_of_any_rank(each, dense=False, adds=True) for each in _same(*ALL) + MERGED)
    yield from map(_general, _same(*ALL) + MIXED)


KERNELS = [Kernel(kron_tiled, list(_tiled_variants())), Kernel(kron_flat, list(_flat_variants()))]
