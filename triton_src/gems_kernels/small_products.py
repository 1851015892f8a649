"""The casts and products that turn a LoKr adapter's parameters into factors, and gradients back.

Each is far shorter than a launch, so one launch does three.
"""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Dim, Dims, Pointer, Scalar
from gems_kernels.common import access, elements, stream

JOBS = 3


@triton.jit
def _tile(
    data: Pointer, i: tl.tensor, rows: Dim, j: tl.tensor, columns: Dim, WHICH: tl.constexpr
) -> tl.tensor:
    """Read the way that it lies in memory."""
    row_stride, column_stride = rows.strides[WHICH], columns.strides[WHICH]
    offsets = i[:, None] * row_stride + j[None, :] * column_stride
    inside = (i < rows.size)[:, None] & (j < columns.size)[None, :]
    if row_stride < column_stride:
        tile = access.load(data, offsets.T, inside.T, RUN=1).T
    else:
        tile = access.load(data, offsets, inside, RUN=1)
    return tile


@triton.jit
def _job(
    out: Pointer,
    left: Pointer,
    right: Pointer,
    dims: Dims,
    scale: Scalar,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    rows, columns, terms, copies = dims
    OUT: tl.constexpr = out.dtype.element_ty
    DTYPE: tl.constexpr = OUT if OUT.primitive_bitwidth == 16 else left.dtype.element_ty
    height, width = copies.size * rows.size, copies.size * columns.size
    across = tl.cdiv(width, BLOCK)
    top = tl.program_id(0) // across * BLOCK
    if top < height:
        i = top + tl.arange(0, BLOCK)
        j = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)
        inside = (i < height)[:, None] & (j < width)[None, :]
        sums = tl.zeros((BLOCK, BLOCK), tl.float32)
        if elements.present(right):
            for start in range(0, terms.size, BLOCK_K):
                k = start + tl.arange(0, BLOCK_K)
                lefts = _tile(left, i, rows, k, terms, 1).to(DTYPE)
                rights = _tile(right, k, terms, j, columns, 2).to(DTYPE)
                sums = tl.dot(lefts, rights, sums, input_precision="ieee")
        else:
            wanted = inside & ((i // rows.size)[:, None] == (j // columns.size)[None, :])
            down, along = i % rows.size * rows.strides[1], j % columns.size * columns.strides[1]
            for term in range(terms.size):
                offsets = term * terms.strides[1] + down[:, None] + along[None, :]
                sums += access.load(left, offsets, wanted, RUN=1)
        places = i[:, None] * rows.strides[0] + j[None, :] * columns.strides[0]
        access.store(out, places, (sums * scale.real.to(tl.float32)).to(OUT), inside, RUN=1)


@triton.jit
def small_products(
    out0: Pointer,
    left0: Pointer,
    right0: Pointer,
    dims0: Dims,
    scale0: Scalar,
    out1: Pointer,
    left1: Pointer,
    right1: Pointer,
    dims1: Dims,
    scale1: Scalar,
    out2: Pointer,
    left2: Pointer,
    right2: Pointer,
    dims2: Dims,
    scale2: Scalar,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Grid axis 1 picks a job: out = scale * left @ right, in the narrowest of their dtypes.

    Dims are (rows, columns, terms, copies), and strides (out, left, right). With no `right` the
    terms are matrices of `left`, and `out` has copies of their sum down its diagonal.
    """
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)
    if tl.program_id(1) == 0:
        _job(out0, left0, right0, dims0, scale0, BLOCK, BLOCK_K)
    elif tl.program_id(1) == 1:
        _job(out1, left1, right1, dims1, scale1, BLOCK, BLOCK_K)
    else:
        _job(out2, left2, right2, dims2, scale2, BLOCK, BLOCK_K)


def _variant(out: DType, left: DType, right: DType) -> Variant:
    roles = {"out": out, "left": left, "right": right}
    return Variant(
        "_".join(dtype.name for dtype in roles.values()),
        {f"{role}{job}": dtype for job in range(JOBS) for role, dtype in roles.items()},
        {"BLOCK": 32, "BLOCK_K": 32 if out == left == F32 else 64},
        warps=4,
        ranks={f"dims{job}": 4 for job in range(JOBS)},
        stages=1,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        yield _variant(dtype, dtype, dtype)
        yield _variant(dtype, F32, F32)  # factors from fp32 parameters
        yield _variant(F32, dtype, F32)  # and those parameters' gradients
    yield _variant(F32, F32, F32)


KERNELS = [Kernel(small_products, list(_variants()))]
