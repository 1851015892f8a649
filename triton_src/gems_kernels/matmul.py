"""Batched matrix products through pointers: any architecture, strides and alignment."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER, NOT_HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, COMMON, F16, F32, F64, DType
from aot.parameters import Batch, Dims, Index, Partials, Scalar
from gems_kernels.common import bf16x6, elements, products, results, stream, triangle
from gems_kernels.common.products import LAYOUTS, Blocks, Operands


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
    size_k: Index,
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
    BF16X6: tl.constexpr,
    SPLIT_K: tl.constexpr,
    PREFETCH: tl.constexpr,
    GRAM: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a b. A program takes `chunk` steps of one tile.

    Only with SPLIT_K may that be fewer than all, which leaves partial sums. fp32 goes to the tensor
    cores with BF16X6, and otherwise to fused multiply-adds. Triton cannot pipeline 16-bit scalar
    loads, so PREFETCH does that by hand. With GRAM, b is a's transpose.

    An operand's lanes follow the stride that is compiled in as 1, which TRANSPOSED and VECTOR
    describe to the plan. With STRIDED there may be none, and scalars are read along the rows.
    """
    tile = tl.program_id(0).to(rows.dtype)
    corner = triangle.corner_if(GRAM, tile, order, rows, BLOCK_M, BLOCK_N)
    batch, m, n = corner
    i, j = m + tl.arange(0, BLOCK_M), n + tl.arange(0, BLOCK_N)
    split = tl.program_id(1).to(rows.dtype)
    first, last = split * chunk, tl.minimum((split + 1) * chunk, tl.cdiv(size_k, BLOCK_K))
    first_k, last_k = first * BLOCK_K, tl.minimum(last * BLOCK_K, size_k)
    operands = Operands(a, b, batch, i, j, rows, columns)
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    (sums,) = elements.zeros((BLOCK_M, BLOCK_N), out.data, COMPLEX=False)
    if BLOCK_K == 1:
        sums = products.sum_terms(sums, operands, first_k, last_k)
    else:
        A_RUN: tl.constexpr = STRIDED if A_VECTOR == 1 else 0
        B_RUN: tl.constexpr = STRIDED if B_VECTOR == 1 else 0
        k = tl.arange(0, BLOCK_K).to(rows.dtype)
        if PREFETCH:
            ahead = products.load_step(operands, k + first_k, last_k, A_RUN, B_RUN)
        for step in range(first, last):
            if PREFETCH:
                left, right = ahead
                ahead = products.load_step(operands, k + (step + 1) * BLOCK_K, last_k, A_RUN, B_RUN)
            else:
                left, right = products.load_step(operands, k + step * BLOCK_K, size_k, A_RUN, B_RUN)
            if BF16X6:
                sums += bf16x6.dot(bf16x6.pieces(left), bf16x6.pieces(right))
            else:
                sums = tl.dot(left, right, sums, input_precision="ieee", out_dtype=sums.dtype)
        if BF16X6:
            BY_VECTORS: tl.constexpr = A_VECTOR > 1 and B_VECTOR > 1
            sums = bf16x6.result(sums, operands, first_k, last_k, BLOCK_K, BY_VECTORS)

    if GRAM and BF16X6:
        sums = results.made_symmetric(corner, sums)
    result = results.Result(out, bias, alpha, beta, rows, columns, out_partials, split)
    results.store_slices(result, corner, sums, m != n if GRAM else None, BLOCK_N, SPLIT_K)


class By(Enum):
    """How a tensor is read or written. The value is its letter in a variant's name."""

    VECTORS = "v"  # of 16 bytes
    PAIRS = "p"
    SCALARS = "s"  # along a stride of 1
    STRIDES = "x"  # scalars, at any strides

    def elements(self, dtype: DType) -> int:
        """In one access."""
        return {By.VECTORS: dtype.vector, By.PAIRS: 2}.get(self, 1)


class Access(NamedTuple):
    a: By
    b: By
    out: By


