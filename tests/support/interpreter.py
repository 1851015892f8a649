"""Runs gems' launches on CPU tensors, in Triton's interpreter.

Beyond running the kernel's source, it holds each launch to what the cubin would assume: the
variant's hints, those in the source (hints.py), the bounds of the tensors passed, and the order of
programmatic dependent launch.
"""

import ctypes
import dataclasses
import itertools
import threading
import types

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from aot.declaration import DEPENDENT_LAUNCH
from aot.parameters import DESCRIPTOR_RANK, POINTER_WORDS
from gems_kernels.common import stream, table
from support import hints, replay
from support.variants import DECLARED, check_assumptions, leaves_of

INTEGERS = {"i32": np.int32, "i64": np.int64, "u64": np.uint64}

builder = interpreter.interpreter_builder
lock = threading.Lock()  # the interpreter has global state
regions = []  # the running launch's tensors, as ranges of addresses
# `waited` is of the running program, and `launched_dependents` of its whole launch.
order = types.SimpleNamespace(waited=False, launched_dependents=False)


def check_bounds(pointers, mask):
    addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
    if addresses.size:
        low, high = int(addresses.min()), int(addresses.max())
        base = pointers.attr.get("base", low)  # a descriptor's tiles have none
        inside = (base in r and low in r and high in r for r in regions)
        assert any(inside), "an access leaves its tensor"


def check_whole_vectors(pointers, mask):
    """Where a kernel promises runs, a mask that cuts one would keep the compiler from using it."""
    for axis, run in enumerate(pointers.attr.get("runs", ())):
        lanes = np.broadcast_to(mask.data, pointers.data.shape).swapaxes(axis, -1).reshape(-1, run)
        assert (lanes == lanes[:, :1]).all(), "a mask cuts a vector"


def as_booleans(mask):
    """The interpreter leaves a broadcast comparison in its operands' type."""
    return interpreter.TensorHandle(np.asarray(mask.data) != 0, tl.int1)


def checked(pointers, mask):
    assert order.waited, "a program touches memory before its wait"
    mask = as_booleans(mask)
    check_bounds(pointers, mask)
    check_whole_vectors(pointers, mask)
    return mask


def install_checks():
    load, store = builder.create_masked_load, builder.create_masked_store
    advance, atomic = builder.create_addptr, builder.create_atomic_rmw
    transpose = builder.create_trans

    def keeping_base(spread):
        def method(*arguments):
            result = spread(*arguments)
            (source,) = (x for x in arguments if isinstance(x, interpreter.TensorHandle))
            if "base" in source.attr:
                result.set_attr("base", source.attr["base"])
            return result

        return method

    def remember_base(pointers, offsets):
        result = advance(pointers, offsets)
        result.set_attr("base", pointers.attr.get("base", int(pointers.data.flat[0])))
        return result

    def remember_facts(tile, axes):
        result = transpose(tile, axes)
        result.attr.update(tile.attr)
        if "runs" in tile.attr:
            result.set_attr("runs", [tile.attr["runs"][axis] for axis in axes])
        return result

    def checked_load(pointers, mask, *rest, **named):
        return load(pointers, checked(pointers, mask), *rest, **named)

    def checked_store(pointers, value, mask, *rest):
        return store(pointers, value, checked(pointers, mask), *rest)

    def checked_atomic(operation, pointers, value, mask, *rest):
        return atomic(operation, pointers, value, checked(pointers, mask), *rest)

    def device_assert(condition, message):
        if not condition.data.all():
            raise RuntimeError(f"device-side assert triggered: {message}")

    builder.options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)
    builder.create_assert, builder.create_atomic_rmw = device_assert, checked_atomic
    builder.create_addptr, builder.create_trans = remember_base, remember_facts
    builder.create_splat = keeping_base(builder.create_splat)
    builder.create_expand_dims = keeping_base(builder.create_expand_dims)
    builder.create_broadcast = keeping_base(builder.create_broadcast)
    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store


def mend_bfloat16():
    """The interpreter's own conversions truncate, and mishandle denormals. Its dot sees bits."""
    cast = builder.cast_impl

    def convert(source, target):
        kinds = (source.dtype.scalar, target.scalar)
        if kinds == (tl.bfloat16, tl.float32):
            data = (source.data.astype(np.uint32) << 16).view(np.float32)
        elif kinds == (tl.float32, tl.bfloat16):
            bits = np.where(np.isnan(source.data), np.float32("nan"), source.data).view(np.uint32)
            data = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)  # ties to even
        else:
            return cast(source, target)
        return interpreter.TensorHandle(data, target.scalar)

    def multiply(a, b, sums, *_):
        """In float64: BLAS's fp32 sums depend on an element's place, as no GPU's do."""
        wide = (convert(x, tl.float32) if x.dtype.scalar == tl.bfloat16 else x for x in (a, b))
        product = np.matmul(*(x.data for x in wide), dtype=np.float64).astype(sums.data.dtype)
        return interpreter.TensorHandle(product + sums.data, sums.dtype.scalar)

    builder.cast_impl, builder.create_dot = convert, multiply


