"""Both factors' gradients of kron_linear, from one read of the tokens. See common/stacks.py."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Batch, Index, Partials, Pointer
from gems_kernels.common import elements, partials, stacks, stream
from gems_kernels.common.stacks import Frame, Group, Matrix


@triton.jit
def kron_linear_backward(
    grad: Batch,
    x: Batch,
    a: Batch,
    b: Pointer,
    b_pitch: Index,
    b_by_columns: Index,
    a_rows: Index,
    a_columns: Index,
    b_rows: Index,
    b_columns: Index,
    tokens: Index,
    group: Index,
    chunk: Index,
    a_grad: Pointer,
    a_partials: Partials,
    b_grad: Pointer,
    b_partials: Partials,
    ROWS: tl.constexpr,
    GROUPS: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The sums over `chunk` tokens of (G b) X^T and of G^T (a X).

    The second is formed as its transpose, since only a product's left operand can stay in
    registers. Each block on the diagonal of the first is a partial sum of a's gradient.
    """
    lanes, split = tl.arange(0, BLOCK), tl.program_id(1)
    last = tl.minimum((split + 1) * chunk, tokens)
    x_rows, grad_rows = stacks.stack(a_columns, ROWS, GROUPS), stacks.stack(a_rows, ROWS, GROUPS)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)

    mixer = stacks.mixer(a.data, a.column_stride, a.row_stride, x_rows, grad_rows, group)
    b_matrix = Matrix(b, b_pitch, b_by_columns, b_rows, b_columns)
    (weight,) = stacks.blocks(b_matrix, ((lanes, lanes),))
    a_sums, b_sums = tl.zeros((ROWS, ROWS), tl.float32), tl.zeros((BLOCK, BLOCK), tl.float32)
    # With scalar loads, wgmma descriptors that are hoisted out of the loop spill, and ptxas then
    # makes a different cubin on each run.
    for token in tl.range(split * chunk, last, group, disable_licm=VECTOR == 1):
        tile = Group(token, tl.minimum(group, last - token))
        xs = stacks.read(x, tile, Frame(x_rows, lanes, b_columns), 0, VECTOR).T
        grads = stacks.read(grad, tile, Frame(grad_rows, lanes, b_rows), 0, VECTOR)
        a_sums = tl.dot(tl.dot(grads, weight).to(xs.dtype), xs, a_sums)
        b_sums = tl.dot(tl.dot(xs, mixer).to(xs.dtype), grads, b_sums)

    owner = grad_rows.token[:, None]
    wanted = (owner == x_rows.token[None, :]) & (owner < group) & elements.present(a_grad)
    index = grad_rows.row[:, None] * a_columns + x_rows.row[None, :]
    partials.deposit((a_sums,), wanted, a_grad, index, a_partials, split * group + owner, index, 1)
    wanted = (lanes < b_rows)[:, None] & (lanes < b_columns)[None, :] & elements.present(b_grad)
    index = lanes[:, None] * b_columns + lanes[None, :]
    partials.deposit((b_sums.T,), wanted, b_grad, index, b_partials, split, index, 1)


def _variant(
    dtype: DType,
    size: int,
    stages: int,
    archs: tuple[int, ...] = HOPPER,
    *,
    vectors: bool = True,
    groups: bool = True,
) -> Variant:
    multiples, equal = stacks.vector_hints(dtype, ("grad", "x")) if vectors else ({}, {})
    return Variant(
        f"{dtype.name}_{size}x{size}x{size}{'_scalar' * (not vectors)}{'_single' * (not groups)}",
        dict.fromkeys(("grad", "x", "a", "b", "a_grad", "b_grad"), dtype)
        | dict.fromkeys(("a_partials", "b_partials"), F32),
        {"ROWS": size, "GROUPS": groups, "BLOCK": size, "VECTOR": dtype.vector if vectors else 1},
        warps=size // 16,
        multiples=multiples,
        equal=equal | ({} if groups else {"group": 1}),
        index32=True,
        stages=stages,
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        yield _variant(dtype, 64, stages=4, archs=EVERY_GPU)
        yield _variant(dtype, 64, stages=1, vectors=False)
        for groups in (False, True):
            yield _variant(dtype, 128, stages=2, groups=groups)
        yield _variant(dtype, 128, stages=1, vectors=False, groups=False)


KERNELS = [Kernel(kron_linear_backward, list(_variants()))]