ALIGNED = Access(a=By.VECTORS, b=By.VECTORS, out=By.VECTORS)
ODD_A = ALIGNED._replace(a=By.SCALARS)
ODD_OUT = ALIGNED._replace(out=By.SCALARS)
STRIDED_A = ALIGNED._replace(a=By.STRIDES)
STRIDED_OUT = ALIGNED._replace(out=By.STRIDES)
EVEN_ROWS = Access(a=By.PAIRS, b=By.PAIRS, out=By.PAIRS)
EVEN_OPERANDS = EVEN_ROWS._replace(out=By.SCALARS)
ODD_ROWS = Access(a=By.SCALARS, b=By.SCALARS, out=By.SCALARS)
STRIDED_A_ODD_ROWS = ODD_ROWS._replace(a=By.STRIDES)
GENERAL = Access(a=By.STRIDES, b=By.STRIDES, out=By.STRIDES)
STRIDED_OPERANDS = GENERAL._replace(out=By.VECTORS)
STRIDED_OPERANDS_ODD_OUT = GENERAL._replace(out=By.SCALARS)


def _hints(dtype: DType, layout: str, access: Access) -> tuple[dict[str, int], dict[str, int]]:
    """A variant's `multiples` and `equal`."""
    a_transposed, b_transposed = LAYOUTS[layout]
    tensors = [
        ("a", a_transposed, "rows", "size_k"),
        ("b", b_transposed, "size_k", "columns"),
        ("out", False, "rows", "columns"),
    ]
    multiples: dict[str, int] = {}
    equal = {}
    for (name, transposed, height, width), by in zip(tensors, access, strict=True):
        unit, other, run = ("row", "column", height) if transposed else ("column", "row", width)
        if by != By.STRIDES:
            equal[f"{name}.{unit}_stride"] = 1
        if (vector := by.elements(dtype)) > 1:
            counts = (f"{name}.batch_stride", f"{name}.{other}_stride", run)
            multiples |= {count: max(multiples.get(count, 1), vector) for count in counts}
            multiples[f"{name}.data"] = vector * dtype.size
    return multiples, equal


def _variant(
    dtype: DType,
    layout: str,
    access: Access,
    blocks: Blocks,
    archs: tuple[int, ...] = HOPPER,
    *,
    split_k: bool = False,
    prefetch: bool = False,
    fma: bool = False,
    gram: bool = False,
    out: DType | None = None,
) -> Variant:
    """`out` is the result's and the bias's dtype, where that is not the operands'."""
    general, letters = access == GENERAL, "".join(by.value for by in access)
    vectors = (by.elements(dtype) for by in access)
    constants = blocks.constants | {"SPLIT_K": split_k, "PREFETCH": prefetch, "GRAM": gram}
    constants |= zip(("A_TRANSPOSED", "B_TRANSPOSED"), LAYOUTS[layout], strict=True)
    constants |= zip(("A_VECTOR", "B_VECTOR", "OUT_VECTOR"), vectors, strict=True)
    # Fused multiply-adds would take twice the registers to read their small a along its rows.
    constants["STRIDED"] = int(By.STRIDES in (access.a, access.b) and not fma)
    constants["BF16X6"] = dtype == F32 and blocks.k > 1 and not fma
    multiples, equal = _hints(dtype, layout, access)
    sums = F64 if dtype == F64 else F32
    name = f"{dtype.name}_general" if general else f"{dtype.name}_{layout}_{blocks.label}_{letters}"
    return Variant(
        name + "_gram" * gram + (f"_into_{out.name}" if out else ""),
        {"out": out or dtype, "a": dtype, "b": dtype, "bias": out or dtype, "out_partials": sums},
        constants,
        blocks.warps,
        ranks={"order": products.ORDER_RANK},
        multiples=multiples,
        equal=equal,
        index32=not general,
        registers=blocks.registers,
        stages=blocks.stages,
        archs=archs,
    )


