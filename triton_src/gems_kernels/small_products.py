"""The casts and products that turn a LoKr adapter's parameters into factors, and gradients back.

Each is far shorter than a launch, so one launch does three.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Dim, Dims, Pointer, Scalar
from gems_kernels.common import access, elements, stream

JOBS = 3


class Job(NamedTuple):
    out: Pointer
    left: Pointer
    right: Pointer
    dims: Dims
    scale: Scalar


@triton.jit
def _tile(
    data: Pointer,
    i: tl.tensor,
    rows: Dim,
    j: tl.tensor,
    columns: Dim,
    WHICH: tl.constexpr,
    BY_COLUMNS: tl.constexpr,
) -> tl.tensor:
    if BY_COLUMNS:
        return _tile(data, j, columns, i, rows, WHICH, False).T
    else:
        offsets = i[:, None] * rows.strides[WHICH] + j[None, :] * columns.strides[WHICH]
        inside = (i < rows.size)[:, None] & (j < columns.size)[None, :]
        return access.load(data, offsets, inside, RUN=1)


@triton.jit
def _product(
    job: Job, i: tl.tensor, j: tl.tensor, BLOCK_K: tl.constexpr, BY_COLUMNS: tl.constexpr
) -> tl.tensor:
    """BY_COLUMNS is the operand that is read so: 1 for the left, 2 for the right, or 0."""
    rows, columns, terms, _ = job.dims
    OUT: tl.constexpr = job.out.dtype.element_ty
    DTYPE: tl.constexpr = OUT if OUT.primitive_bitwidth == 16 else job.left.dtype.element_ty
    sums = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
    for start in range(0, terms.size, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        lefts = _tile(job.left, i, rows, k, terms, 1, BY_COLUMNS == 1)
        rights = _tile(job.right, k, terms, j, columns, 2, BY_COLUMNS == 2)
        sums = tl.dot(lefts.to(DTYPE), rights.to(DTYPE), sums, input_precision="ieee")
    return sums


@triton.jit
def _copies_of_sum(job: Job, i: tl.tensor, j: tl.tensor, inside: tl.tensor) -> tl.tensor:
    rows, columns, terms, _ = job.dims
    wanted = inside & ((i // rows.size)[:, None] == (j // columns.size)[None, :])
    down, along = i % rows.size * rows.strides[1], j % columns.size * columns.strides[1]
    sums = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
    for term in range(terms.size):
        offsets = term * terms.strides[1] + down[:, None] + along[None, :]
        sums += access.load(job.left, offsets, wanted, RUN=1)
    return sums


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
    if tl.program_id(1) == 0:
        job = Job(out0, left0, right0, dims0, scale0)
    elif tl.program_id(1) == 1:
        job = Job(out1, left1, right1, dims1, scale1)
    else:
        job = Job(out2, left2, right2, dims2, scale2)
    rows, columns, terms, copies = job.dims
    height, width = copies.size * rows.size, copies.size * columns.size
    across = tl.cdiv(width, BLOCK)
    top = tl.program_id(0) // across * BLOCK
    i, j = top + tl.arange(0, BLOCK), tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)
    inside = (i < height)[:, None] & (j < width)[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)
    if top < height:
        # The branches are around the loops, so that both operands' loads are in flight together.
        if not elements.present(job.right):
            sums = _copies_of_sum(job, i, j, inside)
        elif rows.strides[1] < terms.strides[1]:
            sums = _product(job, i, j, BLOCK_K, 1)
        elif terms.strides[2] < columns.strides[2]:
            sums = _product(job, i, j, BLOCK_K, 2)
        else:
            sums = _product(job, i, j, BLOCK_K, 0)
        result = (sums * job.scale.real.to(tl.float32)).to(out0.dtype.element_ty)
        places = i[:, None] * rows.strides[0] + j[None, :] * columns.strides[0]
        access.store(job.out, places, result, inside, RUN=1)


def _variant(out: DType, left: DType, right: DType) -> Variant:
    roles = {"out": out, "left": left, "right": right}
    return Variant(
        "_".join(dtype.name for dtype in roles.values()),
        {f"{role}{job}": dtype for job in range(JOBS) for role, dtype in roles.items()},
        {"BLOCK": 32, "BLOCK_K": 32 if out == left == F32 else 128},
        warps=8,
        ranks={f"dims{job}": 4 for job in range(JOBS)},
        index32=True,
        registers=168,
        stages=1,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        yield _variant(dtype, dtype, dtype)
        yield _variant(dtype, F32, F32)  # factors from fp32 parameters
        yield _variant(F32, dtype, F32)  # and those parameters' gradients
    yield _variant(F32, F32, F32)


KERNELS = [Kernel(small_products, list(_variants()))]
