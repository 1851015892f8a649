"""kron_linear for a batch of fp32 vectors, each with two small factors of its own.

A vector is a matrix X, with a row for each column of a, and its result is a X b^T. Each of the
three gradients has that form too.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from aot.archs import HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import F32
from aot.parameters import Batch, Index, Scalar
from gems_kernels.common import access, bf16x6, elements, products, stream


class Matrices(NamedTuple):
    """One for each program."""

    batch: Batch
    rows: Index
    columns: Index


@triton.jit
def _load(source: Matrices, SIDE: tl.constexpr, RUN: tl.constexpr = 0) -> tl.tensor:
    batch, rows, columns = source
    lanes = tl.arange(0, SIDE)
    return products.load(batch, tl.program_id(0), lanes, lanes, rows, columns, RUN)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, size_k: Index, BF16X6: tl.constexpr) -> tl.tensor:
    if BF16X6:
        return bf16x6.dot(bf16x6.pieces(left), bf16x6.pieces(right))
    else:
        # The padding of an earlier product has NaNs where it met an infinity.
        left = tl.where(tl.arange(0, left.shape[1])[None, :] < size_k, left, 0)
        return tl.dot(left, right, input_precision="ieee")


@triton.jit
def _product(
    a: Matrices, x: Matrices, b: Matrices, SIDE: tl.constexpr, BF16X6: tl.constexpr
) -> tl.tensor:
    left, vector, right = _load(a, SIDE), _load(x, SIDE), _load(b, SIDE)
    return _dot(_dot(left, vector, x.rows, BF16X6), right.T, x.columns, BF16X6)


@triton.jit
def kron_linear_vectors(
    out: Batch,
    x: Batch,
    a: Batch,
    b: Batch,
    a_rows: Index,
    a_columns: Index,
    b_rows: Index,
    b_columns: Index,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    SIDE: tl.constexpr,
    BY_COLUMNS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """beta * bias + alpha * a X b^T, by a program for each vector. The bias may be null, or out.

    Factors that both lie BY_COLUMNS take fused multiply-adds. By rows those meet bank conflicts,
    and so come only after BF16x6, for a result that is not finite.
    """
    left, right = Matrices(a, a_rows, a_columns), Matrices(b, b_rows, b_columns)
    vectors = Matrices(x, a_columns, b_columns)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    result = _product(left, vectors, right, SIDE, BF16X6=not BY_COLUMNS)
    if not BY_COLUMNS and tl.sum(tl.sum(result, 1)) * 0 != 0:
        result = _product(left, vectors, right, SIDE, BF16X6=False)
    result *= alpha.real.to(tl.float32)
    if elements.present(bias.data):
        result += beta.real.to(tl.float32) * _load(Matrices(bias, a_rows, b_rows), SIDE, RUN=1)
    i, j = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    offsets, inside = i * out.row_stride + j, (i < a_rows) & (j < b_rows)
    access.store(products.matrix(out, tl.program_id(0)), offsets, result, inside, RUN=0)


def _variant(side: int, warps: int, registers: int, by_columns: bool) -> Variant:
    unit = "row" if by_columns else "column"
    strides = "out.column_stride", "x.column_stride", f"a.{unit}_stride", f"b.{unit}_stride"
    return Variant(
        f"f32_{side}" + "_by_columns" * by_columns,
        dict.fromkeys(("out", "x", "a", "b", "bias"), F32),
        {"SIDE": side, "BY_COLUMNS": by_columns},
        warps,
        equal=dict.fromkeys(strides, 1),
        index32=True,
        registers=registers,
        archs=HOPPER,
    )


VARIANTS = [
    _variant(16, warps=1, registers=80, by_columns=False),
    _variant(32, warps=2, registers=168, by_columns=False),
    _variant(16, warps=1, registers=64, by_columns=True),
    _variant(32, warps=4, registers=64, by_columns=True),
]

KERNELS = [Kernel(kron_linear_vectors, VARIANTS)]