def _16_bit(dtype: DType) -> Iterator[Variant]:
    for layout in LAYOUTS:
        variant = partial(_variant, dtype, layout)
        yield variant(ALIGNED, Blocks(128, 128, 64, 8, stages=3, registers=128), EVERY_GPU)
        yield variant(
            ALIGNED, Blocks(64, 64, 64, 4, stages=4, registers=128), EVERY_GPU, split_k=True
        )
        yield variant(ALIGNED, Blocks(32, 32, 64, 2, stages=2, registers=96))
        yield variant(EVEN_OPERANDS, Blocks(128, 128, 64, 8, stages=3))
        yield variant(EVEN_OPERANDS, Blocks(64, 64, 64, 4, stages=3, registers=128), split_k=True)
        if layout != "tt":
            yield variant(EVEN_ROWS, Blocks(128, 128, 32, 8, stages=2, registers=128))
        if layout == "tn":  # otherwise its runs along K are too short
            yield variant(ODD_ROWS, Blocks(128, 256, 32, 8, stages=1), prefetch=True)
        yield variant(ODD_ROWS, Blocks(128, 128, 64, 8, stages=1), prefetch=True)
        yield variant(
            ODD_ROWS, Blocks(64, 64, 64, 4, stages=1), EVERY_GPU, split_k=True, prefetch=True
        )
        yield variant(ODD_ROWS, Blocks(64, 128, 16, 4, stages=1), prefetch=True)
        yield variant(ODD_ROWS, Blocks(32, 32, 32, 2, stages=1))
        yield variant(ODD_ROWS, Blocks(16, 16, 32, 1, stages=1), split_k=True, prefetch=True)
    # With a K-major b: few rows and columns, and a short K with odd rows.
    for layout in ("nt", "tt"):
        yield _variant(dtype, layout, ALIGNED, Blocks(16, 16, 64, 1, stages=2))
        yield _variant(dtype, layout, ODD_ROWS, Blocks(128, 64, 16, 4, stages=1), prefetch=True)
    yield _variant(dtype, "nt", ODD_ROWS, Blocks(64, 64, 16, 4, stages=1), prefetch=True)
    # kron_linear's chain: a small matrix applied to many, and its gradient.
    yield _variant(dtype, "nn", STRIDED_A, Blocks(16, 128, 16, 1, stages=1))
    yield _variant(dtype, "nn", STRIDED_A_ODD_ROWS, Blocks(16, 64, 16, 1, stages=1))
    yield _variant(dtype, "nt", STRIDED_OUT, Blocks(16, 16, 128, 1, stages=3))
    # Attention over an odd number of tokens: the scores, then their products with anything else.
    yield _variant(dtype, "nt", ODD_OUT, Blocks(64, 128, 64, 4, stages=1))
    yield _variant(dtype, "nt", ODD_OUT, Blocks(64, 32, 64, 4, stages=1, registers=64))
    for layout in ("nn", "tn"):
        yield _variant(dtype, layout, ODD_A, Blocks(64, 64, 64, 4, stages=3, registers=128))


def _fp32() -> Iterator[Variant]:
    for layout in LAYOUTS:
        variant = partial(_variant, F32, layout)
        if layout.startswith("t"):  # a is column-major
            yield variant(ALIGNED, Blocks(128, 64, 16, 4, stages=4, registers=168))
        else:
            yield variant(ALIGNED, Blocks(128, 64, 32, 8, stages=3, registers=128))
        archs = NOT_HOPPER if layout.startswith("t") else EVERY_GPU  # there scalars are faster
        yield variant(ALIGNED, Blocks(64, 64, 32, 4, stages=3, registers=128), archs, split_k=True)
        yield variant(ALIGNED, Blocks(16, 16, 16, 1, stages=2, registers=64))
        yield variant(ODD_ROWS, Blocks(128, 128, 16, 8, stages=1), prefetch=True)
        yield variant(ODD_ROWS, Blocks(128, 64, 32, 8, stages=1), split_k=True, prefetch=True)
        yield variant(ODD_ROWS, Blocks(64, 64, 32, 4, stages=1), split_k=True, prefetch=True)
        if layout.startswith("n"):
            yield variant(ODD_ROWS, Blocks(32, 32, 64, 4, stages=1), split_k=True, prefetch=True)
        small = Blocks(32, 32, 32, 2, stages=1, registers=168 if layout == "nn" else 144)
        yield variant(ODD_ROWS, small, EVERY_GPU, split_k=True)
        yield variant(ODD_ROWS, Blocks(16, 16, 16, 1, stages=1, registers=72), split_k=True)
    yield _variant(F32, "nt", ODD_OUT, Blocks(64, 64, 32, 4, stages=2, registers=128))
    yield _variant(F32, "nt", ODD_OUT, Blocks(32, 32, 32, 2, stages=3, registers=128))
    # With few rows, BF16x6 loses more converting b than it saves, unless b is K-major.
    yield _variant(
        F32, "nt", ALIGNED, Blocks(16, 128, 32, 4, stages=3, registers=128), split_k=True
    )
    yield _variant(F32, "nn", ALIGNED, Blocks(16, 128, 32, 4, stages=3), split_k=True, fma=True)
    for layout in ("nn", "tn"):
        yield _variant(F32, layout, ODD_A, Blocks(32, 128, 16, 4, stages=2), split_k=True, fma=True)
        yield _variant(
            F32, layout, ODD_ROWS, Blocks(32, 128, 16, 4, stages=3), split_k=True, fma=True
        )
        yield _variant(F32, layout, ALIGNED, Blocks(32, 32, 32, 2, stages=3, registers=128))
    yield _variant(F32, "tn", ALIGNED, Blocks(32, 64, 16, 2, stages=3), fma=True)
    yield _variant(F32, "tn", ALIGNED, Blocks(128, 32, 16, 4, stages=3), split_k=True, fma=True)
    # kron_linear's chain: a small matrix applied to many.
    yield _variant(F32, "nn", STRIDED_A, Blocks(16, 128, 16, 2, stages=1), fma=True)
    # Small results with a long K.
    yield _variant(F32, "nn", ALIGNED, Blocks(16, 16, 64, 1, stages=3, registers=200))
    yield _variant(F32, "nt", ALIGNED, Blocks(16, 16, 64, 1, stages=3))
    yield _variant(F32, "tt", ODD_ROWS, Blocks(32, 32, 16, 1, stages=3))


