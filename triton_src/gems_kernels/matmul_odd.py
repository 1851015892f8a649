"""16-bit products on Hopper in which one large matrix has rows that are not 16-byte aligned.

That is attention's matrix of scores, at most lengths. Each kernel here still moves it by vectors.
One narrow product, of scalar loads, serves the elements that the vectors leave out. The operand b
is small and aligned: `b_run` is its contiguous side, with the zeros that pad it to whole vectors.
"""

from __future__ import annotations

from collections.abc import Iterable

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, VECTOR_BYTES
from aot.parameters import Batch, Dims, Index, Scalar
from gems_kernels.common import access, accumulators, elements, indexing, products, stream, vectors
from gems_kernels.common.products import Blocks, Operands

VECTOR = vectors.LENGTH
BATCHES_AHEAD = tl.constexpr(2)  # by which a's rows are prefetched


@triton.jit
def _ragged_ends(head: tl.tensor, tail: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Up to a vector of indices before `head`, and as many from `tail`. The rest are `length`."""
    e = tl.arange(0, 2 * VECTOR)
    return tl.where(e < VECTOR, tl.where(e < head, e, length), tail + e - VECTOR)


@triton.jit
def matmul_odd_out(
    out: Batch,
    a: Batch,
    b: Batch,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    b_run: Index,
    order: Dims,
    a_is_aligned: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b for a K of one step, a K-major b, and a bias of one row.

    Rows that are CLASSES apart are misaligned alike. So a program takes rows of one such residue
    class, and shifts its tiles of columns until each starts on a multiple of CLASSES. `order` gives
    its batch, its first row and its first tile. The programs along its first axis take the same
    rows' tiles in turn, and so write to the same pages of DRAM at the same time.
    """
    batch, m, part = indexing.locate(tl.program_id(0), order)
    t, k = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_K)
    i, pitch = m + CLASSES * t, CLASSES * out.row_stride
    row, height = products.matrix(out, batch) + m * out.row_stride, tl.cdiv(rows - m, CLASSES)
    shift = vectors.misalignment(row, CLASSES)
    low, high = tl.cdiv(shift, VECTOR) * VECTOR, (columns + shift) // VECTOR * VECTOR
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    if part == 0:  # a batch's programs fetch b in one burst, rather than among their writes
        later = batch + BATCHES_AHEAD
        wanted_of_a = (i < rows) & (later < order[3].size) & (a_is_aligned != 0)
        LINES: tl.constexpr = 2 * BLOCK_K // stream.LINE_BYTES
        of_a, of_b = products.matrix(a, later), products.matrix(b, batch)
        stream.prefetch_rows(of_b, i * b.column_stride, i < columns, size_k, LINES)
        stream.prefetch_rows(of_a, i * a.row_stride, wanted_of_a, size_k, LINES)
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    if a_is_aligned != 0:
        offsets = i[:, None] * a.row_stride + k[None, :]
        inside = (i < rows)[:, None] & (k < size_k // VECTOR * VECTOR)[None, :]
        left = access.load(products.matrix(a, batch), offsets, inside, VECTOR)
    else:
        left = products.load(a, batch, i, k, rows, size_k, RUN=1)
    for step in tl.range(part, tl.cdiv(high, BLOCK_N), order[0].size, num_stages=STAGES):
        n = step * BLOCK_N
        j = n - shift + accumulators.dealt_columns(BLOCK_N)
        j = tl.where(j < 0, columns, j)  # which masks it
        values = scale * tl.dot(left, products.load(b, batch, k, j, b_run, columns))
        if elements.present(bias.data):
            values += bias_scale * products.bias_row(bias, batch, j, columns)
        accumulators.store_dealt(
            row + (n - shift), pitch, values.to(left.dtype), height, low - n, high - n
        )
    if part == order[0].size - 1:  # which has the fewest tiles
        ends = _ragged_ends(low - shift, high - shift, columns)
        tile = scale * tl.dot(left, products.load(b, batch, k, ends, b_run, columns))
        tile += bias_scale * products.bias_row(bias, batch, ends, columns)
        wanted = (i < rows)[:, None] & (ends < columns)[None, :]
        access.store(row, (t * pitch)[:, None] + ends[None, :], tile.to(left.dtype), wanted, RUN=1)


@triton.jit
def _load_ends(
    operands: Operands, k: tl.tensor, size_k: Index, b_run: Index, A_RUN: tl.constexpr
) -> tl.tuple:
    a, b, batch, i, j, rows, _ = operands
    left = products.load(a, batch, i, k, rows, size_k, A_RUN)
    return left, products.load(b, batch, k, j, size_k, b_run)


@triton.jit
def _store(out: Batch, operands: Operands, sums: tl.tensor, out_is_aligned: Index) -> None:
    """By vectors, or with the lanes along whichever side of `out` is contiguous."""
    _, _, batch, i, j, rows, columns = operands
    base, values = products.matrix(out, batch), sums.to(out.data.dtype.element_ty)
    if out_is_aligned != 0:
        whole = (i < rows)[:, None] & (j < columns // VECTOR * VECTOR)[None, :]
        access.store(base, i[:, None] * out.row_stride + j[None, :], values, whole, VECTOR)
    else:
        offsets = i[:, None] * out.row_stride + j[None, :] * out.column_stride
        inside = (i < rows)[:, None] & (j < columns)[None, :]
        if out.row_stride == 1:
            access.store(base, offsets.T, values.T, inside.T, RUN=1)
        else:
            access.store(base, offsets, values, inside, RUN=1)


@triton.jit
def matmul_odd_rows(
    out: Batch,
    a: Batch,
    b: Batch,
    alpha: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    b_run: Index,
    order: Dims,
    out_is_aligned: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """alpha * a b for row-major operands, by residue classes of a's rows.

    A program steps through K from its rows' first whole vector. `order` gives its batch, its first
    row and its tile of columns.
    """
    batch, m, n = indexing.locate(tl.program_id(0), order)
    t, j, k = tl.arange(0, BLOCK_M), n * BLOCK_N + tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)
    i = m + CLASSES * t
    operands = Operands(a, b, batch, i, j, rows, columns)
    row = products.matrix(a, batch) + m * a.row_stride
    head = -vectors.misalignment(row, VECTOR) & VECTOR - 1
    body = (size_k - head) // VECTOR * VECTOR
    first = tl.multiple_of(row + head, 16)
    offsets = (t * (CLASSES * a.row_stride))[:, None] + k[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    # These arrive while the loop runs.
    ends = _ragged_ends(head, head + body, size_k)
    left_ends, right_ends = _load_ends(operands, ends, size_k, b_run, A_RUN=1)
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, body, BLOCK_K):
        inside = (i < rows)[:, None] & (k < body - start)[None, :]
        left = tl.load(first + start + offsets, inside, 0)
        sums = tl.dot(left, products.load(b, batch, head + start + k, j, head + body, b_run), sums)
    sums = tl.dot(left_ends, right_ends, sums)
    _store(out, operands, sums * alpha.real.to(tl.float32), out_is_aligned)


@triton.jit
def matmul_odd_columns(
    out: Batch,
    a: Batch,
    b: Batch,
    alpha: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    b_run: Index,
    order: Dims,
    out_is_aligned: Index,
    classes: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The same for a column-major a, whose columns are misaligned alike when `classes` apart.

    All classes meet in one sum. A program takes them in turn, from the greatest misalignment down,
    and moves its transposed sums by one place for each. That spoils the last vector of its tile.

    The vectors that cover a column reach into its neighbours. So the first and last columns are
    left to scalar loads.
    """
    batch, m, n = indexing.locate(tl.program_id(0), order)
    v, j, t = tl.arange(0, BLOCK_M), n * BLOCK_N + tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)
    base, last = products.matrix(a, batch) + m, size_k - 1
    offsets = (t * (classes * a.column_stride // VECTOR * VECTOR))[:, None] + v[None, :]
    firsts = 1 + tl.arange(0, VECTOR)
    shifts = vectors.misalignment(base + firsts * a.column_stride, VECTOR)
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    sums = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for shift in range(VECTOR - 1, -1, -1):
        sums = accumulators.next_columns(sums)
        covers = v < tl.cdiv(rows - m + shift, VECTOR) * VECTOR
        first = tl.min(tl.where(shifts == shift, firsts, last))
        for start in range(first, last, classes * BLOCK_K):
            k = start + classes * t
            window = tl.multiple_of(base + (start * a.column_stride - shift), 16)
            left = tl.load(window + offsets, (k < last)[:, None] & covers[None, :], 0)
            sums = tl.dot(products.load(b, batch, k, j, last, b_run).T, left, sums)
    operands = Operands(a, b, batch, m + v, j, tl.minimum(rows, m + BLOCK_M - VECTOR), columns)
    ends = _ragged_ends(1, last, size_k)
    left_ends, right_ends = _load_ends(operands, ends, size_k, b_run, A_RUN=0)
    sums = tl.dot(right_ends.T, left_ends.T, sums)
    _store(out, operands, sums.T * alpha.real.to(tl.float32), out_is_aligned)


def _variants(layout: str, tiles: Iterable[Blocks], classes: int = 0) -> list[Variant]:
    a_transposed, b_transposed = products.LAYOUTS[layout]
    b_unit, b_other = ("row", "column") if b_transposed else ("column", "row")
    equal = {f"a.{'row' if a_transposed else 'column'}_stride": 1, f"b.{b_unit}_stride": 1}
    multiples = dict.fromkeys(("b.batch_stride", f"b.{b_other}_stride", "b_run"), VECTOR.value)
    tensors = ["out", "a", "b"]
    if b_transposed:  # the result is the odd one
        equal |= {"bias.row_stride": 0, "out.column_stride": 1}
        tensors.append("bias")
    return [
        Variant(
            f"{dtype.name}_{blocks.label}",
            dict.fromkeys(tensors, dtype),
            blocks.constants | ({"CLASSES": classes} if classes else {}),
            blocks.warps,
            ranks={"order": 4},
            multiples=multiples | {"b.data": VECTOR_BYTES},
            equal=equal,
            index32=True,
            registers=blocks.registers,
            stages=blocks.stages,
            archs=HOPPER,
        )
        for dtype in (F16, BF16)
        for blocks in tiles
    ]


# The first two have tiles for long and short lengths at heads of 128, and one for heads of 64.
# Stores gain from whole sectors, and so take 16 classes.
_OUT = (
    Blocks(128, 64, 128, 8, stages=3, registers=128),
    Blocks(64, 128, 128, 4, stages=3, registers=168),
    Blocks(64, 128, 64, 4, stages=3, registers=128),
)
_ROWS = (
    Blocks(128, 128, 64, 8, stages=3, registers=128),
    Blocks(64, 128, 64, 4, stages=4, registers=168),
    Blocks(64, 64, 64, 4, stages=3, registers=128),
)
_COLUMNS = (Blocks(128, 64, 32, 4, stages=4, registers=168),)

KERNELS = [
    Kernel(matmul_odd_out, _variants("nt", _OUT, classes=16)),
    Kernel(matmul_odd_rows, _variants("nn", _ROWS, classes=8)),
    Kernel(matmul_odd_columns, _variants("tn", _COLUMNS)),
]
