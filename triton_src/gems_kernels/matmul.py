"""Batched matrix products through pointers: any architecture, strides and alignment."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER, NOT_HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, COMMON, F16, F32, DType
from aot.parameters import Batch, Dims, Index, Partials, Scalar
from gems_kernels.common import access, elements, products, split, stream
from gems_kernels.common.products import LAYOUTS, Blocks


@triton.jit
def _load(
    source: Batch, batch: tl.tensor, place: tl.tuple, sizes: tl.tuple, RUN: tl.constexpr
) -> tl.tensor:
    """The rows and columns in `place`, and zero outside."""
    row, column = place
    offsets = row[:, None] * source.row_stride + column[None, :] * source.column_stride
    # Compared before they gain an axis, so that a and b share the mask along K.
    inside = (row < sizes[0])[:, None] & (column < sizes[1])[None, :]
    return access.load(products.matrix(source, batch), offsets, inside, RUN)


@triton.jit
def _load_step(operands: tl.tuple, k: tl.tensor, end: tl.tensor, RUNS: tl.constexpr) -> tl.tuple:
    """The tiles of a and b for the terms `k`, which are zero from `end` on."""
    a, b, batch, i, j, rows, columns = operands
    left = _load(a, batch, (i, k), (rows, end), RUNS[0])
    return left, _load(b, batch, (k, j), (end, columns), RUNS[1])


@triton.jit
def matmul(
    out: Batch,
    a: Batch,
    b: Batch,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    rows: Index,
    columns: Index,
    depth: Index,
    order: Dims,
    out_partials: Partials,
    chunk: Index,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    STRIDED: tl.constexpr,
    A_VECTOR: tl.constexpr,
    B_VECTOR: tl.constexpr,
    OUT_VECTOR: tl.constexpr,
    SPLIT: tl.constexpr,
    PARTS: tl.constexpr,
    PREFETCH: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b. A program takes `chunk` steps of one tile.

    Only with PARTS may that be fewer than all, and its sums be one part of the result's. fp32 goes
    to the tensor cores with SPLIT, and otherwise to fused multiply-adds. Triton cannot load scalars
    of 16 bits ahead of their step, so PREFETCH does that by hand.

    An operand's lanes follow the stride that is compiled in as 1, which TRANSPOSED and VECTOR
    describe to the plan. With STRIDED there may be none, and scalars are read along the rows.
    """
    batch, m, n = products.place(tl.program_id(0).to(rows.dtype), order, BLOCK_M, BLOCK_N)
    i, j = m + tl.arange(0, BLOCK_M), n + tl.arange(0, BLOCK_N)
    part = tl.program_id(1).to(rows.dtype)
    first, last = part * chunk, tl.minimum((part + 1) * chunk, tl.cdiv(depth, BLOCK_K))
    terms = (first * BLOCK_K, tl.minimum(last * BLOCK_K, depth))
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    if BLOCK_K == 1:
        sums = products.sum_terms(sums, a, b, batch, (i, j), (rows, columns), terms)
    else:
        RUNS: tl.constexpr = (STRIDED if A_VECTOR == 1 else 0, STRIDED if B_VECTOR == 1 else 0)
        operands, k = (a, b, batch, i, j, rows, columns), tl.arange(0, BLOCK_K).to(rows.dtype)
        if PREFETCH:
            ahead = _load_step(operands, k + terms[0], terms[1], RUNS)
        for step in range(first, last):
            if PREFETCH:
                left, right = ahead
                ahead = _load_step(operands, k + (step + 1) * BLOCK_K, terms[1], RUNS)
            else:
                left, right = _load_step(operands, k + step * BLOCK_K, depth, RUNS)
            if SPLIT:
                sums += split.dot(split.pieces(left), split.pieces(right))
            else:
                sums = tl.dot(left, right, sums, input_precision="ieee")
        if SPLIT:
            sums = split.result(sums, a, b, batch, (i, j), (rows, columns), terms)

    result = sums * alpha.real.to(tl.float32)
    if elements.present(bias.data) & (part == 0):
        bias_scale = beta.real.to(tl.float32)
        if bias.row_stride == 0:
            result += bias_scale * products.bias_row(bias, batch, j, columns)
        else:
            offsets = i[:, None] * bias.row_stride + j[None, :] * bias.column_stride
            wanted = (i < rows)[:, None] & (j < columns)[None, :]
            (tile,) = elements.load(products.matrix(bias, batch), offsets, wanted, False, RUN=1)
            result += bias_scale * tile
    # Formed after the bias's mask rather than shared with it, which would take many registers.
    inside = (i < rows)[:, None] & (j < columns)[None, :]
    if PARTS and elements.present(out_partials.data):
        index = (batch.to(tl.int64) * rows + i[:, None]) * columns + j[None, :]
        slots = part * out_partials.part_stride + index * out_partials.element_stride
        elements.store(out_partials.data, slots, (result,), inside, RUN=1)
    else:
        offsets = i[:, None] * out.row_stride + j[None, :] * out.column_stride
        elements.store(products.matrix(out, batch), offsets, (result,), inside, RUN=1)


