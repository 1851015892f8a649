"""Both gradients of a Kronecker product, from one read of the incoming gradient."""

from __future__ import annotations

from collections.abc import Iterator

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import C64, COMMON, F64, INEXACT, DType
from aot.parameters import MAX_DIMS, Dims, Index, Partials, Pointer, Scalar
from gems_kernels.common import elements, indexing, partials, stream
from gems_kernels.common.tiles import Tile


@triton.jit
def kron_backward(
    grad: Pointer,
    x: Pointer,
    y: Pointer,
    x_count: Index,
    y_count: Index,
    x_dims: Dims,
    y_dims: Dims,
    x_grad: Pointer,
    x_partials: Partials,
    y_grad: Pointer,
    y_partials: Partials,
    chunk: Index,
    alpha: Scalar,
    grad_batch_stride: Index,
    x_batch_stride: Index,
    y_batch_stride: Index,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
    VECTOR: tl.constexpr,
    KEPT_ROWS: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """With `grad` seen as a matrix G of x's elements by y's: alpha times G conj(y), and times
    G^T conj(x).

    A program holds a block of y, and the sums for its gradient, while it walks `chunk` blocks of
    x. A null factor means that the other's gradient is not wanted. Strides are (grad, factor,
    the factor's gradient). Grid axis 0 also runs over a batch, whose gradients lie end to end.
    """
    j, batch = indexing.split_program(y_count, BLOCK_Y)
    y_split = tl.program_id(1).to(x_count.dtype)
    x_split = tl.program_id(0) - batch * tl.cdiv(y_count, BLOCK_Y)
    column_offsets, y_offsets, y_grad_offsets = indexing.locate(j, y_dims)
    has_x, has_y = elements.present(x), elements.present(y)
    y_offsets += batch * y_batch_stride
    column_offsets += batch * grad_batch_stride
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)
    ys = elements.load(y, y_offsets[None, :], (j < y_count)[None, :] & has_y, COMPLEX, RUN=1)
    ys = elements.conjugate(ys)

    y_sums = elements.zeros((KEPT_ROWS, BLOCK_Y), grad, COMPLEX)
    first = y_split * chunk
    for step in range(first, tl.minimum(first + chunk, tl.cdiv(x_count, BLOCK_X))):
        i = step * BLOCK_X + tl.arange(0, BLOCK_X).to(x_count.dtype)
        row_offsets, x_offsets, x_grad_offsets = indexing.locate(i, x_dims)
        x_offsets += batch * x_batch_stride
        offsets = row_offsets[:, None] + column_offsets[None, :]
        inside = (i < x_count)[:, None] & (j < y_count)[None, :]
        tile = elements.load(grad, offsets, inside, COMPLEX, VECTOR)
        xs = elements.load(x, x_offsets[:, None], (i < x_count)[:, None] & has_x, COMPLEX)
        products = elements.multiply(tile, elements.conjugate(xs))
        y_sums = elements.add(y_sums, elements.fold(products, 0, KEPT_ROWS))
        x_sums = elements.scale(elements.total(elements.multiply(tile, ys), 1), alpha)
        start = batch * x_count
        kept = (i < x_count) & has_y
        partials.deposit(
            x_sums, kept, x_grad, start + x_grad_offsets, x_partials, x_split, start + i
        )

    wanted = (j < y_count) & has_x
    y_totals = elements.scale(elements.total(y_sums, 0), alpha)
    start = batch * y_count
    partials.deposit(
        y_totals, wanted, y_grad, start + y_grad_offsets, y_partials, y_split, start + j
    )


DIMS = ("x_dims", "y_dims")
MAX_RANK = MAX_DIMS // 2


def _dtypes(dtype: DType) -> dict[str, DType]:
    tensors = dict.fromkeys(("grad", "x", "y", "x_grad", "y_grad"), dtype)
    return tensors | dict.fromkeys(("x_partials", "y_partials"), dtype.accumulator)


def _variant(dtype: DType, tile: Tile, rank: int = 2) -> Variant:
    vector, general = tile.vector(dtype), rank == MAX_RANK
    multiples, equal = indexing.vector_hints(*DIMS, rank, vector)
    traits = ["general"] if general else [tile.label(dtype), f"rank{rank}" * (rank > 2)]
    return Variant(
        "_".join([dtype.name, *filter(None, traits)]),
        _dtypes(dtype),
        {
            "BLOCK_X": tile.lines,
            "BLOCK_Y": tile.width(dtype),
            "VECTOR": vector,
            "KEPT_ROWS": tile.spanned_lines(),
            "COMPLEX": dtype.is_complex,
        },
        tile.warps,
        ranks=dict.fromkeys(DIMS, rank),
        multiples=multiples
        | {"grad": vector * dtype.size, "y_count": vector, "grad_batch_stride": vector},
        equal=equal,
        index32=not general,
        registers=partials.REGISTERS,
    )


def _variants() -> Iterator[Variant]:
    usual, few_x, short_y = Tile(8, 128, warps=4), Tile(4, 128, warps=2), Tile(64, 8, warps=4)
    odd, odd_short_y = Tile(4, 512, warps=2, vectors=False), Tile(32, 32, warps=4, vectors=False)
    plain = Tile(4, 512, warps=4, vectors=False)
    for dtype in COMMON:
        yield from (_variant(dtype, tile) for tile in (usual, few_x, short_y, odd, odd_short_y))
        yield _variant(dtype, few_x, rank=4)
        yield _variant(dtype, plain, rank=4)
    for dtype in (F64, C64):
        yield from (_variant(dtype, tile) for tile in (plain, odd_short_y))
    for dtype in INEXACT:
        yield _variant(dtype, Tile(2, 256, warps=4, vectors=False), MAX_RANK)


KERNELS = [Kernel(kron_backward, list(_variants()))]
