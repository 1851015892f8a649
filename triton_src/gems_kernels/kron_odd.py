"""Kronecker products in 16 bits whose rows are not 16-byte aligned, still written by vectors."""

from __future__ import annotations

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, DType
from aot.parameters import Dims, Index, Pointer
from gems_kernels.common import indexing, stream, vectors
from gems_kernels.common.tiles import WARP_SIZE

VECTOR = vectors.LENGTH
RANK = 3  # of each factor's rows


@triton.jit
def kron_odd(
    out: Pointer,
    x: Pointer,
    y: Pointer,
    length: Index,
    run_dims: Dims,
    x_rows: Index,
    x_dims: Dims,
    y_dims: Dims,
    chunk: Index,
    BLOCK: tl.constexpr,
    SPANS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Each row of x and row of y make a run of `length` contiguous elements of `out`.

    A program writes BLOCK vectors of the runs that one row of y makes with `chunk` rows of x. Which
    elements fall in a vector depends on the run's misalignment, so a thread keeps the 15 of y that
    might. The first program of each run also writes its ragged ends. With SPANS a run has several
    elements of x, each for 15 or more of y, and otherwise one. The strides of `run_dims` are (out,
    x, y), and the others' are (out, factor).
    """
    v, y_row = indexing.split_program(tl.cdiv(length, VECTOR), BLOCK)
    run_offset, y_offset = indexing.locate(y_row, y_dims)[:2]
    lowest = v * VECTOR - (VECTOR - 1)
    e = tl.arange(0, 2 * VECTOR)
    ends = tl.where(e < VECTOR, e, length - 2 * VECTOR + e)
    x_ends, y_ends = indexing.locate(ends, run_dims)[1:]
    has_ends = tl.program_id(0) % tl.cdiv(tl.cdiv(length, VECTOR), BLOCK) == 0
    # The window starts in segment `j` of the run, at element `q`, and may end in the next.
    size, y_stride = run_dims[0].size, run_dims[0].strides[2]
    j = tl.maximum(lowest, 0) // size if SPANS else 0
    q = lowest - j * size
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    window: tl.tuple = ()
    for w in tl.static_range(2 * VECTOR - 1):
        place = tl.where(q + w < size, q + w, q + w - size) if SPANS else q + w
        wanted = (lowest + w >= 0) & (lowest + w < length)
        window += (tl.load(y + (y_offset + place * y_stride), wanted).to(tl.float32),)
    at_ends = tl.load(y + (y_offset + y_ends)).to(tl.float32)

    first = tl.program_id(1) * chunk
    for x_row in tl.range(first, tl.minimum(first + chunk, x_rows), 1):
        row_offset, x_offset = indexing.locate(x_row, x_dims)[:2]
        run = out + (run_offset + row_offset)
        shift = vectors.misalignment(run, VECTOR)
        if SPANS:
            own = x + (x_offset + j * run_dims[1].strides[1])
            before = tl.load(own, j * size < length).to(tl.float32)
            after = tl.load(own + run_dims[1].strides[1], (j + 1) * size < length).to(tl.float32)
            x_at_ends = tl.load(x + (x_offset + x_ends)).to(tl.float32)
        else:
            before = tl.load(x + x_offset).to(tl.float32)
            x_at_ends = before
        start = v * VECTOR - shift
        whole = (start >= 0) & (start + VECTOR <= length)
        for s in tl.static_range(VECTOR):
            if shift == s:
                values: tl.tuple = ()
                for w in tl.static_range(VECTOR - 1 - s, 2 * VECTOR - 1 - s):
                    factor = tl.where(q + w < size, before, after) if SPANS else before
                    values += (factor * window[w],)
                vectors.store(run + start, values, whole)
        if has_ends:
            head, tail = -shift & VECTOR - 1, shift + length & VECTOR - 1
            ragged = tl.where(e < VECTOR, e < head, e >= 2 * VECTOR - tail)
            tl.store(run + ends, (x_at_ends * at_ends).to(out.dtype.element_ty), ragged)


def _variant(dtype: DType, spans: bool, vectors_each: int, registers: int) -> Variant:
    block = WARP_SIZE * vectors_each
    return Variant(
        f"{dtype.name}_{block * dtype.vector}" + "_spans" * spans,
        dict.fromkeys(("out", "x", "y"), dtype),
        {"BLOCK": block, "SPANS": spans},
        warps=1,
        ranks={"run_dims": 1 + spans, "x_dims": RANK, "y_dims": RANK},
        index32=True,
        registers=registers,
    )


# A step with SPANS has so much to work out that a thread should write several vectors.
_SHAPES = (False, 1, 64), (True, 2, 80), (True, 4, 128)

KERNELS = [Kernel(kron_odd, [_variant(dtype, *each) for dtype in (F16, BF16) for each in _SHAPES])]