def _vector(dtype: DType, letter: str) -> int:
    """Elements in one access."""
    return {"v": dtype.vector, "p": 2}.get(letter, 1)


def _hints(dtype: DType, layout: str, access: str) -> tuple[dict[str, int], dict[str, int]]:
    """A variant's `multiples` and `equal`."""
    a_transposed, b_transposed = LAYOUTS[layout]
    tensors = [
        ("a", a_transposed, "rows", "depth"),
        ("b", b_transposed, "depth", "columns"),
        ("out", False, "rows", "columns"),
    ]
    multiples: dict[str, int] = {}
    equal = {}
    for (name, transposed, height, width), letter in zip(tensors, access, strict=True):
        unit, other, run = ("row", "column", height) if transposed else ("column", "row", width)
        if letter != "x":
            equal[f"{name}.{unit}_stride"] = 1
        if (vector := _vector(dtype, letter)) > 1:
            counts = (f"{name}.batch_stride", f"{name}.{other}_stride", run)
            multiples |= {count: max(multiples.get(count, 1), vector) for count in counts}
            multiples[f"{name}.data"] = vector * dtype.size
    return multiples, equal


def _variant(
    dtype: DType,
    layout: str,
    access: str,
    blocks: Blocks,
    archs: tuple[int, ...] = HOPPER,
    *,
    parts: bool = False,
    prefetch: bool = False,
    fma: bool = False,
) -> Variant:
    """`access` has a letter for a, b and out: by vectors, pairs, contiguous scalars, or any."""
    general = access == "xxx"
    vectors = (_vector(dtype, letter) for letter in access)
    constants = blocks.constants | {"PARTS": parts, "PREFETCH": prefetch}
    constants |= zip(("A_TRANSPOSED", "B_TRANSPOSED"), LAYOUTS[layout], strict=True)
    constants |= zip(("A_VECTOR", "B_VECTOR", "OUT_VECTOR"), vectors, strict=True)
    # Fused multiply-adds would take twice the registers to read their small a along its rows.
    constants["STRIDED"] = int("x" in access[:2] and not fma)
    constants["SPLIT"] = dtype == F32 and blocks.k > 1 and not fma
    multiples, equal = _hints(dtype, layout, access)
    return Variant(
        f"{dtype.name}_general" if general else f"{dtype.name}_{layout}_{blocks.label}_{access}",
        dict.fromkeys(("out", "a", "b", "bias"), dtype) | {"out_partials": F32},
        constants,
        blocks.warps,
        ranks={"order": products.ORDER_RANK},
        multiples=multiples,
        equal=equal,
        narrow=not general,
        registers=blocks.registers,
        stages=blocks.stages,
        archs=archs,
    )


def _16_bit(dtype: DType) -> Iterator[Variant]:
    for layout in LAYOUTS:
        variant = partial(_variant, dtype, layout)
        yield variant("vvv", Blocks(128, 128, 64, 8, stages=3, registers=128), EVERY_GPU)
        yield variant("vvv", Blocks(64, 64, 64, 4, stages=4, registers=128), EVERY_GPU, parts=True)
        yield variant("vvv", Blocks(32, 32, 64, 2, stages=2, registers=96))
        yield variant("pps", Blocks(128, 128, 64, 8, stages=3))
        yield variant("pps", Blocks(64, 64, 64, 4, stages=3, registers=128))
        yield variant("ppp", Blocks(128, 128, 32, 8, stages=2, registers=128))
        if layout == "tn":  # otherwise its runs along the depth are too short
            yield variant("sss", Blocks(128, 256, 32, 8, stages=1), prefetch=True)
        yield variant("sss", Blocks(128, 128, 64, 8, stages=1), prefetch=True)
        yield variant("sss", Blocks(64, 64, 64, 4, stages=1), EVERY_GPU, parts=True, prefetch=True)
        yield variant("sss", Blocks(64, 128, 16, 4, stages=1), prefetch=True)
        yield variant("sss", Blocks(32, 32, 32, 2, stages=1))
    # With b along the depth: few rows and columns, and shallow products with odd rows.
    for layout in ("nt", "tt"):
        yield _variant(dtype, layout, "vvv", Blocks(16, 16, 64, 1, stages=2))
        yield _variant(dtype, layout, "sss", Blocks(128, 64, 16, 4, stages=1), prefetch=True)
    yield _variant(dtype, "nt", "sss", Blocks(64, 64, 16, 4, stages=1), prefetch=True)
    # kron_linear's chain: a small matrix applied to many, its gradient, and a large one's gradient.
    yield _variant(dtype, "nn", "xvv", Blocks(16, 128, 16, 1, stages=1))
    yield _variant(dtype, "nn", "xss", Blocks(16, 64, 16, 1, stages=1))
    yield _variant(dtype, "nt", "vvx", Blocks(16, 16, 128, 1, stages=3))
    yield _variant(dtype, "tn", "vvv", Blocks(128, 128, 32, 4, stages=5), parts=True)
    # Attention over an odd number of tokens: the scores, then their products with anything else.
    yield _variant(dtype, "nt", "vvs", Blocks(64, 128, 64, 4, stages=1))
    yield _variant(dtype, "nt", "vvs", Blocks(64, 32, 64, 4, stages=1, registers=64))
    for layout in ("nn", "tn"):
        yield _variant(dtype, layout, "svv", Blocks(64, 64, 64, 4, stages=3, registers=128))


