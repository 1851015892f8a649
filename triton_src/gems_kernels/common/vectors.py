"""16-byte accesses to runs of 16-bit elements that start anywhere."""

from __future__ import annotations

import triton
import triton.language as tl

LENGTH = tl.constexpr(8)  # elements in a vector


@triton.jit
def misalignment(pointer: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """How many elements it lies past a multiple of UNIT elements."""
    return (pointer.to(tl.int64) // 2).to(tl.int32) & UNIT - 1


@triton.jit
def load_cover(
    base: tl.tensor, starts: tl.tensor, shifts: tl.tensor, lengths: tl.tensor, WIDTH: tl.constexpr
) -> tl.tuple:
    """For each eight elements of some runs, the two aligned vectors that hold them, as words.

    `shifts` are the runs' misalignments. A vector that starts past its run's length is zeros, so a
    length of -LENGTH reads nothing. Up to seven elements on either side of a run are read too.
    """
    places = (LENGTH * tl.arange(0, WIDTH // LENGTH))[None, :] - shifts[:, None]
    firsts = (base + (starts[:, None] + places)).to(tl.pointer_type(tl.int32))
    words = firsts[:, :, None] + tl.arange(0, 4)
    words = tl.multiple_of(tl.max_contiguous(words, [1, 1, 4]), [4, 4, 16])
    low = tl.load(words, (places < lengths[:, None])[:, :, None], 0)
    return low, tl.load(words + 4, (places + LENGTH < lengths[:, None])[:, :, None], 0)


@triton.jit
def _words(vector: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(vector, (vector.shape[0], vector.shape[1], 2, 2)))
    w0, w2 = tl.split(even)
    w1, w3 = tl.split(odd)
    return w0, w1, w2, w3


@triton.jit
def _moved(words: tl.tuple, moves: tl.tensor, DISTANCE: tl.constexpr) -> tl.tuple:
    kept: tl.tuple = ()
    for w in tl.static_range(len(words) - DISTANCE):
        kept += (tl.where(moves, words[w + DISTANCE], words[w]),)
    return kept


@triton.jit
def shifted(cover: tl.tuple, shifts: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The runs that `load_cover` has read, a row for each: a barrel shifter in each thread."""
    by = shifts[:, None]
    words = _moved(_moved(_words(cover[0]) + _words(cover[1]), by & 4 != 0, 2), by & 2 != 0, 1)
    pairs: tl.tuple = ()
    for w in tl.static_range(4):
        funnelled = words[w] >> 16 & 0xFFFF | words[w + 1] << 16
        pairs += (tl.where(by & 1 != 0, funnelled, words[w]),)
    vector = tl.join(tl.join(pairs[0], pairs[2]), tl.join(pairs[1], pairs[3]))
    halves = tl.join(vector.to(tl.int16), (vector >> 16).to(tl.int16))
    return tl.reshape(halves, (halves.shape[0], halves.shape[1] * LENGTH)).to(dtype, bitcast=True)


@triton.jit
def store(starts: tl.tensor, values: tl.tuple, mask: tl.tensor) -> None:
    """A vector at each of the aligned pointers, with an element from each of the LENGTH values."""
    v0, v1, v2, v3, v4, v5, v6, v7 = values
    even, odd = tl.join(tl.join(v0, v4), tl.join(v2, v6)), tl.join(tl.join(v1, v5), tl.join(v3, v7))
    tile = tl.reshape(tl.join(even, odd), (starts.shape[0], LENGTH))
    pointers = starts[:, None] + tl.arange(0, LENGTH)
    pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, LENGTH]), [2, 16])
    tl.store(pointers, tile.to(starts.dtype.element_ty), mask[:, None])
