"""The epilogue of a program that forms one tile of a matrix product, stored by its threads."""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from aot.parameters import Batch, Index, Scalar
from gems_kernels.common import elements, products
from gems_kernels.common.products import Corner


class Result(NamedTuple):
    """Where beta * bias + alpha * sums goes: to `partials` if there are any, or else to `out`."""

    out: Batch
    bias: Batch
    alpha: Scalar
    beta: Scalar
    rows: Index
    columns: Index
    partials: tl.tuple = None  # a Partials, with SPLIT_K
    split: tl.tensor = 0


@triton.jit
def store(result: Result, corner: Corner, sums: tl.tensor, SPLIT_K: tl.constexpr) -> None:
    out, bias, alpha, beta, rows, columns, partials, split = result
    batch, m, n = corner
    i, j = m + tl.arange(0, sums.shape[0]), n + tl.arange(0, sums.shape[1])
    values = sums * alpha.real.to(sums.dtype)
    if elements.present(bias.data) & (split == 0):
        bias_scale = beta.real.to(sums.dtype)
        if bias.row_stride == 0:
            values += bias_scale * products.bias_row(bias, batch, j, columns)
        else:
            offsets = i[:, None] * bias.row_stride + j[None, :] * bias.column_stride
            wanted = (i < rows)[:, None] & (j < columns)[None, :]
            (tile,) = elements.load(products.matrix(bias, batch), offsets, wanted, False, RUN=1)
            values += bias_scale * tile
    # Formed after the bias's mask rather than shared with it, which would take many registers.
    inside = (i < rows)[:, None] & (j < columns)[None, :]
    if SPLIT_K and elements.present(partials.data):
        # 64-bit offsets would take up to 80 more registers. A matrix's sums are as many as out's,
        # and have gaps between them only where they are few.
        gap = partials.element_stride
        own = partials.data + split * partials.split_stride + batch * gap * rows * columns
        slots = (i[:, None] * columns + j[None, :]) * gap.to(rows.dtype)
        elements.store(own, slots, (values,), inside, RUN=1)
    else:
        offsets = i[:, None] * out.row_stride + j[None, :] * out.column_stride
        elements.store(products.matrix(out, batch), offsets, (values,), inside, RUN=1)


@triton.jit
def store_slices(
    result: Result,
    corner: Corner,
    sums: tl.tensor,
    mirrors: tl.tensor,
    WIDTH: tl.constexpr,
    SPLIT_K: tl.constexpr,
) -> None:
    """WIDTH columns at a time, which bounds the registers.

    Where it `mirrors`, the transposed sums also go across the diagonal, with the bias there.
    """
    batch, m, n = corner
    if sums.shape[1] > WIDTH:
        left, right = products.halves(sums)
        store_slices(result, corner, left, mirrors, WIDTH, SPLIT_K)
        store_slices(result, Corner(batch, m, n + left.shape[1]), right, mirrors, WIDTH, SPLIT_K)
    else:
        store(result, corner, sums, SPLIT_K)
        if mirrors is not None:  # noqa: SIM102 (this is known when compiling)
            if mirrors:
                store(result, Corner(batch, n, m), sums.T, SPLIT_K)


@triton.jit
def made_symmetric(corner: Corner, sums: tl.tensor) -> tl.tensor:
    """For a Gram matrix whose sums depend on which operand comes first, as BF16x6's do."""
    if corner.m == corner.n:
        side = tl.arange(0, sums.shape[0])
        sums = tl.where(side[:, None] >= side[None, :], sums, sums.T)
    return sums
