"""Holds what a kernel's source tells the compiler to the values that the interpreter computes.

A hint is about every element, whether or not a mask later hides it. `tl.max_contiguous(x, n)`
says that each aligned group of n along an axis counts up by one, and `tl.max_constancy` that it is
constant. `tl.multiple_of` is about the first of each contiguous group, and so about every element
unless `tl.max_contiguous` came first. A pointer counts in elements, and is a multiple in bytes.
"""

import numpy as np
import triton.language as tl


class FalseHint(AssertionError):
    pass


def _for_each_axis(name, x, values):
    """The data, with a scalar as a vector of one, and the hint's value for each axis."""
    data = np.atleast_1d(x.handle.data if isinstance(x, tl.tensor) else int(x))
    values = list(values) if isinstance(values, (list, tuple, tl.tuple)) else [values]
    if len(values) != data.ndim:
        raise FalseHint(f"tl.{name}: {len(values)} values for {data.ndim} axes")
    return data, [int(value) for value in values]


def _check_steps(name, x, values, step):
    data, lengths = _for_each_axis(name, x, values)
    for axis, length in enumerate(lengths):
        if length < 1 or data.shape[axis] % length:
            raise FalseHint(f"tl.{name}: groups of {length} along an axis of {data.shape[axis]}")
        groups = np.moveaxis(data, axis, -1).reshape(-1, length).astype(np.int64)
        if (wrong := (np.diff(groups) != step).any(1)).any():
            raise FalseHint(f"tl.{name}: {lengths} is false along axis {axis}: {groups[wrong][0]}")
    return lengths


def max_contiguous(x, values):
    step = x.dtype.element_ty.primitive_bitwidth // 8 if x.dtype.is_ptr() else 1
    x.handle.set_attr("runs", _check_steps("max_contiguous", x, values, step))
    return x


def max_constancy(x, values):
    _check_steps("max_constancy", x, values, 0)
    return x


def multiple_of(x, values):
    data, multiples = _for_each_axis("multiple_of", x, values)
    runs = x.handle.attr.get("runs") if isinstance(x, tl.tensor) else None
    for axis, multiple in enumerate(multiples):
        firsts = np.moveaxis(data, axis, -1)[..., :: runs[axis] if runs else 1]
        if (wrong := firsts % multiple != 0).any():
            raise FalseHint(
                f"tl.multiple_of: {multiples} is false along axis {axis}: {firsts[wrong][0]}"
            )
    return x


def assume(condition):
    if not np.all(condition.handle.data if isinstance(condition, tl.tensor) else bool(condition)):
        raise FalseHint("tl.assume: the condition is false")


def install():
    for hint in (max_contiguous, max_constancy, multiple_of, assume):
        setattr(tl, hint.__name__, hint)
        setattr(tl.core, hint.__name__, hint)