def _fp32() -> Iterator[Variant]:
    for layout in LAYOUTS:
        variant = partial(_variant, F32, layout)
        if layout.startswith("t"):  # a is column-major
            yield variant("vvv", Blocks(128, 64, 16, 4, stages=4, registers=168))
        else:
            yield variant("vvv", Blocks(128, 64, 32, 8, stages=3, registers=128))
        archs = NOT_HOPPER if layout.startswith("t") else EVERY_GPU  # there scalars are faster
        yield variant("vvv", Blocks(64, 64, 32, 4, stages=3, registers=128), archs, parts=True)
        yield variant("vvv", Blocks(16, 16, 16, 1, stages=2, registers=64))
        yield variant("sss", Blocks(128, 128, 16, 8, stages=1), prefetch=True)
        yield variant("sss", Blocks(128, 64, 32, 8, stages=1), prefetch=True)
        yield variant("sss", Blocks(64, 64, 32, 4, stages=1), parts=True, prefetch=True)
        yield variant("sss", Blocks(32, 32, 64, 4, stages=1), parts=True, prefetch=True)
        yield variant("sss", Blocks(32, 32, 32, 2, stages=1), EVERY_GPU, parts=True)
        yield variant("sss", Blocks(16, 16, 16, 1, stages=1))
    yield _variant(F32, "nt", "vvs", Blocks(64, 64, 32, 4, stages=2, registers=128))
    yield _variant(F32, "nt", "vvs", Blocks(32, 32, 32, 2, stages=3, registers=128))
    # With few rows, splitting b costs more than the tensor cores save, unless b is column-major.
    yield _variant(F32, "nt", "vvv", Blocks(16, 128, 32, 4, stages=3))
    yield _variant(F32, "nn", "vvv", Blocks(16, 128, 32, 4, stages=3), fma=True)
    for layout in ("nn", "tn"):
        yield _variant(F32, layout, "svv", Blocks(32, 128, 16, 4, stages=2), fma=True)
        yield _variant(F32, layout, "sss", Blocks(32, 128, 16, 4, stages=3), fma=True)
        yield _variant(F32, layout, "vvv", Blocks(32, 32, 32, 2, stages=3, registers=128))
    yield _variant(F32, "tn", "vvv", Blocks(32, 64, 16, 2, stages=3), fma=True)
    yield _variant(F32, "tn", "vvv", Blocks(128, 32, 16, 4, stages=3), fma=True)
    # kron_linear's chain: a small matrix applied to many.
    yield _variant(F32, "nn", "xvv", Blocks(16, 128, 16, 2, stages=1), fma=True)
    # Small results of a long depth.
    for layout in ("nn", "nt"):
        yield _variant(F32, layout, "vvv", Blocks(16, 16, 64, 1, stages=3))
    for layout in ("nt", "tt"):
        yield _variant(F32, layout, "sss", Blocks(32, 32, 16, 1, stages=3))


def _variants() -> Iterator[Variant]:
    yield from (*_16_bit(F16), *_16_bit(BF16), *_fp32())
    for dtype in COMMON:
        # A depth of a few terms, which would leave most of a tensor core's step empty.
        yield _variant(dtype, "nn", "xxv", Blocks(16, 256, 1, 4, stages=1), EVERY_GPU)
        rows, warps = (8, 2) if dtype == F32 else (32, 4)
        yield _variant(dtype, "nn", "xxs", Blocks(rows, 128, 1, warps, stages=1))
        yield _variant(dtype, "nn", "xxx", Blocks(64, 64, 32, 4, stages=1), EVERY_GPU, parts=True)


KERNELS = [Kernel(matmul, list(_variants()))]