def stand_in_for_the_table():
    """gems_kernels/common/table.py is inline PTX. A slot starts as NaN, and must be in range."""

    def runs(memory, slots, length):
        assert (slots % length == 0).all(), "a quad is misaligned"
        assert (slots >= 0).all() and (slots + length <= len(memory)).all(), "a slot is outside"
        return slots[:, None] + np.arange(length)

    def clear_quads(memory, slots):
        memory[runs(memory, slots.handle.data, int(table.QUAD))] = 0

    def add(memory, slots, values, mask):
        chosen = mask.handle.data != 0
        places = runs(memory, slots.handle.data[chosen], 1)
        np.add.at(memory, places[:, 0], values.handle.data[chosen])

    def read(memory, slots, run):
        values = memory[runs(memory, slots.handle.data, int(run))]
        block = tl.block_type(tl.float32, list(values.shape))
        return tl.tensor(interpreter.TensorHandle(values, tl.float32), block)

    table.allocate = lambda slots: np.full(int(slots), np.nan, np.float32)
    table.clear_quads, table.add, table.read = clear_quads, add, read


def stand_in_for_the_stream():
    """The inline PTX in gems_kernels/common/stream.py. A prefetch must stay inside its tensor."""

    def launch_dependents():
        assert order.waited, "a program launches dependents before its wait"
        order.launched_dependents = True

    def prefetch(base, offsets, mask):
        check_bounds((base + offsets).handle, as_booleans(mask.handle))

    stream.gdc_wait = lambda: setattr(order, "waited", True)
    stream.gdc_launch_dependents, stream.prefetch = launch_dependents, prefetch
    stream.wait_for_stores = lambda *_: None


def patch_language_once():
    """The interpreter would patch the language again on each call of a helper, at 1 ms a time."""
    kernel, _ = next(iter(DECLARED.values()))
    for function in (kernel.function.fn, tl.sum.fn):
        interpreter._patch_lang(function)
    interpreter.InterpretedFunction.__call__ = lambda self, *a, **k: self.rewrite()(*a, **k)


def reduce_xor_at_once():
    """The interpreter knows sums and extremes, and takes any other reduction element by element."""
    by_elements = interpreter.ReduceOps.generic_reduce

    def reduce(self, tensors):
        if self.combine_fn is not tl.standard._xor_combine:
            return by_elements(self, tensors)
        (x,) = tensors
        data = np.bitwise_xor.reduce(x.handle.data, self.axis, keepdims=self.keep_dims)
        return self.to_tensor(data, x.dtype)

    interpreter.ReduceOps.generic_reduce = reduce


def type_loop_counters():
    """As the compiler does, where the interpreter would count in Python's integers."""

    def count(start, stop, step, **_):
        return (typed("i32", value) for value in range(start, stop, step))

    tl.range = count


def let_tensors_do_the_arithmetic():
    """As the compiler does. A constexpr on the left would wrap the result in a constexpr."""

    def deferring(method):
        return lambda x, y: NotImplemented if isinstance(y, tl.tensor) else method(x, y)

    for name in ("__add__", "__sub__", "__mul__"):
        setattr(tl.constexpr, name, deferring(getattr(tl.constexpr, name)))


install_checks()
let_tensors_do_the_arithmetic()
mend_bfloat16()
stand_in_for_the_table()
stand_in_for_the_stream()
patch_language_once()
reduce_xor_at_once()
hints.install()
type_loop_counters()
replay.install()


def typed(type_name, word):
    """In its declared type: left to itself, the interpreter types an integer by its value."""
    dtype = tl.str_to_ty(type_name, None)
    data = np.array([ctypes.c_uint64(word).value], np.uint64)
    if type_name == "fp64":
        data = data.view(np.float64)
    elif type_name in INTEGERS:
        data = data.astype(INTEGERS[type_name])
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def argument(leaf, variant, words):
    if not leaf.is_descriptor:
        return typed(leaf.type, words[leaf.word])
    facts = words[leaf.word + POINTER_WORDS :]
    sizes = [typed("i32", word) for word in facts[:DESCRIPTOR_RANK]]
    strides = [typed("i64", word) for word in facts[DESCRIPTOR_RANK : 2 * DESCRIPTOR_RANK]]
    assert facts[2 * DESCRIPTOR_RANK - 1] == 1, leaf.name
    return interpreter.interpreter_semantic.make_tensor_descriptor(
        typed(f"*{leaf.dtype.triton}", words[leaf.word]),
        sizes,
        [*strides[:-1], tl.constexpr(1)],
        [tl.constexpr(size) for size in variant.boxes[leaf.name]],
    )


def run(launch):
    """Whether it let the stream's next kernel start early."""
    kernel, variant = DECLARED[launch.symbol]
    words, leaves = launch.words, leaves_of(launch.symbol)
    check_assumptions(launch)
    arguments = kernel.nest({leaf.path: argument(leaf, variant, words) for leaf in leaves})
    arguments |= variant.constants
    arguments[DEPENDENT_LAUNCH] = True
    with lock, np.errstate(all="ignore"):
        regions[:] = [
            range(words[leaf.word], words[leaf.word] + words[leaf.word + 1] * leaf.dtype.size)
            for leaf in leaves
            if leaf.dtype
        ]
        builder.set_grid_dim(*launch.grid, 1)
        order.launched_dependents = False
        for x, y in itertools.product(*map(range, launch.grid)):
            builder.set_grid_idx(x, y, 0)
            order.waited = False
            kernel.function(**arguments)
        return order.launched_dependents
