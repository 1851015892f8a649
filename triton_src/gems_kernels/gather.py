"""gather, as a move of bits: one kernel serves every dtype of an element size."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import triton
import triton.language as tl

from aot.archs import EVERY_GPU, HOPPER
from aot.declaration import Kernel, Variant
from aot.dtypes import BITS, I32, I64, DType
from aot.parameters import MAX_DIMS, Dims, Index, Pointer
from gems_kernels.common import access, indexing, lookup, stream
from gems_kernels.common.tiles import WARP_SIZE


@triton.jit
def gather(
    out: Pointer,
    index: Pointer,
    source: Pointer,
    count: Index,
    dims: Dims,
    size: Index,
    stride: Index,
    repeats: Index,
    out_repeat_stride: Index,
    source_repeat_stride: Index,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    WORDS: tl.constexpr,
    REPEAT: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Copies BLOCK runs of VECTOR elements, each of WORDS of its pointer's type.

    Strides are (out, index, source), and the source also has `size` and `stride` along the
    gathered dimension. Along one more dimension, `repeats` long, the index is the same: a program
    reads it once for REPEAT of those.
    """
    i = indexing.block(tl.program_id(0), BLOCK, count) * VECTOR
    out_offsets, index_offsets, offsets = indexing.locate(i, dims)
    inside = (i < count)[:, None]
    lanes = tl.arange(0, VECTOR)[None, :]
    stream.wait_for_stream(DEPENDENT_LAUNCH)
    RUN: tl.constexpr = 0 if VECTOR == 1 else VECTOR
    picks = access.load(index, index_offsets[:, None] + lanes, inside, RUN)
    picks, valid, out_of_range = lookup.check(picks, size, inside)

    words = tl.arange(0, WORDS)[None, :]
    _, _, lane_stride = dims[0].strides
    offsets = (offsets[:, None] + lanes * lane_stride + picks * stride) * WORDS + words
    out_offsets = (out_offsets[:, None] + lanes) * WORDS + words
    READ: tl.constexpr = WORDS if WORDS > 1 else min(RUN, 1)
    WRITE: tl.constexpr = WORDS if WORDS > 1 else RUN
    first = tl.program_id(1).to(count.dtype) * REPEAT
    values: tl.tuple = ()
    for turn in tl.static_range(REPEAT):
        base = source + (first + turn) * source_repeat_stride * WORDS
        values += (access.load(base, offsets, valid & (first + turn < repeats), READ, other=None),)
    for turn in tl.static_range(REPEAT):
        base = out + (first + turn) * out_repeat_stride * WORDS
        access.store(base, out_offsets, values[turn], inside & (first + turn < repeats), WRITE)
    lookup.insist(out_of_range)


def _variant(
    element: DType,
    index: DType,
    each: int,
    warps: int,
    rank: int,
    archs: tuple[int, ...] = EVERY_GPU,
    *,
    vector: int = 1,
    repeat: int = 1,
) -> Variant:
    """A thread takes `each` runs of `vector` elements."""
    multiples, equal = indexing.run_hints("dims", (0, 1), rank, vector)
    multiples |= {"out": vector * element.size, "index": vector * index.size}
    block = WARP_SIZE * warps * each
    label = f"{block}x{vector}_rank{rank}{'_repeated' * (repeat > 1)}"
    words = max(element.size // I64.size, 1)
    return Variant(
        f"{element.name}_{index.name}_{label if rank < MAX_DIMS else 'general'}",
        {"out": element, "source": element, "index": index},
        {"BLOCK": block, "VECTOR": vector, "WORDS": words, "REPEAT": repeat},
        warps,
        ranks={"dims": rank},
        multiples=multiples,
        equal=equal if repeat > 1 else equal | {"repeats": 1},
        index32=rank < MAX_DIMS,
        registers=64 if repeat > 1 else 40,
        archs=archs,
    )


def _variants() -> Iterator[Variant]:
    for element, index in itertools.product(BITS, (I32, I64)):
        variant = partial(_variant, element, index)
        yield variant(each=4, warps=8, rank=2, archs=HOPPER)
        yield variant(each=4, warps=8, rank=4)
        yield variant(each=1, warps=4, rank=4, archs=HOPPER)
        yield variant(each=2, warps=4, rank=3, archs=HOPPER, repeat=4)
        if element.size in (2, 4):
            yield variant(each=2, warps=4, rank=3, archs=HOPPER, vector=2)
            # Programs as long as a line of the source, which then stays in the L1 cache.
            yield variant(each=4, warps=16, rank=2, archs=HOPPER, vector=2)
        yield variant(each=4, warps=4, rank=6)
        yield variant(each=2, warps=4, rank=MAX_DIMS)


KERNELS = [Kernel(gather, list(_variants()), asserts=True)]
