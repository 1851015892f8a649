"""Inputs: values, and layouts to put them in."""

import math

import torch

from gems._calls import values
from support import DEVICE

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
c64, c128 = torch.complex64, torch.complex128
u8, i8, i16, i32, i64 = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
INTEGRAL = (torch.bool, u8, i8, i16, i32, i64)
FLOATS = (f16, bf16, f32, f64)
INEXACT = (*FLOATS, c64, c128)
DTYPES = (*INTEGRAL, *INEXACT)


def on_the_device(make):
    return lambda *sizes, **dtype: make(*sizes, **dtype, device=DEVICE)


normal, whole, sparse = map(on_the_device, (values.normal, values.whole, values.sparse))
one_a_row, indices = map(on_the_device, (values.one_a_row, values.indices))


def meta_results(call):
    """The shapes and dtypes of a described call's results."""
    found = call.ours(*(torch.empty(x.shape, dtype=x.dtype, device="meta") for x in call.operands))
    return [found] if torch.is_tensor(found) else found


def extreme(*shape, dtype=f32):
    """NaN, infinities, signed zeros, denormals and the largest finite value."""
    info = torch.finfo(dtype)
    denormals = [info.tiny * info.eps, info.tiny / 2]
    sizes = torch.tensor(
        [math.nan, math.inf, 0, *denormals, info.tiny, 0.5, 3, info.max], dtype=f64
    )
    pool = torch.cat([sizes, -sizes]).to(dtype)
    return pool[torch.randint(len(pool), shape)].to(DEVICE)


def full(value, *shape, dtype=f32):
    return torch.full(shape, value, dtype=dtype, device=DEVICE)


def junk(*shape, dtype=f32):
    """Contents that must not reach a result."""
    return full(math.nan if dtype in INEXACT else 1, *shape, dtype=dtype)


def embedded(x, order=None, step=1, pad=0, start=64):
    """The values of x inside a larger buffer of junk. `order` lists the dims, outermost first."""
    strides, span = [0] * x.dim(), step
    for dim in reversed(range(x.dim()) if order is None else order):
        strides[dim], span = span, span * x.shape[dim] + pad
    return junk(start + span + 64, dtype=x.dtype).as_strided(x.shape, strides, start).copy_(x)


def storage(x):
    """Everything in the buffer behind x."""
    return x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)


def transposed(x):
    dims = list(range(x.dim()))
    return embedded(x, dims[:-2] + dims[-2:][::-1])


def column_major(x):
    return embedded(x, range(x.dim())[::-1])


def channels_last(x):
    dims = list(range(x.dim()))
    return embedded(x, dims[:1] + dims[2:] + dims[1:2])


def sliced(x):
    return embedded(x, step=2)


def padded(x):
    return embedded(x, pad=3)


def misaligned(x):
    return embedded(x, start=65)


def expanded_first(x):
    return x[:1].expand(x.shape)


def expanded_last(x):
    return x[..., :1].expand(x.shape)


WRITABLE = (embedded, transposed, column_major, channels_last, sliced, padded, misaligned)
LAYOUTS = (*WRITABLE, expanded_first, expanded_last)


def conj(x):
    return x.conj()


def neg(x):
    return torch._neg_view(x)


def neg_conj(x):
    return neg(conj(x))


def imag_of_conj(x):
    return torch.complex(x, x).conj().imag


def changed(inputs, which, change):
    """The inputs with `change` applied to number `which`, or to "all"."""
    return [change(x) if which in (i, "all") else x for i, x in enumerate(inputs)]
