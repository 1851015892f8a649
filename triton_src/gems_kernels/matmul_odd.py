"""16-bit products on Hopper in which one large matrix has rows that are not 16-byte aligned.

That is attention's matrix of scores, at most lengths. Each kernel here still moves it by vectors.
The other operand is small, and TMA loads it from any row. One narrow product, of scalar loads,
serves the elements that the vectors leave out.
"""

from __future__ import annotations

from collections.abc import Iterable

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16
from aot.parameters import Batch, Descriptor, Dims, Index, Scalar
from gems_kernels.common import access, elements, indexing, products, stream, vectors
from gems_kernels.common.products import Blocks, Operands

VECTOR = vectors.LENGTH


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
    b_tiles: Descriptor,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    order: Dims,
    chunk: Index,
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
    class, and shifts its `chunk` tiles of columns until each starts on a multiple of CLASSES.
    `order` gives its batch, its first row and its first tile.
    """
    batch, m, first = indexing.locate(tl.program_id(0), order)
    t, k = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_K)
    i = m + CLASSES * t
    row = products.matrix(out, batch) + m * out.row_stride
    shift = vectors.misalignment(row, CLASSES)
    low, high = tl.cdiv(shift, VECTOR) * VECTOR, (columns + shift) // VECTOR * VECTOR
    row_offsets = (t * (CLASSES * out.row_stride))[:, None]
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    if a_is_aligned != 0:
        offsets = i[:, None] * a.row_stride + k[None, :]
        inside = (i < rows)[:, None] & (k < size_k // VECTOR * VECTOR)[None, :]
        left = access.load(products.matrix(a, batch), offsets, inside, VECTOR)
    else:
        left = products.load(a, batch, i, k, rows, size_k, RUN=1)
    if first == 0:
        ends = _ragged_ends(low - shift, high - shift, columns)
        tile = scale * tl.dot(left, products.load(b, batch, k, ends, size_k, columns))
        tile += bias_scale * products.bias_row(bias, batch, ends, columns)
        wanted = (i < rows)[:, None] & (ends < columns)[None, :]
        access.store(row, row_offsets + ends[None, :], tile.to(b_tiles.dtype), wanted, RUN=1)
    last = tl.minimum((first + chunk) * BLOCK_N, high)
    for n in tl.range(first * BLOCK_N, last, BLOCK_N, num_stages=STAGES):
        v = n + tl.arange(0, BLOCK_N)
        values = scale * tl.dot(left, products.load_by_tma(b_tiles, batch, 0, n - shift, True))
        if elements.present(bias.data):
            values += bias_scale * products.bias_row(bias, batch, tl.maximum(v - shift, 0), columns)
        whole = (i < rows)[:, None] & ((v >= low) & (v < high))[None, :]
        access.store(
            row, row_offsets + (v - shift)[None, :], values.to(b_tiles.dtype), whole, VECTOR
        )


@triton.jit
def _product_of_ends(
    operands: Operands, k: tl.tensor, size_k: Index, A_RUN: tl.constexpr
) -> tl.tensor:
    a, b, batch, i, j, rows, columns = operands
    left = products.load(a, batch, i, k, rows, size_k, A_RUN)
    return tl.dot(left, products.load(b, batch, k, j, size_k, columns))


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
    b_tiles: Descriptor,
    alpha: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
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
    row and its first column.
    """
    batch, m, n = indexing.locate(tl.program_id(0), order)
    t, k = tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_K)
    i = m + CLASSES * t
    operands = Operands(a, b, batch, i, n + tl.arange(0, BLOCK_N), rows, columns)
    row = products.matrix(a, batch) + m * a.row_stride
    head = -vectors.misalignment(row, VECTOR) & VECTOR - 1
    body = (size_k - head) // VECTOR * VECTOR
    whole = body // BLOCK_K * BLOCK_K
    first = tl.multiple_of(row + head, 16)
    offsets = (t * (CLASSES * a.row_stride))[:, None] + k[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    sums = _product_of_ends(operands, _ragged_ends(head, head + body, size_k), size_k, A_RUN=1)
    for start in range(0, whole, BLOCK_K):
        left = tl.load(
            first + start + offsets, (i < rows)[:, None] & (k < whole - start)[None, :], 0
        )
        sums = tl.dot(left, products.load_by_tma(b_tiles, batch, head + start, n, False), sums)
    # In the last, partial step b is cut short too: an infinity there must not meet a's zeros.
    rest = k < body - whole
    left = tl.load(first + whole + offsets, (i < rows)[:, None] & rest[None, :], 0)
    right = products.load_by_tma(b_tiles, batch, head + whole, n, False)
    sums = tl.dot(left, tl.where(rest[:, None], right, tl.zeros_like(right)), sums)
    _store(out, operands, sums * alpha.real.to(tl.float32), out_is_aligned)


@triton.jit
def matmul_odd_columns(
    out: Batch,
    a: Batch,
    b: Batch,
    b_tiles: Descriptor,
    alpha: Scalar,
    rows: Index,
    columns: Index,
    size_k: Index,
    order: Dims,
    out_is_aligned: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The same for a column-major a. Its columns meet in one sum, so each is shifted in registers.

    The vectors that cover a column reach into its neighbours. So the first and last columns are
    left to scalar loads, and `b_tiles` lacks their rows.
    """
    batch, m, n = indexing.locate(tl.program_id(0), order)
    i, j, k = m + tl.arange(0, BLOCK_M), n + tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)
    operands = Operands(a, b, batch, i, j, rows, columns)
    base, inner = products.matrix(a, batch) + m, size_k - 2
    starts = (1 + k) * a.column_stride
    shifts = vectors.misalignment(base, VECTOR) + starts & VECTOR - 1
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    ahead = vectors.load_cover(
        base, starts, shifts, tl.where(k < inner, rows - m, -VECTOR), BLOCK_M
    )
    sums = _product_of_ends(operands, _ragged_ends(1, size_k - 1, size_k), size_k, A_RUN=0)
    for start in range(0, inner, BLOCK_K):
        left = vectors.shifted(ahead, shifts, b_tiles.dtype)
        lengths = tl.where(start + BLOCK_K + k < inner, rows - m, -VECTOR)
        following = starts + (start + BLOCK_K) * a.column_stride
        ahead = vectors.load_cover(base, following, shifts, lengths, BLOCK_M)
        sums = tl.dot(left.T, products.load_by_tma(b_tiles, batch, start, n, False), sums)
    _store(out, operands, sums * alpha.real.to(tl.float32), out_is_aligned)


def _variants(layout: str, tiles: Iterable[Blocks], classes: int = 0) -> list[Variant]:
    a_transposed, b_transposed = products.LAYOUTS[layout]
    equal = {f"a.{'row' if a_transposed else 'column'}_stride": 1}
    equal[f"b.{'row' if b_transposed else 'column'}_stride"] = 1
    tensors = ["out", "a", "b", "b_tiles"]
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
            equal=equal,
            index32=True,
            registers=blocks.registers,
            stages=blocks.stages,
            boxes={"b_tiles": blocks.boxes(layout)["b"]},
            archs=HOPPER,
        )
        for dtype in (F16, BF16)
        for blocks in tiles
    ]


# The first two have a tile for heads of 128, and one for heads of 64. Stores gain from whole
# sectors, and so take 16 classes.
_OUT = Blocks(128, 64, 128, 8, stages=3, registers=128), Blocks(64, 64, 64, 4, 3, registers=96)
_ROWS = Blocks(128, 128, 64, 8, stages=3, registers=128), Blocks(64, 64, 64, 4, 3, registers=128)
_COLUMNS = Blocks(128, 128, 32, 8, stages=3, registers=128), Blocks(64, 128, 64, 4, 3, 168)

KERNELS = [
    Kernel(matmul_odd_out, _variants("nt", _OUT, classes=16)),
    Kernel(matmul_odd_rows, _variants("nn", _ROWS, classes=8)),
    Kernel(matmul_odd_columns, _variants("tn", _COLUMNS)),
]
