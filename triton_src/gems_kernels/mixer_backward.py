"""The backward pass of a small factor's step in kron_linear's chain. See common/stacks.py."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Batch, Index, Partials, Pointer
from gems_kernels.common import elements, stacks, stream
from gems_kernels.common.stacks import Frame, Group


@triton.jit
def mixer_backward(
    x_grad: Batch,
    out: Batch,
    grad: Batch,
    x: Batch,
    a: Batch,
    a_rows: Index,
    a_columns: Index,
    width: Index,
    tokens: Index,
    group: Index,
    tiles: Index,
    a_grad: Pointer,
    a_partials: Partials,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """From one read of G and X: a^T G, the step's result a X, and the sum of G X^T.

    A batch's programs take its `tiles` in turn. `x_grad` and `out` may be null, and `x_grad` may
    be `grad`. The mixer's zeros would spread an infinity or NaN in G over its group. So it is given
    zeros in their place, and a second product finds the results that they reach.
    """
    batch, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    x_frame = Frame(stacks.stack(a_columns, ROWS, True), lanes, width)
    grad_frame = Frame(stacks.stack(a_rows, ROWS, True), lanes, width)
    across = tl.cdiv(width, BLOCK)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)

    mixer = stacks.mixer(a, batch, grad_frame.stack, x_frame.stack, group)
    adjoint = stacks.mixer(stacks.transposed(a), batch, x_frame.stack, grad_frame.stack, group)
    reaches = (x_frame.stack.token[:, None] == grad_frame.stack.token[None, :]).to(tl.float16)
    sums = tl.zeros((ROWS, ROWS), tl.float32)
    for tile in range(tl.program_id(1), tiles, tl.num_programs(1)):
        first, start = tile // across * group, tile % across * BLOCK
        own = Group(batch * tokens + first, tl.minimum(group, tokens - first))
        grads = stacks.read(grad, own, grad_frame, start, VECTOR)
        xs = stacks.read(x, own, x_frame, start, VECTOR)
        sums = tl.dot(grads, xs.T, sums)
        if elements.present(x_grad.data):
            is_finite = tl.abs(grads.to(tl.float32)) < float("inf")
            result = tl.dot(adjoint, tl.where(is_finite, grads, tl.zeros_like(grads)))
            spoilt = tl.dot(reaches, tl.where(is_finite, 0.0, 1.0).to(tl.float16))
            result = tl.where(spoilt > 0, float("nan"), result)
            stacks.write(x_grad, own, x_frame, start, result, VECTOR)
        if elements.present(out.data):
            stacks.write(out, own, grad_frame, start, tl.dot(mixer, xs), VECTOR)
    stacks.deposit_diagonal(
        sums, grad_frame.stack, x_frame.stack, group, a_grad, a_partials, batch, tl.program_id(1)
    )


def _variant(dtype: DType, rows: int, block: int, registers: int) -> Variant:
    tensors = ("x_grad", "out", "grad", "x")
    multiples, equal = stacks.vector_hints(dtype, dtype.vector, tensors, ("width",))
    return Variant(
        f"{dtype.name}_{rows}x{block}",
        dict.fromkeys((*tensors, "a", "a_grad"), dtype) | {"a_partials": F32},
        {"ROWS": rows, "BLOCK": block, "VECTOR": dtype.vector},
        warps=4,
        multiples=multiples,
        equal=equal,
        index32=True,
        registers=registers,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        yield _variant(dtype, 16, 128, registers=96)
        yield _variant(dtype, 32, 64, registers=128)
        yield _variant(dtype, 32, 128, registers=168)


KERNELS = [Kernel(mixer_backward, list(_variants()))]
