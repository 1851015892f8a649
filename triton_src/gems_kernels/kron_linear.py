"""A linear layer whose weight is kron(a, b), for factors that fit on chip. See common/stacks.py."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, F32, DType
from aot.parameters import Batch, Descriptor, Index, Pointer
from gems_kernels.common import elements, split, stacks, stream


@triton.jit
def _operand(tile: tl.tensor, SPLIT: tl.constexpr) -> tl.tuple:
    return split.pieces(tile) if SPLIT else (tile,)


@triton.jit
def _dot(left: tl.tuple, right: tl.tuple, sums: tl.tensor) -> tl.tensor:
    if len(left) == 1:
        return tl.dot(left[0], right[0], sums)
    else:
        return sums + split.dot(left, right) * split.UNSCALE


@triton.jit
def _pass(
    job: tl.tuple,
    factors: tl.tuple,
    x_tiles: Descriptor,
    out_tiles: Descriptor,
    tokens: tl.tuple,
    VECTOR: tl.constexpr,
    BIAS: tl.constexpr,
) -> tl.tensor:
    """`tokens` is a range, and how many go to a tile. Returns sums that show a NaN or infinity."""
    out, x, bias, x_frame, out_frame, slab, in_starts = job
    mixer, weights = factors
    first, last, step, group = tokens
    ROWS: tl.constexpr = mixer[0].shape[0]
    WIDTH: tl.constexpr = weights[0][0].shape[1]
    SPLIT: tl.constexpr = len(mixer) > 1
    DTYPE: tl.constexpr = out.data.dtype.element_ty
    seen = tl.zeros((ROWS,), tl.float32)
    for token in range(first, last, step):
        span = (token, tl.minimum(group, last - token))
        loaded: tl.tuple = ()
        for k in tl.static_range(len(in_starts)):
            if x_tiles is None:
                loaded += (stacks.read(x, span, x_frame, in_starts[k], VECTOR),)
            else:
                xs = x_tiles.load([token // group, 0, in_starts[k]])
                loaded += (tl.reshape(xs, (ROWS, xs.shape[2])),)
        mixed: tl.tuple = ()
        for k in tl.static_range(len(loaded)):
            sums = _dot(mixer, _operand(loaded[k], SPLIT), tl.zeros(loaded[k].shape, tl.float32))
            if not SPLIT:
                seen += tl.sum(sums, 1)
            mixed += (_operand(sums.to(DTYPE), SPLIT),)
        for n in tl.static_range(len(weights) // len(mixed)):
            start = slab + n * WIDTH
            result = tl.zeros((ROWS, WIDTH), tl.float32)
            if BIAS and elements.present(bias.data):
                result = stacks.read(bias, span, out_frame, start, VECTOR, True).to(tl.float32)
            for k in tl.static_range(len(mixed)):
                result = _dot(mixed[k], weights[n * len(mixed) + k], result)
            if SPLIT:
                seen += tl.sum(result, 1)
            if out_tiles is None:
                stacks.write(out, span, out_frame, start, result, VECTOR)
            else:
                tile = tl.reshape(result.to(DTYPE), out_tiles.block_shape)
                out_tiles.store([token // group, 0, start], tile)
    return seen


@triton.jit
def _pass_by_terms(
    job: tl.tuple, a: Batch, b: tl.tuple, tokens: tl.tuple, VECTOR: tl.constexpr
) -> None:
    """The same in fp32 by fused multiply-adds: each column of a X times that column of b."""
    out, x, bias, x_frame, out_frame, slab, _ = job
    owner, i, _ = x_frame[0]
    b_data, pitch, by_columns = b
    j = slab + out_frame[1]
    mixer = stacks.mixer(a.data, (a.row_stride, a.column_stride), (out_frame[0], x_frame[0]), 1)
    for token in range(tokens[0], tokens[1]):
        result = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
        for k in range(x_frame[2]):
            column = x.data + token * x.batch_stride + k * x.column_stride
            mixed = tl.sum(mixer * tl.load(column + i * x.row_stride, owner == 0, 0)[None, :], 1)
            offsets = tl.where(by_columns, j + k * pitch, j * pitch + k)
            weights = tl.load(b_data + offsets, j < out_frame[2], 0)
            result += mixed[:, None] * weights[None, :]
        if elements.present(bias.data):
            result += stacks.read(bias, (token, 1), out_frame, slab, VECTOR, True)
        stacks.write(out, (token, 1), out_frame, slab, result, VECTOR)


@triton.jit
def _prefetch(base: Pointer, lines: tl.tensor, wanted: tl.tensor, width: Index) -> None:
    """Up to eight cache lines from each offset in `lines`. Loads would wait for one another."""
    starts = 1024 // base.dtype.element_ty.primitive_bitwidth * tl.arange(0, 8)[None, :]
    stream.prefetch(base, lines[:, None] + starts, wanted[:, None] & (starts < width))


@triton.jit
def kron_linear(
    out: Batch,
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
    admits_next: Index,
    bias: Batch,
    x_tokens: Descriptor,
    out_tokens: Descriptor,
    x_groups: Descriptor,
    out_groups: Descriptor,
    ROWS: tl.constexpr,
    GROUPS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    IN_BLOCKS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    OUT_BLOCKS: tl.constexpr,
    VECTOR: tl.constexpr,
    COPY_ENGINE: tl.constexpr,
    SPLIT: tl.constexpr,
    BIAS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """A program keeps the mixer, and a slab of b's rows, while `chunk` tokens pass.

    With COPY_ENGINE the descriptors move x and out, whose matrices are tokens or whole groups.
    With BIAS there may be a bias. The branch for it slows the loop even where there is none.

    The mixer's zeros would turn one token's infinity or NaN into NaNs in its whole group. A
    program that has met one takes its tokens again, one to a tile. It does the same, with
    fused multiply-adds, where fp32 has overflowed in its SPLIT form.
    """
    slab = tl.program_id(0) * OUT_BLOCKS * BLOCK_OUT
    first = tl.program_id(1) * (chunk if GROUPS else 1)  # without groups, programs take turns
    last = tl.minimum(first + chunk, tokens)
    x_frame = (stacks.stack(a_columns, ROWS, GROUPS), tl.arange(0, BLOCK_IN), b_columns)
    out_frame = (stacks.stack(a_rows, ROWS, GROUPS), tl.arange(0, BLOCK_OUT), b_rows)
    in_starts: tl.tuple = ()
    places: tl.tuple = ()
    for k in tl.static_range(IN_BLOCKS):
        in_starts += (k * BLOCK_IN,)
    for n in tl.static_range(OUT_BLOCKS):
        for k in tl.static_range(IN_BLOCKS):
            places += ((k * BLOCK_IN + x_frame[1], slab + n * BLOCK_OUT + out_frame[1]),)
    if VECTOR > 1:
        owner, row, _ = x_frame[0]
        lines = owner * x.batch_stride + row * x.row_stride
        wanted = owner < tl.minimum(group, tokens - first)
        _prefetch(x.data + first * x.batch_stride, lines, wanted, b_columns)
        for n in tl.static_range(OUT_BLOCKS):
            j = slab + n * BLOCK_OUT + out_frame[1]
            _prefetch(b, j * b_pitch, (j < b_rows) & (b_by_columns == 0), b_columns)
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if not SPLIT and admits_next != 0:  # the products that follow in an fp32 chain lose by it
        stream.admit_next(DEPENDENT_LAUNCH)

    strides = (a.row_stride, a.column_stride)
    mixer = stacks.mixer(a.data, strides, (out_frame[0], x_frame[0]), group)
    blocks = stacks.blocks((b, b_pitch), 1 - b_by_columns, places, (b_columns, b_rows))
    weights: tl.tuple = ()
    for which in tl.static_range(len(blocks)):
        weights += (_operand(blocks[which], SPLIT),)
    factors = (_operand(mixer, SPLIT), weights)
    job = (out, x, bias, x_frame, out_frame, slab, in_starts)
    if GROUPS:
        done = last // group * group if COPY_ENGINE else last
        seen = _pass(job, factors, x_groups, out_groups, (first, done, group, group), VECTOR, BIAS)
        if ((group > 1) | SPLIT) & (tl.sum(seen, 0) * 0 != 0):
            stream.wait_for_stores(COPY_ENGINE)
        else:
            first = done
        if not SPLIT:
            _pass(job, factors, x_tokens, out_tokens, (first, last, 1, 1), VECTOR, BIAS)
        elif first < last:
            _pass_by_terms(job, a, (b, b_pitch, b_by_columns != 0), (first, last), VECTOR)
    else:
        turns = (first, tokens, tl.num_programs(1), 1)
        _pass(job, factors, x_tokens, out_tokens, turns, VECTOR, BIAS)


def _variant(
    dtype: DType,
    rows: int,
    ins: tuple[int, int],
    outs: tuple[int, int],
    access: str,
    stages: int,
    archs: tuple[int, ...] = HOPPER,
    bias: bool = True,
    registers: int | None = None,
) -> Variant:
    """`ins` and `outs` are a block's size and the count of blocks, along b's columns and rows.

    `access` is "tma", "vector" or "scalar". A tile of more than 64 rows is for one token.
    """
    groups, vectors = rows <= 64, access != "scalar"
    multiples, equal = stacks.vector_hints(dtype, ("out", "x", "bias")) if vectors else ({}, {})
    constants = {"ROWS": rows, "GROUPS": groups, "COPY_ENGINE": access == "tma"}
    constants |= {"SPLIT": dtype == F32, "BIAS": bias}
    constants |= zip(("BLOCK_IN", "IN_BLOCKS", "BLOCK_OUT", "OUT_BLOCKS"), ins + outs, strict=True)
    kinds = ("tokens", "groups")[: 1 + groups] if access == "tma" else ()
    boxes = {f"x_{kind}": (1, rows, ins[0]) for kind in kinds}
    boxes |= {f"out_{kind}": (1, rows, outs[0]) for kind in kinds}
    tile = f"{rows}x{ins[0] * ins[1]}x{outs[0] * outs[1]}"
    return Variant(
        f"{dtype.name}_{tile}_{access}{'' if bias else '_unbiased'}",
        dict.fromkeys(("out", "x", "a", "b", "bias", *boxes), dtype),
        constants | {"VECTOR": dtype.vector if vectors else 1},
        warps=rows // 16,
        multiples=multiples,
        equal=equal | {"bias.batch_stride": 0} | ({} if groups else {"group": 1}),
        narrow=True,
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
        yield variant(64, (64, 3), (64, 3), "tma", stages=3)
        yield variant(64, (128, 2), (128, 1), "tma", stages=3)
        yield variant(128, (64, 1), (64, 1), "tma", stages=3)
        yield variant(128, (128, 1), (64, 2), "tma", stages=4)
        yield variant(64, (64, 3), (64, 3), "tma", stages=3, bias=False)
        yield variant(128, (64, 1), (64, 1), "tma", stages=3, bias=False)
        yield variant(128, (128, 1), (128, 1), "vector", stages=3, bias=False)
        # For few tokens, in many slabs.
        yield variant(64, (64, 3), (32, 1), "vector", stages=1)
        yield variant(64, (128, 3), (32, 1), "vector", stages=1)
        yield variant(128, (128, 1), (32, 1), "vector", stages=1)
        # The budget fits three programs on a multiprocessor.
        yield variant(64, (64, 1), (64, 1), "scalar", stages=1, archs=EVERY_GPU, registers=168)
        yield variant(64, (64, 2), (64, 2), "scalar", stages=1)
        yield variant(128, (64, 2), (64, 2), "scalar", stages=1)
        yield variant(64, (64, 2), (32, 1), "scalar", stages=1)
        yield variant(128, (64, 2), (32, 1), "scalar", stages=1)
    yield _variant(F32, 64, (64, 1), (64, 1), "vector", stages=3)
    yield _variant(F32, 64, (64, 1), (64, 1), "scalar", stages=1)


KERNELS = [Kernel(kron_linear, list(_variants()))]
