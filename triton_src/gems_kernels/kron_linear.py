"""A linear layer whose weight is kron(a, b), for factors that fit on chip. See common/stacks.py."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER, NOT_HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Batch, Descriptor, Index, Pointer, Scalar
from gems_kernels.common import bf16x6, elements, stacks, stream
from gems_kernels.common.stacks import Frame, Group, Matrix, Stack


class Slab(NamedTuple):
    """A program's share of each token: all of x, and some of out's columns."""

    out: Batch
    x: Batch
    bias: Batch
    alpha: tl.tensor
    beta: tl.tensor
    x_frame: Frame
    out_frame: Frame
    first_column: tl.tensor  # of out
    in_starts: tl.tuple  # the first column of each block of x


class Factors(NamedTuple):
    """As `_operand` gives them."""

    mixer: tl.tuple
    weights: tl.tuple  # the blocks of b's transpose, with those along K adjacent


class Tokens(NamedTuple):
    """A range, with a tile of `per_tile` tokens at each step."""

    first: tl.tensor
    last: tl.tensor
    step: tl.tensor
    per_tile: tl.tensor


@triton.jit
def _operand(tile: tl.tensor, BF16X6: tl.constexpr) -> tl.tuple:
    return bf16x6.pieces(tile) if BF16X6 else (tile,)


@triton.jit
def _dot(left: tl.tuple, right: tl.tuple, sums: tl.tensor) -> tl.tensor:
    if len(left) == 1:
        return tl.dot(left[0], right[0], sums)
    else:
        return sums + bf16x6.dot(left, right)


@triton.jit
def _prefetch_tokens(
    tokens: Batch, group: Group, stack: Stack, start: tl.tensor, width: tl.tensor
) -> None:
    """`width` columns from `start` on."""
    lines = stack.token * tokens.batch_stride + stack.row * tokens.row_stride
    base = tokens.data + group.first * tokens.batch_stride + start
    stream.prefetch_rows(base, lines, stack.token < group.size, width)


@triton.jit
def _multiply(
    slab: Slab,
    factors: Factors,
    x_tiles: Descriptor,
    out_tiles: Descriptor,
    tokens: Tokens,
    VECTOR: tl.constexpr,
    BIAS: tl.constexpr,
) -> tl.tensor:
    """Writes the tokens' results. Returns sums that are finite unless it met a NaN or infinity."""
    out, x, bias, alpha, beta, x_frame, out_frame, first_column, in_starts = slab
    mixer, weights = factors
    first, last, step, per_tile = tokens
    ROWS: tl.constexpr = out_frame.stack.row.shape[0]
    WIDTH: tl.constexpr = out_frame.lanes.shape[0]
    BF16X6: tl.constexpr = len(mixer) > 1
    DTYPE: tl.constexpr = out.data.dtype.element_ty
    seen = tl.zeros((ROWS,), tl.float32)
    for token in range(first, last, step):
        group = Group(token, tl.minimum(per_tile, last - token))
        loaded: tl.tuple = ()
        for k in tl.static_range(len(in_starts)):
            if x_tiles is None:
                loaded += (stacks.read(x, group, x_frame, in_starts[k], VECTOR),)
            else:
                xs = x_tiles.load([token // per_tile, 0, in_starts[k]])
                loaded += (tl.reshape(xs, (xs.shape[1], xs.shape[2])),)
        mixed: tl.tuple = ()
        for k in tl.static_range(len(loaded)):
            sums = tl.zeros((ROWS, loaded[k].shape[1]), tl.float32)
            sums = _dot(mixer, _operand(loaded[k], BF16X6), sums)
            if BIAS:  # after the second product, the bias's branch would cost a change of layout
                sums *= alpha
            if not BF16X6:
                seen += tl.sum(sums, 1)
            mixed += (_operand(sums.to(DTYPE), BF16X6),)
        for n in tl.static_range(len(weights) // len(mixed)):
            start = first_column + n * WIDTH
            result = tl.zeros((ROWS, WIDTH), tl.float32)
            if BIAS and elements.present(bias.data):
                # A load in a branch is not pipelined, and no other program hides it here.
                if ROWS > 64 and VECTOR > 1 and bias.batch_stride != 0:
                    ahead = Group(token + step, tl.minimum(per_tile, last - token - step))
                    width = tl.minimum(out_frame.width - start, WIDTH)
                    _prefetch_tokens(bias, ahead, out_frame.stack, start, width)
                result = beta * stacks.read(bias, group, out_frame, start, VECTOR, GAPS=True)
            for k in tl.static_range(len(mixed)):
                result = _dot(mixed[k], weights[n * len(mixed) + k], result)
            if BF16X6:
                seen += tl.sum(result, 1)
            if out_tiles is None:
                stacks.write(out, group, out_frame, start, result, VECTOR)
            else:
                tile = tl.reshape(result.to(DTYPE), out_tiles.block_shape)
                out_tiles.store([token // per_tile, 0, start], tile)
    return seen


@triton.jit
def _multiply_by_fma(
    slab: Slab, mixer: tl.tensor, b: Matrix, first: tl.tensor, last: tl.tensor, VECTOR: tl.constexpr
) -> None:
    """The same in fp32 by fused multiply-adds: each column of a X times that column of b."""
    out, x, bias, alpha, beta, x_frame, out_frame, first_column, _ = slab
    owner, i, _ = x_frame.stack
    j = first_column + out_frame.lanes
    for token in range(first, last):
        result = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
        for k in range(b.columns):
            column = x.data + token * x.batch_stride + k * x.column_stride
            mixed = tl.sum(mixer * tl.load(column + i * x.row_stride, owner == 0, 0)[None, :], 1)
            offsets = tl.where(b.by_columns, j + k * b.pitch, j * b.pitch + k)
            weights = tl.load(b.data + offsets, j < b.rows, 0)
            result += mixed[:, None] * weights[None, :]
        alone = Group(token, 1)
        result *= alpha
        if elements.present(bias.data):
            result += beta * stacks.read(bias, alone, out_frame, first_column, VECTOR, GAPS=True)
        stacks.write(out, alone, out_frame, first_column, result, VECTOR)


@triton.jit
def kron_linear(
    out: Batch,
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
    launches_dependents: Index,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    x_tokens: Descriptor,
    out_tokens: Descriptor,
    x_groups: Descriptor,
    out_groups: Descriptor,
    OUT_ROWS: tl.constexpr,
    IN_ROWS: tl.constexpr,
    GROUPS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    IN_BLOCKS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    OUT_BLOCKS: tl.constexpr,
    VECTOR: tl.constexpr,
    TMA: tl.constexpr,
    BF16X6: tl.constexpr,
    BIAS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """A program keeps the mixer, and a slab of b's rows, while `chunk` tokens pass.

    Each batch has its own factors and the next `tokens` tokens. With TMA, x and out move by the
    descriptors, whose matrices are tokens or whole groups. Only with BIAS are there an alpha, and
    beta times a bias that may be null. The branch for it slows the loop even where there is none.

    The mixer's zeros would turn one token's infinity or NaN into NaNs in its whole group. A
    program that has met one takes its tokens again, one to a tile. It does the same, with
    fused multiply-adds, where fp32 has overflowed in BF16x6. So `out` may be the bias only in
    16 bits, and with a `group` of 1.
    """
    slabs = tl.cdiv(b_rows, OUT_BLOCKS * BLOCK_OUT)
    batch = tl.program_id(0) // slabs
    first_column = (tl.program_id(0) - batch * slabs) * OUT_BLOCKS * BLOCK_OUT
    b += batch * b_batch_stride
    # Without groups, programs take turns.
    first = batch * tokens + tl.program_id(1) * (chunk if GROUPS else 1)
    end = (batch + 1) * tokens
    last = tl.minimum(first + chunk, end)
    x_frame = Frame(stacks.stack(a_columns, IN_ROWS, GROUPS), tl.arange(0, BLOCK_IN), b_columns)
    out_frame = Frame(stacks.stack(a_rows, OUT_ROWS, GROUPS), tl.arange(0, BLOCK_OUT), b_rows)
    in_starts: tl.tuple = ()
    b_blocks: tl.tuple = ()
    for k in tl.static_range(IN_BLOCKS):
        in_starts += (k * BLOCK_IN,)
    for n in tl.static_range(OUT_BLOCKS):
        for k in tl.static_range(IN_BLOCKS):
            i = k * BLOCK_IN + x_frame.lanes
            b_blocks += ((i, first_column + n * BLOCK_OUT + out_frame.lanes),)
    if VECTOR > 1:
        opening = Group(first, tl.minimum(group, end - first))
        _prefetch_tokens(x, opening, x_frame.stack, 0, b_columns)
        for n in tl.static_range(OUT_BLOCKS):
            j = first_column + n * BLOCK_OUT + out_frame.lanes
            stream.prefetch_rows(b, j * b_pitch, (j < b_rows) & (b_by_columns == 0), b_columns)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    # In fp32 a matrix product tends to follow, which an early start slows down.
    if not BF16X6 and launches_dependents != 0:
        stream.launch_dependents(DEPENDENT_LAUNCH)

    mixer = stacks.mixer(a, batch, out_frame.stack, x_frame.stack, group)
    b_transposed = Matrix(b, b_pitch, 1 - b_by_columns, b_columns, b_rows)
    blocks = stacks.blocks(b_transposed, b_blocks)
    weights: tl.tuple = ()
    for which in tl.static_range(len(blocks)):
        weights += (_operand(blocks[which], BF16X6),)
    factors = Factors(_operand(mixer, BF16X6), weights)
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    slab = Slab(out, x, bias, scale, bias_scale, x_frame, out_frame, first_column, in_starts)
    if GROUPS:
        done = last // group * group if TMA else last
        in_groups = Tokens(first, done, group, group)
        seen = _multiply(slab, factors, x_groups, out_groups, in_groups, VECTOR, BIAS)
        if ((group > 1) | BF16X6) & (tl.sum(seen, 0) * 0 != 0):
            stream.wait_for_stores(TMA)
        else:
            first = done
        if not BF16X6:
            _multiply(slab, factors, x_tokens, out_tokens, Tokens(first, last, 1, 1), VECTOR, BIAS)
        elif first < last:
            b_matrix = Matrix(b, b_pitch, b_by_columns != 0, b_rows, b_columns)
            for_one = stacks.mixer(a, batch, out_frame.stack, x_frame.stack, 1)
            _multiply_by_fma(slab, for_one, b_matrix, first, last, VECTOR)
    else:
        in_turns = Tokens(first, end, tl.num_programs(1), 1)
        _multiply(slab, factors, x_tokens, out_tokens, in_turns, VECTOR, BIAS)


def _variant(
    dtype: DType,
    rows: int | tuple[int, int],
    ins: tuple[int, int],
    outs: tuple[int, int],
    access: str,
    stages: int,
    archs: tuple[int, ...] = HOPPER,
    bias: bool = True,
    registers: int | None = None,
) -> Variant:
    """`ins` and `outs` are a block's size and the count of blocks, along b's columns and rows.

    `rows` are the mixer's sides. One of more than 64 is for one token. `access` is "tma", "vector",
    "half" for half a vector, or "scalar".
    """
    out_rows, in_rows = (rows, rows) if isinstance(rows, int) else rows
    groups = max(out_rows, in_rows) <= 64
    vector = {"scalar": 1, "half": dtype.vector // 2}.get(access, dtype.vector)
    multiples, equal = stacks.resident_hints(dtype, vector, "out", "x", "bias")
    constants = {"OUT_ROWS": out_rows, "IN_ROWS": in_rows, "GROUPS": groups, "TMA": access == "tma"}
    constants |= {"BF16X6": dtype == F32, "BIAS": bias}
    (block_in, in_blocks), (block_out, out_blocks) = ins, outs
    constants |= {"BLOCK_IN": block_in, "IN_BLOCKS": in_blocks}
    constants |= {"BLOCK_OUT": block_out, "OUT_BLOCKS": out_blocks}
    kinds = ("tokens", "groups")[: 1 + groups] if access == "tma" else ()
    boxes = {f"x_{kind}": (1, in_rows, block_in) for kind in kinds}
    boxes |= {f"out_{kind}": (1, out_rows, block_out) for kind in kinds}
    tile = f"{stacks.sides(out_rows, in_rows)}x{block_in * in_blocks}x{block_out * out_blocks}"
    return Variant(
        f"{dtype.name}_{tile}_{access}{'' if bias else '_unbiased'}",
        dict.fromkeys(("out", "x", "a", "b", "bias", *boxes), dtype),
        constants | {"VECTOR": vector},
        warps=out_rows // 16,
        multiples=multiples,
        equal=equal | ({} if groups else {"group": 1}),
        index32=True,
        registers=registers,
        stages=stages,
        boxes=boxes,
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        variant = partial(_variant, dtype)
        yield variant(64, (32, 1), (32, 1), "vector", stages=4)
        yield variant(64, (64, 1), (64, 1), "vector", stages=3, archs=EVERY_GPU)
        yield variant(64, (128, 1), (128, 1), "tma", stages=3)
        yield variant(128, (64, 1), (64, 1), "tma", stages=3)
        yield variant(128, (128, 1), (64, 2), "tma", stages=4)
        yield variant(64, (64, 3), (64, 3), "tma", stages=3, bias=False)
        yield variant(128, (64, 1), (64, 1), "tma", stages=3, bias=False)
        yield variant(128, (128, 1), (128, 1), "vector", stages=3, bias=False)
        # The layers that widen and narrow a transformer's MLP.
        yield variant((128, 64), (64, 1), (128, 1), "tma", stages=4, bias=False)
        yield variant((128, 64), (64, 1), (64, 2), "vector", stages=3, archs=EVERY_GPU)
        yield variant((128, 64), (64, 1), (64, 3), "half", stages=3, archs=EVERY_GPU)
        yield variant((64, 128), (128, 1), (64, 1), "tma", stages=3)
        yield variant((64, 128), (64, 2), (64, 1), "vector", stages=2, archs=EVERY_GPU)
        yield variant((64, 128), (64, 3), (64, 1), "half", stages=3)
        yield variant((128, 64), (64, 1), (64, 3), "half", stages=3, bias=False, registers=128)
        yield variant((64, 128), (64, 2), (64, 1), "tma", stages=2, bias=False)
        yield variant((64, 128), (32, 5), (64, 1), "half", stages=2, archs=NOT_HOPPER)
        # For few tokens, in many slabs.
        yield variant(64, (64, 3), (32, 1), "vector", stages=1)
        yield variant(128, (128, 1), (32, 1), "vector", stages=1)
        # The register budget gives an occupancy of three programs.
        yield variant(64, (64, 1), (64, 1), "scalar", stages=1, archs=EVERY_GPU, registers=168)
        yield variant(64, (64, 2), (64, 2), "scalar", stages=1)
        yield variant(128, (64, 2), (64, 2), "scalar", stages=1)
        yield variant(64, (64, 2), (32, 1), "scalar", stages=1)
        yield variant(128, (64, 2), (32, 1), "scalar", stages=1)
    yield _variant(F32, 64, (64, 1), (64, 1), "vector", stages=3)
    yield _variant(F32, 64, (64, 1), (64, 1), "scalar", stages=1)


KERNELS = [Kernel(kron_linear, list(_variants()))]
