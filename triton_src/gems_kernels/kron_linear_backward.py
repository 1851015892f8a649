"""kron_linear's gradients for two factors, from one read of the tokens. See common/stacks.py."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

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
    b_batch_stride: Index,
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
    x_grad: Batch,
    OUT_ROWS: tl.constexpr,
    IN_ROWS: tl.constexpr,
    GROUPS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCKED: tl.constexpr,
    INPUT: tl.constexpr,
    VECTOR: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """The sums over `chunk` tokens of (G b) X^T and of G^T (a X), for one block of one batch's b.

    The second is formed as its transpose, since only a product's left operand can stay in
    registers. The first is a partial sum over b's blocks too. Without BLOCKED b is one block, which
    spares the larger tiles some registers.

    With INPUT a block has all of b's rows, and the program also writes its columns of a^T (G b).
    The mixer's zeros would spread an infinity or NaN there over its group. A program that has met
    one writes those again, a token at a time.
    """
    across = tl.cdiv(b_columns, BLOCK_IN) if BLOCKED else 1
    blocks = across * tl.cdiv(b_rows, BLOCK_OUT) if BLOCKED else 1
    batch, block, split = tl.program_id(0) // blocks, tl.program_id(0) % blocks, tl.program_id(1)
    top, left = block // across * BLOCK_OUT, block % across * BLOCK_IN
    first = batch * tokens + split * chunk
    last = tl.minimum(first + chunk, (batch + 1) * tokens)
    x_frame = Frame(stacks.stack(a_columns, IN_ROWS, GROUPS), tl.arange(0, BLOCK_IN), b_columns)
    grad_frame = Frame(stacks.stack(a_rows, OUT_ROWS, GROUPS), tl.arange(0, BLOCK_OUT), b_rows)
    i, j = top + grad_frame.lanes, left + x_frame.lanes
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)

    mixer = stacks.mixer(stacks.transposed(a), batch, x_frame.stack, grad_frame.stack, group)
    b_matrix = Matrix(b + batch * b_batch_stride, b_pitch, b_by_columns, b_rows, b_columns)
    (weight,) = stacks.blocks(b_matrix, ((i, j),))
    a_sums = tl.zeros((OUT_ROWS, IN_ROWS), tl.float32)
    b_sums = tl.zeros((BLOCK_IN, BLOCK_OUT), tl.float32)
    # With scalar loads, wgmma descriptors that are hoisted out of the loop spill, and ptxas then
    # makes a different cubin on each run.
    for token in tl.range(first, last, group, disable_licm=VECTOR == 1):
        tile = Group(token, tl.minimum(group, last - token))
        xs = stacks.read(x, tile, x_frame, left, VECTOR).T
        grads = stacks.read(grad, tile, grad_frame, top, VECTOR)
        through_b = tl.dot(grads, weight).to(xs.dtype)
        a_sums = tl.dot(through_b, xs, a_sums)
        b_sums = tl.dot(tl.dot(xs, mixer).to(xs.dtype), grads, b_sums)
        if INPUT:
            stacks.write(x_grad, tile, x_frame, left, tl.dot(mixer, through_b), VECTOR)
    if INPUT and GROUPS and (group > 1) & (tl.sum(a_sums) * 0 != 0):
        stream.wait_for_stores(False)
        for token in tl.range(first, last, 1, num_stages=1):
            alone = Group(token, 1)
            own = tl.dot(stacks.read(grad, alone, grad_frame, top, VECTOR), weight).to(mixer.dtype)
            stacks.write(x_grad, alone, x_frame, left, tl.dot(mixer, own), VECTOR)

    term = split * blocks + block
    stacks.deposit_diagonal(
        a_sums, grad_frame.stack, x_frame.stack, group, a_grad, a_partials, batch, term
    )
    wanted = (i < b_rows)[:, None] & (j < b_columns)[None, :] & elements.present(b_grad)
    index = (batch * b_rows + i[:, None]) * b_columns + j[None, :]
    partials.deposit((b_sums.T,), wanted, b_grad, index, b_partials, split, index, 1)


def _variant(
    dtype: DType,
    rows: tuple[int, int],
    block: tuple[int, int],
    warps: int,
    stages: int,
    archs: tuple[int, ...] = HOPPER,
    *,
    access: str = "",
    groups: bool = True,
    input: bool = False,
) -> Variant:
    """`rows` are the mixer's sides, and `block` is b's. `access` may be "_half" or "_scalar"."""
    vector = {"_scalar": 1, "_half": dtype.vector // 2}.get(access, dtype.vector)
    multiples, equal = stacks.resident_hints(dtype, vector, "grad", "x", *["x_grad"] * input)
    constants = dict(
        zip(("OUT_ROWS", "IN_ROWS", "BLOCK_OUT", "BLOCK_IN"), rows + block, strict=True)
    )
    tile = f"{stacks.sides(*rows)}x{block[1]}x{block[0]}"
    return Variant(
        f"{dtype.name}_{tile}{access}{'_single' * (not groups)}{'_input' * input}",
        dict.fromkeys(("grad", "x", "a", "b", "a_grad", "b_grad", *["x_grad"] * input), dtype)
        | dict.fromkeys(("a_partials", "b_partials"), F32),
        constants
        | {"GROUPS": groups, "BLOCKED": max(block) <= 64, "INPUT": input, "VECTOR": vector},
        warps=warps,
        multiples=multiples,
        equal=equal | ({} if groups else {"group": 1}),
        index32=True,
        stages=stages,
        unused=() if input else ("x_grad",),
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    small, large, tall, flat = (64, 64), (128, 128), (128, 64), (64, 128)
    for dtype in (F16, BF16):
        yield _variant(dtype, small, small, 4, stages=4, archs=EVERY_GPU)
        yield _variant(dtype, small, small, 4, stages=1, access="_scalar")
        yield _variant(dtype, small, small, 4, stages=3, input=True)
        single = partial(_variant, dtype, groups=False)
        yield single(large, large, 8, stages=2)
        yield single(large, large, 8, stages=1, access="_scalar")
        # The layers that widen and narrow a transformer's MLP.
        for sides in (tall, flat):
            yield single(sides, sides, 8, stages=4)
            yield single(sides, small, 4, stages=3, archs=EVERY_GPU)
            yield single(sides, small, 4, stages=3, access="_half")
            yield single(sides, sides, 8, stages=3, input=True)
        yield single(tall, small, 8, stages=3, input=True)
        yield single(flat, small, 8, stages=3, access="_half", input=True)


KERNELS = [Kernel(kron_linear_backward, list(_variants()))]
