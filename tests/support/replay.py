"""Makes Triton's interpreter several times faster, and changes nothing that it computes.

Most of its time goes to type checking: `x + y` passes through a dozen Python functions to end in
one or two calls of the builder, which does the arithmetic. Which calls those are depends only on
the operands' types and on the constants. So they are recorded once, and from then on replayed.
"""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

ELEMENTWISE = "add radd sub rsub mul rmul floordiv mod and or xor lshift rshift lt le gt ge eq ne"
METHODS = "__neg__ __invert__ __getitem__ to"
FUNCTIONS = "arange cast dot full load maximum minimum program_id reshape store umulhi where"


class Step(NamedTuple):
    """A call of the builder."""

    name: str
    method: Callable
    arguments: tuple
    result: TensorHandle


recording = None  # the steps so far
LOOKED = object()  # among them: a value was looked at, so the steps may differ next time


def recorded(name, method):
    def call(*arguments, **named):
        global recording
        steps, recording = recording, None  # the builder's calls of itself are left out
        try:
            result = method(*arguments, **named)
        finally:
            recording = steps
        if steps is not None:
            steps.append(Step(name, partial(method, **named), arguments, result))
        return result

    return call


def as_function(steps, operands, result, elementwise):
    """Of a list of the operands' handles, to which it adds those that the steps make."""
    numbers = {id(handle): number for number, handle in enumerate(operands)}
    program = []
    for step in steps:
        places = [(i, numbers[id(x)]) for i, x in enumerate(step.arguments) if id(x) in numbers]
        if not places and step.result is not result.handle:
            continue  # a constant, which stays among a later step's arguments
        if elementwise and step.name in ("create_splat", "create_broadcast"):
            numbers[id(step.result)] = places[0][1]  # numpy broadcasts by itself
            continue
        numbers[id(step.result)] = len(operands) + len(program)
        constants = [None if id(x) in numbers else x for x in step.arguments]
        program.append((step.method, constants, places))
    last, kind = numbers[id(result.handle)], result.type

    def replay(handles):
        for method, constants, places in program:
            arguments = constants.copy()
            for place, number in places:
                arguments[place] = handles[number]
            handles.append(method(*arguments))
        return tl.tensor(handles[last], kind)

    return replay


def record(builtin, arguments, named, elementwise):
    """The result, and a function that repeats the call on other operands, or None."""
    global recording
    operands, steps = [], []

    def distinct(x):
        """Or the record of `x + x` would be wrong for `x + y`."""
        if type(x) is not tl.tensor:
            return x
        operands.append(copy.copy(x.handle))
        return tl.tensor(operands[-1], x.type)

    arguments, named = [*map(distinct, arguments)], {k: distinct(x) for k, x in named.items()}
    recording = steps
    try:
        result = builtin(*arguments, **named)
    finally:
        recording = None
    repeats = all(step is not LOOKED for step in steps)
    return result, as_function(steps, operands, result, elementwise) if repeats else None


def describe(constant):
    """Not by equality, for which 1, 1.0 and True are the same."""
    if isinstance(constant, tl.constexpr):
        return describe(constant.value)
    if isinstance(constant, (tuple, list, tl.tuple)):
        return tuple(map(describe, constant))
    assert not isinstance(constant, tl.tensor), "its value would be recorded as a constant"
    return repr(constant)


def replayed(builtin, elementwise=False):
    replays = {}

    def call(*arguments, _semantic=None, **named):
        if recording is not None:
            return builtin(*arguments, **named)
        key, handles = [*named], []
        for x in (*arguments, *named.values()):
            if type(x) is tl.tensor:
                key.append(x.type.name)
                handles.append(x.handle)
            else:
                key.append(x if type(x) is int else describe(x))
        if replay := replays.get(key := tuple(key)):
            return replay(handles)
        result, replays[key] = record(builtin, arguments, named, elementwise)
        return result

    return call


def noticed(truth):
    def call(x):
        if recording is not None and x.handle.data.size == 1:  # any larger tile is true
            recording.append(LOOKED)
        return truth(x)

    return call


@contextlib.contextmanager
def suspended():
    """Every call takes Triton's own way, as those within a recording do."""
    global recording
    recording = []
    try:
        yield
    finally:
        recording = None


def remember_types():
    """Each tensor and each type would work out its shape and name anew."""
    tensors, blocks, dtypes = {}, {}, {}
    make_dtype = interpreter._get_np_dtype
    make_tensor, make_block = tl.tensor.__init__, tl.block_type.__init__

    def tensor(self, handle, type):
        if type.name not in tensors:
            make_tensor(self, None, type)
            tensors[type.name] = dict(vars(self))
        self.__dict__ = {**tensors[type.name], "handle": handle}

    def block(self, element, shape):
        key = (element.name, *map(int, shape))
        if key not in blocks:
            make_block(self, element, shape)
            blocks[key] = dict(vars(self))
        vars(self).update(blocks[key])

    def dtype(type):
        if type.name not in dtypes:
            dtypes[type.name] = make_dtype(type)
        return dtypes[type.name]

    tl.tensor.__init__, tl.block_type.__init__, interpreter._get_np_dtype = tensor, block, dtype


def install():
    """After every other change to the builder or the language."""
    builder = interpreter.interpreter_builder
    for name in dir(builder):
        if name.startswith(("create_", "get_")) and not name.endswith("_ty"):
            setattr(builder, name, recorded(name, getattr(builder, name)))
    for name in (f"__{name}__" for name in ELEMENTWISE.split()):
        setattr(tl.tensor, name, replayed(getattr(tl.tensor, name), elementwise=True))
    for name in METHODS.split():
        setattr(tl.tensor, name, replayed(getattr(tl.tensor, name)))
    for name in FUNCTIONS.split():
        setattr(tl, name, replayed(getattr(tl, name)))
    tl.tensor.__bool__ = noticed(tl.tensor.__bool__)
    tl.core.full = tl.full  # for tl.zeros
    remember_types()
