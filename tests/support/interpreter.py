"""Runs gems' launches on CPU tensors, in Triton's interpreter.

Beyond running the kernel's source, it holds each launch to what the cubin would assume: the
variant's hints, the alignment that the source promises, and the bounds of the tensors passed.
"""

import ctypes
import itertools
import os
import threading

os.environ["TRITON_INTERPRET"] = "1"  # read when a function is decorated

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from aot.declaration import (
    DEPENDENT_LAUNCH,
    MAX_DIMS,
    NARROW_LIMIT,
    WORDS_PER_DIM,
    declared_kernels,
)

VARIANTS = {
    kernel.symbol(variant): (kernel, variant)
    for kernels in declared_kernels().values()
    for kernel in kernels
    for variant in kernel.variants
}
INTEGERS = {"i32": np.int32, "i64": np.int64, "u64": np.uint64}

builder = interpreter.interpreter_builder
lock = threading.Lock()  # the interpreter has global state
regions = []  # the running launch's tensors, as ranges of addresses


def check_bounds(pointers, mask):
    addresses = pointers.data[np.broadcast_to(mask.data != 0, pointers.data.shape)]
    if addresses.size:
        low, high = int(addresses.min()), int(addresses.max())
        base = pointers.attr["base"]
        inside = (base in r and low in r and high in r for r in regions)
        assert any(inside), "an access leaves its tensor"


def check_runs(handle):
    """Where a kernel promises aligned runs, as `elements._address` does, they must be there."""
    size = handle.get_element_ty().primitive_bitwidth // 8
    alignment = handle.attr["tt.divisibility"][-1]
    if alignment > size:
        runs = handle.data.reshape(-1, alignment // size)
        assert (runs[:, 0] % alignment == 0).all(), "a vector is misaligned"
        assert (np.diff(runs) == size).all(), "a vector is not contiguous"


def check_whole_vectors(pointers, mask):
    if "tt.divisibility" in pointers.attr:
        size = pointers.get_element_ty().primitive_bitwidth // 8
        run = pointers.attr["tt.divisibility"][-1] // size
        lanes = np.broadcast_to(mask.data != 0, pointers.data.shape).reshape(-1, run)
        assert (lanes == lanes[:, :1]).all(), "a mask cuts a vector"
        if lanes.any():
            check_runs(pointers)


def install_checks():
    load, store = builder.create_masked_load, builder.create_masked_store

    advance = builder.create_addptr

    def remember_base(pointers, offsets):
        result = advance(pointers, offsets)
        result.set_attr("base", int(pointers.data.flat[0]))
        return result

    def checked_load(pointers, mask, *rest):
        check_bounds(pointers, mask)
        check_whole_vectors(pointers, mask)
        return load(pointers, mask, *rest)

    def checked_store(pointers, value, mask, *rest):
        check_bounds(pointers, mask)
        check_whole_vectors(pointers, mask)
        return store(pointers, value, mask, *rest)

    builder.create_addptr = remember_base
    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store


def mend_bfloat16():
    """The interpreter's own conversions truncate, and mishandle denormals."""
    cast = builder.cast_impl

    def convert(source, target):
        types = (source.dtype.scalar, target.scalar)
        if types == (tl.bfloat16, tl.float32):
            data = (source.data.astype(np.uint32) << 16).view(np.float32)
        elif types == (tl.float32, tl.bfloat16):
            rounded = torch.from_numpy(source.data.copy()).bfloat16()
            data = rounded.view(torch.uint16).numpy()
        else:
            return cast(source, target)
        return interpreter.TensorHandle(data, target.scalar)

    builder.cast_impl = convert


def patch_language_once():
    """The interpreter would patch the language again on each call of a helper, at 1 ms a time."""
    kernel, _ = next(iter(VARIANTS.values()))
    for function in (kernel.function.fn, tl.sum.fn):
        interpreter._patch_lang(function)
    interpreter.InterpretedFunction.__call__ = lambda self, *a, **k: self.rewrite()(*a, **k)


install_checks()
mend_bfloat16()
patch_language_once()


def check_hints(kernel, variant, words):
    for leaf in kernel.leaves(variant):
        value = words[leaf.word]
        assert value == variant.equal.get(leaf.name, value), leaf.name
        assert value % variant.multiples.get(leaf.name, 1) == 0, leaf.name
        if leaf.dtype:
            assert value % leaf.dtype.size == 0, leaf.name
            near = variant.narrow and leaf.name not in kernel.far
            assert not near or words[leaf.word + 1] < NARROW_LIMIT, leaf.name
        elif leaf.type != "u64":
            assert 0 <= value < (NARROW_LIMIT if variant.narrow else 2**63), leaf.name
    for parameter in kernel.parameters:
        if parameter.kind == "Dims":
            dims = words[parameter.word :][: MAX_DIMS * WORDS_PER_DIM]
            assert not any(dims[variant.ranks[parameter.name] * WORDS_PER_DIM :]), parameter.name


def typed(leaf, word):
    """In its declared type: left to itself, the interpreter types an integer by its value."""
    dtype = tl.str_to_ty(leaf.type, None)
    unsigned = np.array([ctypes.c_uint64(word).value], np.uint64)
    data = unsigned if leaf.dtype else unsigned.astype(INTEGERS[leaf.type])
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def run(launch):
    kernel, variant = VARIANTS[launch.symbol]
    words, leaves = launch.words, list(kernel.leaves(variant))
    check_hints(kernel, variant, words)
    arguments = kernel.nest({leaf.path: typed(leaf, words[leaf.word]) for leaf in leaves})
    arguments |= variant.constants
    arguments[DEPENDENT_LAUNCH] = False
    with lock, np.errstate(all="ignore"):
        regions[:] = [
            range(words[leaf.word], words[leaf.word] + words[leaf.word + 1] * leaf.dtype.size)
            for leaf in leaves
            if leaf.dtype
        ]
        builder.set_grid_dim(*launch.grid, 1)
        for x, y in itertools.product(*map(range, launch.grid)):
            builder.set_grid_idx(x, y, 0)
            kernel.function(**arguments)