def _fp32_gram() -> Iterator[Variant]:
    """The other BF16x6 variants would not be symmetric."""
    for layout in ("nt", "tn"):
        variant = partial(_variant, F32, layout, gram=True, split_k=True)
        yield variant(ODD_OUT, Blocks(64, 64, 32, 4, stages=3, registers=168), EVERY_GPU)
        yield variant(ODD_OUT, Blocks(32, 32, 32, 2, stages=3, registers=128))
        yield variant(ODD_ROWS, Blocks(64, 64, 32, 4, stages=1), prefetch=True)
        archs = EVERY_GPU if layout == "nt" else NOT_HOPPER
        yield variant(ODD_ROWS, Blocks(32, 32, 32, 2, stages=1), archs)
        yield variant(ODD_ROWS, Blocks(16, 16, 16, 1, stages=1, registers=72))
    general = Blocks(32, 32, 32, 4, stages=1)
    yield _variant(F32, "nn", GENERAL, general, EVERY_GPU, split_k=True, gram=True)


def _fp64() -> Iterator[Variant]:
    """cuBLAS is faster on aligned rows. Triton 3.6 has only the half-rate mma.m8n8k4 for fp64."""
    for layout in LAYOUTS:
        yield _variant(
            F64, layout, ODD_ROWS, Blocks(64, 64, 16, 4, stages=3, registers=168), split_k=True
        )
        yield _variant(F64, layout, ODD_ROWS, Blocks(64, 128, 16, 4, stages=3), split_k=True)
        yield _variant(
            F64, layout, ODD_ROWS, Blocks(32, 32, 16, 2, stages=3, registers=128), split_k=True
        )


def _into_fp32(dtype: DType) -> Iterator[Variant]:
    variant = partial(_variant, dtype, archs=EVERY_GPU, split_k=True, out=F32)
    for layout in LAYOUTS:
        yield variant(layout, ODD_OUT, Blocks(64, 64, 64, 4, stages=4, registers=128))
    yield variant("nn", GENERAL, Blocks(64, 64, 32, 4, stages=1))


def _variants() -> Iterator[Variant]:
    yield from (*_16_bit(F16), *_16_bit(BF16), *_fp32(), *_fp32_gram(), *_fp64())
    yield from (*_into_fp32(F16), *_into_fp32(BF16))
    for dtype in COMMON:
        # A K of a few terms, which would leave most of a tensor core's step empty.
        yield _variant(dtype, "nn", STRIDED_OPERANDS, Blocks(16, 256, 1, 4, stages=1), EVERY_GPU)
        rows, warps = (8, 2) if dtype == F32 else (32, 4)
        yield _variant(dtype, "nn", STRIDED_OPERANDS_ODD_OUT, Blocks(rows, 128, 1, warps, stages=1))
        yield _variant(dtype, "nn", STRIDED_OPERANDS_ODD_OUT, Blocks(32, 32, 1, 1, stages=1))
        yield _variant(
            dtype, "nn", GENERAL, Blocks(64, 64, 32, 4, stages=1), EVERY_GPU, split_k=True
        )


KERNELS = [Kernel(matmul, list(_variants()))]
