"""The second launch of any split reduction, split-K included: it adds up the partial sums.

The order of the additions is fixed, so results are the same on every run. common/partials.py has
the first launch's side, and csrc/ops/split_sums.h the host's.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import triton
import triton.language as tl

from aot.declaration import Kernel, Variant
from aot.dtypes import COMMON, INEXACT, DType
from aot.parameters import MAX_DIMS, Dims, Index, Partials, Pointer
from gems_kernels.common import elements, indexing, stream
from gems_kernels.common.partials import REGISTERS


class Sums(NamedTuple):
    """`length` sums. Each belongs in `out`, at the offset that the third strides of `dims` give."""

    out: Pointer
    dims: Dims
    length: Index
    partials: Partials


@triton.jit
def _reduce_block(
    program: tl.tensor, sums: Sums, SPLITS: tl.constexpr, BLOCK: tl.constexpr, COMPLEX: tl.constexpr
) -> None:
    """BLOCK sums, reading SPLITS terms of each in a step."""
    partials = sums.partials
    index = indexing.block(program, BLOCK, sums.length)
    inside = index < sums.length
    totals = elements.zeros((SPLITS, BLOCK), partials.data, COMPLEX)
    for step in range(tl.cdiv(partials.splits, SPLITS)):
        split = (step * SPLITS + tl.arange(0, SPLITS))[:, None]
        offsets = split * partials.split_stride + index[None, :] * partials.element_stride
        mask = (split < partials.splits) & inside[None, :]
        totals = elements.add(totals, elements.load(partials.data, offsets, mask, COMPLEX, RUN=1))
    _, _, out_offsets = indexing.locate(index, sums.dims)
    elements.store(sums.out, out_offsets, elements.total(totals, 0), inside)


@triton.jit
def _reduce(
    program: tl.tensor,
    sums: Sums,
    block: Index,
    TILE: tl.constexpr,
    LARGE_BLOCK: tl.constexpr,
    SMALL_BLOCK: tl.constexpr,
    COMPLEX: tl.constexpr,
) -> None:
    """A program takes `block` sums, which is LARGE_BLOCK, SMALL_BLOCK or 1, TILE terms a step.

    The block is chosen at run time so that one launch can serve two results of unlike shapes.
    """
    if block == LARGE_BLOCK:
        _reduce_block(program, sums, TILE // LARGE_BLOCK, LARGE_BLOCK, COMPLEX)
    elif block == SMALL_BLOCK:
        _reduce_block(program, sums, TILE // SMALL_BLOCK, SMALL_BLOCK, COMPLEX)
    else:
        _reduce_block(program, sums, TILE, 1, COMPLEX)


@triton.jit
def reduce_partials(
    out: Pointer,
    dims: Dims,
    count: Index,
    out_partials: Partials,
    block: Index,
    launches_dependents: Index,
    TILE: tl.constexpr,
    LARGE_BLOCK: tl.constexpr,
    SMALL_BLOCK: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Finishes a batch of matrices or vectors."""
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    if launches_dependents != 0:
        stream.launch_dependents(DEPENDENT_LAUNCH)
    sums = Sums(out, dims, count, out_partials)
    _reduce(tl.program_id(0), sums, block, TILE, LARGE_BLOCK, SMALL_BLOCK, COMPLEX)


@triton.jit
def reduce_partials_pair(
    x_grad: Pointer,
    x_dims: Dims,
    x_count: Index,
    x_partials: Partials,
    x_block: Index,
    y_grad: Pointer,
    y_dims: Dims,
    y_count: Index,
    y_partials: Partials,
    y_block: Index,
    x_programs: Index,
    TILE: tl.constexpr,
    LARGE_BLOCK: tl.constexpr,
    SMALL_BLOCK: tl.constexpr,
    COMPLEX: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Finishes two factors' gradients: x's in the first `x_programs`, y's in the rest."""
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    stream.launch_dependents(DEPENDENT_LAUNCH)
    program = tl.program_id(0)
    if program < x_programs:
        sums = Sums(x_grad, x_dims, x_count, x_partials)
        _reduce(program, sums, x_block, TILE, LARGE_BLOCK, SMALL_BLOCK, COMPLEX)
    else:
        sums = Sums(y_grad, y_dims, y_count, y_partials)
        _reduce(program - x_programs, sums, y_block, TILE, LARGE_BLOCK, SMALL_BLOCK, COMPLEX)


def _variant(dtype: DType, ranks: dict[str, int], index32: bool) -> Variant:
    return Variant(
        dtype.name if index32 else f"{dtype.name}_general",
        dict.fromkeys(("out", "x_grad", "y_grad"), dtype)
        | dict.fromkeys(("out_partials", "x_partials", "y_partials"), dtype.accumulator),
        {"TILE": 1024, "LARGE_BLOCK": 128, "SMALL_BLOCK": 16, "COMPLEX": dtype.is_complex},
        warps=4,
        ranks=ranks,
        index32=index32,
        registers=REGISTERS,
    )


def _variants(dims: tuple[str, ...], usual_rank: int, most_rank: int) -> Iterator[Variant]:
    for dtype in COMMON:
        yield _variant(dtype, dict.fromkeys(dims, usual_rank), index32=True)
    for dtype in INEXACT:
        yield _variant(dtype, dict.fromkeys(dims, most_rank), index32=False)


KERNELS = [
    Kernel(reduce_partials, list(_variants(("dims",), 3, 3))),
    Kernel(reduce_partials_pair, list(_variants(("x_dims", "y_dims"), 2, MAX_DIMS // 2))),
]
