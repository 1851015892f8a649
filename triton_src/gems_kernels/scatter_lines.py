"""gather's gradient, summed in shared memory, so that each element of it is written once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import COMMON, F32, I32, I64, DType
from aot.parameters import Dims, Index, Pointer
from gems_kernels.common import elements, indexing, lookup, stream, table
from gems_kernels.common.tiles import WARP_SIZE


@triton.constexpr_function
def _bits(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


@triton.jit
def _line_and_lane(
    thread: tl.tensor, THREADS: tl.constexpr, line_bits: Index, across: tl.tensor
) -> tl.tuple:
    """Shares THREADS among 2**line_bits lines. With `across`, neighbours get neighbouring lines."""
    shift = tl.where(across, line_bits, _bits(THREADS) - line_bits)
    fast, slow = thread & ((1 << shift) - 1), thread >> shift
    return tl.where(across, fast, slow), tl.where(across, slow, fast)


@triton.jit
def scatter_lines(
    out: Pointer,
    sums: Pointer,
    index: Pointer,
    grad: Pointer,
    count: Index,
    dims: Dims,
    terms: Index,
    grad_stride: Index,
    index_stride: Index,
    size: Index,
    out_stride: Index,
    out_run: Index,
    line_bits: Index,
    lanes_across: Index,
    window: Index,
    chunk: Index,
    THREADS: tl.constexpr,
    SLOTS: tl.constexpr,
    UNROLL: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """A program owns `window` elements of 2**line_bits lines, and reads `chunk` of their terms.

    A line runs along the gathered dimension: `terms` long in grad and index, `size` long in out.
    `dims` has the `count` lines' strides in (grad, index, out). Lanes run along a line, or across
    the lines where memory does; that way, out is aligned runs of `out_run` elements. Where a chunk
    is not all the terms, the program adds to `sums`, which is laid out as out is.
    """
    lines, lanes, across = 1 << line_bits, THREADS >> line_bits, lanes_across != 0
    groups = (count + lines - 1) >> line_bits
    first_line, start = tl.program_id(0) % groups * lines, tl.program_id(0) // groups * window
    length = tl.minimum(window, size - start)
    line_pitch, pitch = tl.where(across, 1, window), tl.where(across, lines, 1)
    thread = tl.arange(0, THREADS)
    totals = table.allocate(SLOTS)
    for first in range(0, lines * window, table.QUAD * THREADS):
        table.clear_quads(totals, thread * table.QUAD + first)
    tl.debug_barrier()

    line, lane = _line_and_lane(thread, THREADS, line_bits, across)
    grad_offsets, index_offsets, _ = indexing.locate(first_line + line, dims)
    first_term = tl.program_id(1) * chunk
    last_term = tl.minimum(first_term + chunk, terms)
    end = tl.where(first_line + line < count, last_term, 0)
    # A thread holds back its sum until the slot changes: indices tend to collide in runs.
    held, total = tl.full((THREADS,), -1, tl.int32), tl.zeros((THREADS,), tl.float32)
    out_of_range = tl.zeros((THREADS,), tl.int1)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    for first in range(first_term, last_term, UNROLL * lanes):
        loaded: tl.tuple = ()
        for turn in tl.static_range(UNROLL):
            term = lane + first + turn * lanes
            pick = tl.load(index + index_offsets + term * index_stride, term < end, other=0)
            value = tl.load(grad + grad_offsets + term * grad_stride, term < end, other=0)
            loaded += ((pick, value, term < end),)
        for turn in tl.static_range(UNROLL):
            pick, value, wanted = loaded[turn]
            position, valid, invalid = lookup.check(pick, size, wanted)
            out_of_range |= invalid
            ours = valid & (position >= start) & (position < start + length)
            slot = tl.where(ours, line * line_pitch + (position - start) * pitch, -1)
            table.add(totals, held, total, (slot != held) & (held >= 0))
            held, total = slot, tl.where(slot == held, total, 0) + value.to(tl.float32)
    table.add(totals, held, total, held >= 0)
    tl.debug_barrier()

    line, lane = _line_and_lane(thread * VECTOR, VECTOR * THREADS, line_bits, across)
    _, _, out_offsets = indexing.locate(first_line + line, dims)
    out_offsets += start * out_stride
    RUN: tl.constexpr = 0 if VECTOR == 1 else VECTOR
    for first in range(0, length, VECTOR * lanes):
        position = lane + first
        inside = (position < length) & (first_line + line < count)
        slots = tl.where(inside, line * line_pitch + position * pitch, 0)
        values = table.read(totals, slots, VECTOR)
        offsets = (out_offsets + position * out_stride)[:, None] + tl.arange(0, VECTOR)[None, :]
        if elements.present(sums):
            elements.accumulate(sums, offsets, (values,), inside[:, None], RUN)
        else:
            elements.store(out, offsets, (values,), inside[:, None], RUN)
    lookup.insist(out_of_range)


def _variant(
    dtype: DType, index: DType, warps: int, slots: int, vector: int, archs: tuple[int, ...] = HOPPER
) -> Variant:
    return Variant(
        f"{dtype.name}_{index.name}_{slots}{'_scalar' * (vector == 1)}",
        {"out": dtype, "grad": dtype, "sums": F32, "index": index},
        {"THREADS": WARP_SIZE * warps, "SLOTS": slots, "UNROLL": 4, "VECTOR": vector},
        warps,
        ranks={"dims": 3},
        multiples={"out_run": vector, "out": vector * dtype.size, "sums": vector * F32.size},
        index32=True,
        registers=40,
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    for dtype, index in itertools.product(COMMON, (I32, I64)):
        yield _variant(dtype, index, warps=4, slots=4096, vector=F32.vector)
        yield _variant(dtype, index, warps=8, slots=8192, vector=F32.vector)
        yield _variant(dtype, index, warps=8, slots=8192, vector=1, archs=EVERY_GPU)
        yield _variant(dtype, index, warps=16, slots=12288, vector=1)


KERNELS = [Kernel(scatter_lines, list(_variants()), asserts=True)]
