"""A linear layer whose weight is kron(a, b), for a b of any size. See common/stacks.py.

It is a matrix product with b, and the mixer in its epilogue. The product is formed as its
transpose, since only a left operand can stay in registers for the mixer.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER, NOT_HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BF16, F16, DType
from aot.parameters import Batch, Descriptor, Index, Scalar
from gems_kernels.common import elements, stacks, stream
from gems_kernels.common.stacks import Frame, Group, Stack


class Layer(NamedTuple):
    """What all of a program's tiles share."""

    out: Batch
    x: Batch
    b: Batch
    bias: Batch
    alpha: tl.tensor
    beta: tl.tensor
    batch: tl.tensor
    tokens: Index  # of each batch
    mixer: tl.tensor  # transposed
    out_frame: Frame  # of one stack


@triton.jit
def _times_b(
    layer: Layer,
    x_rows: Descriptor,
    b_tiles: Descriptor,
    x_frame: Frame,
    tokens: Group,
    n: tl.tensor,
    VECTOR: tl.constexpr,
) -> tl.tensor:
    """b's rows from `n` on, times the transposes of the tokens."""
    BLOCK_K: tl.constexpr = x_frame.lanes.shape[0]
    j = layer.out_frame.lanes
    sums = tl.zeros((j.shape[0], x_frame.stack.row.shape[0]), tl.float32)
    steps = tl.cdiv(x_frame.width, BLOCK_K)
    tl.assume(steps > 0)
    for step in range(steps):
        k = step * BLOCK_K
        if x_rows is None:
            is_spare = (n + j >= layer.out_frame.width).to(tl.int32)
            b_frame = Frame(Stack(is_spare, n + j, j.shape[0]), x_frame.lanes, x_frame.width)
            weights = stacks.read(layer.b, Group(layer.batch, 1), b_frame, k, VECTOR)
            xs = stacks.read(layer.x, tokens, x_frame, k, VECTOR)
        else:
            row = (tokens.first - layer.batch * layer.tokens) * x_frame.stack.height
            weights = b_tiles.load([tl.minimum(layer.batch, b_tiles.shape[0] - 1), n, k])
            weights = tl.reshape(weights, (sums.shape[0], BLOCK_K))
            xs = tl.reshape(x_rows.load([layer.batch, row, k]), (sums.shape[1], BLOCK_K))
        sums = tl.dot(weights, xs.T, sums)
    return sums.to(layer.mixer.dtype)


@triton.jit
def _mix(
    layer: Layer,
    out_rows: Descriptor,
    products: tl.tensor,
    tokens: Group,
    group: tl.tensor,
    n: tl.tensor,
    VECTOR: tl.constexpr,
    BIAS: tl.constexpr,
) -> None:
    """Applies the mixer to each stack in `products`, and writes the tokens' results."""
    out_frame = layer.out_frame
    COUNT: tl.constexpr = products.shape[1] // layer.mixer.shape[0]
    if COUNT > 1:
        halves = tl.reshape(products, (products.shape[0], 2, products.shape[1] // 2))
        left, right = tl.split(tl.permute(halves, (0, 2, 1)))
        in_left = group * (COUNT // 2)
        rest = Group(tokens.first + in_left, tokens.size - in_left)
        _mix(layer, out_rows, left, tokens, group, n, VECTOR, BIAS)
        _mix(layer, out_rows, right, rest, group, n, VECTOR, BIAS)
    else:
        own = Group(tokens.first, tl.minimum(tokens.size, group))
        result = tl.dot(products, layer.mixer).T
        if BIAS:
            added = Group(own.first, tl.where(elements.present(layer.bias.data), own.size, 0))
            bias = stacks.read(layer.bias, added, out_frame, n, VECTOR)
            result = layer.alpha * result + layer.beta * bias
        if out_rows is None:
            stacks.write(layer.out, own, out_frame, n, result, VECTOR)
        else:
            token = tl.where(own.size > 0, own.first - layer.batch * layer.tokens, layer.tokens)
            tile = tl.reshape(result.to(out_rows.dtype), out_rows.block_shape)
            out_rows.store([layer.batch, token * out_frame.stack.height, n], tile)


@triton.jit
def _corner(layer: Layer, tile: tl.tensor, per_tile: tl.tensor) -> tl.tuple:
    """A tile's tokens, and its first column."""
    BLOCK_N: tl.constexpr = layer.out_frame.lanes.shape[0]
    across = tl.cdiv(layer.out_frame.width, BLOCK_N)
    first = tile // across * per_tile
    tokens = Group(layer.batch * layer.tokens + first, tl.minimum(per_tile, layer.tokens - first))
    return tokens, tile % across * BLOCK_N


@triton.jit
def kron_linear_wide(
    out: Batch,
    x: Batch,
    a: Batch,
    b: Batch,
    bias: Batch,
    alpha: Scalar,
    beta: Scalar,
    a_rows: Index,
    a_columns: Index,
    b_rows: Index,
    b_columns: Index,
    tokens: Index,
    group: Index,
    tiles: Index,
    out_rows: Descriptor,
    x_rows: Descriptor,
    b_tiles: Descriptor,
    ROWS: tl.constexpr,
    STACKS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    VECTOR: tl.constexpr,
    TMA: tl.constexpr,
    FLATTEN: tl.constexpr,
    BIAS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """A batch's programs take its `tiles` in turn. Each is STACKS stacks by BLOCK_N of b's rows.

    With TMA a descriptor's matrix is all of a batch's tokens, and a group must fill its stack.
    With FLATTEN a tile's loads overlap the last one's epilogue, and the loop over K is slower.
    Only with BIAS are there an alpha, and beta times a bias that may be null or `out` itself.

    The mixer's zeros would turn one token's infinity or NaN into NaNs in its whole group. A
    program that has met one takes its tokens again, one at a time. With BIAS it writes nothing
    from that tile on, and starts again there.
    """
    batch, first, turns = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    k, x_stack = tl.arange(0, BLOCK_K), stacks.stack(a_columns, ROWS, True)
    x_frame = Frame(stacks.stacks(a_columns, group, ROWS, STACKS), k, b_columns)
    out_frame = Frame(stacks.stack(a_rows, ROWS, True), tl.arange(0, BLOCK_N), b_rows)
    stream.wait_for_stream(DEPENDENT_LAUNCH)

    mixer = stacks.mixer(stacks.transposed(a), batch, x_stack, out_frame.stack, group)
    scale, bias_scale = alpha.real.to(tl.float32), beta.real.to(tl.float32)
    layer = Layer(out, x, b, bias, scale, bias_scale, batch, tokens, mixer, out_frame)
    seen, undone = tl.zeros((BLOCK_N,), tl.float32), first
    for tile in tl.range(first, tiles, turns, flatten=FLATTEN):
        own, n = _corner(layer, tile, STACKS * group)
        products = _times_b(layer, x_rows, b_tiles, x_frame, own, n, VECTOR)
        seen += tl.sum(products.to(tl.float32), 1)
        if BIAS:
            is_finite = tl.sum(seen, 0) * 0 == 0
            undone = tl.where(is_finite, tile + turns, undone)
            own = Group(own.first, tl.where(is_finite, own.size, 0))
        _mix(layer, out_rows, products, own, group, n, VECTOR, BIAS)

    if tl.sum(seen, 0) * 0 != 0:
        stream.wait_for_stores(TMA)
        for tile in range(undone, tiles, turns):
            own, n = _corner(layer, tile, STACKS * group)
            for token in range(own.first, own.first + own.size):
                alone = Group(token, 1)
                product = _times_b(
                    layer, None, None, Frame(x_stack, k, b_columns), alone, n, VECTOR
                )
                _mix(layer, None, product, alone, group, n, VECTOR, BIAS)


def _variant(
    dtype: DType,
    rows: int,
    count: int,
    block: tuple[int, int],
    access: str,
    warps: int,
    stages: int,
    archs: tuple[int, ...] = HOPPER,
    *,
    bias: bool = True,
    flatten: bool = False,
    registers: int | None = None,
) -> Variant:
    """`count` stacks of `rows`, by a `block` of b. `access` is "tma", "vector" or "half"."""
    (n, k), tma = block, access == "tma"
    vector = dtype.vector // (2 if access == "half" else 1)
    tensors = ("out", "x", "b", "bias")
    multiples, equal = stacks.vector_hints(dtype, vector, tensors, ("b_rows", "b_columns"))
    boxes = {"out_rows": (1, rows, n), "x_rows": (1, count * rows, k), "b_tiles": (1, n, k)}
    constants = {"ROWS": rows, "STACKS": count, "BLOCK_N": n, "BLOCK_K": k, "VECTOR": vector}
    suffixes = "_flat" * flatten + "_unbiased" * (not bias)
    return Variant(
        f"{dtype.name}_{count}of{rows}x{k}x{n}_{access}{suffixes}",
        dict.fromkeys(("out", "x", "a", "b", "bias", *boxes), dtype),
        constants | {"TMA": tma, "FLATTEN": flatten, "BIAS": bias},
        warps,
        multiples=multiples,
        equal=equal,
        index32=True,
        registers=registers,
        stages=stages,
        boxes=boxes if tma else {},
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    for dtype in (F16, BF16):
        variant = partial(_variant, dtype)
        # Each has an occupancy of two or more, so that one program mixes as another multiplies.
        yield variant(32, 4, (128, 64), "tma", 8, 3, bias=False, flatten=True, registers=128)
        yield variant(32, 4, (128, 64), "tma", 4, 3, bias=False)
        yield variant(32, 4, (128, 64), "tma", 4, 3)
        yield variant(64, 2, (64, 64), "tma", 4, 4, bias=False, flatten=True)
        yield variant(32, 4, (128, 64), "vector", 4, 3)
        yield variant(64, 2, (64, 64), "vector", 4, 3, EVERY_GPU)
        yield variant(32, 4, (128, 32), "vector", 4, 3, NOT_HOPPER)
        yield variant(128, 1, (64, 32), "half", 4, 3)


KERNELS = [Kernel(kron_linear_wide, list(_variants()))]
