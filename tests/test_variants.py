"""Every variant in the build is forced, on sizes that end inside its tiles, between guard bands."""

import functools

import pytest
import torch

from gems import _C
from support import ON_GPU
from support import tensors as t
from support.compare import assert_equal, dense_kron, with_gradients

gems = torch.ops.gems
NAMES = ["f16", "bf16", "f32", "f64", "c64", "c128", "i8", "i16", "i32", "i64"]
DTYPES = {name: getattr(t, name) for name in NAMES}
# The first of each suits every variant. The odd sizes reach those that allow them.
KRON_SHAPES = [((3, 11), (5, 48)), ((35, 3), (7, 5))]
MV_SIZES = [(24, 1040), (37, 301)]
if ON_GPU:
    KRON_SHAPES += [((37, 19), (45, 208)), ((131, 9), (33, 67))]
    MV_SIZES += [(3000, 9000), (2999, 9001)]


def symbols(*kernels):
    return [s for s in _C.symbols() if s.startswith(tuple(f"gems_{k}_" for k in kernels))]


def dtypes_of(symbol):
    found = [DTYPES[word] for word in symbol.split("_") if word in DTYPES]
    return found[0], found[-1]


def in_wide_dtype(function, *inputs):
    """The exact result, rounded once."""
    dtype = inputs[0].dtype
    return function(*(x.to(t.c128 if dtype.is_complex else t.f64) for x in inputs)).to(dtype)


def check_into_guard_band(op, inputs, want):
    out = t.embedded(t.junk(*want.shape, dtype=want.dtype))
    op(*inputs, out=out)
    assert_equal(t.storage(out), t.storage(t.embedded(want)))


def test_the_kernels_below_are_all_there_are():
    assert sorted(symbols("kron_tiled", "kron_flat", "kron_backward", "mv")) == sorted(_C.symbols())


@pytest.mark.parametrize("symbol", symbols("kron_tiled", "kron_flat"))
def test_kron(symbol, launches):
    make = t.whole if dtypes_of(symbol)[0].is_complex else t.normal
    _C.force(symbol)
    for shapes in KRON_SHAPES:
        pairs = zip(shapes, dtypes_of(symbol), strict=True)
        inputs = [t.embedded(make(*shape, dtype=dtype)) for shape, dtype in pairs]
        check_into_guard_band(gems.kron, inputs, dense_kron(*inputs))
    assert launches[0] == symbol


@pytest.mark.parametrize("symbol", symbols("kron_backward"))
def test_kron_backward(symbol, launches):
    dtype, _ = dtypes_of(symbol)
    for shapes in [((9, 8), (5, 48)), *KRON_SHAPES[1:]]:
        inputs = [t.embedded(t.whole(*shape, dtype=dtype)) for shape in shapes]
        _C.force(symbol, programs_per_sm=64)
        got = with_gradients(gems.kron, inputs, t.whole, t.embedded)
        want = with_gradients(functools.partial(in_wide_dtype, dense_kron), inputs, t.whole)
        assert_equal(got, want)
    assert symbol in launches


@pytest.mark.parametrize("programs_per_sm", [1, 64])
@pytest.mark.parametrize("symbol", symbols("mv"))
def test_mv(symbol, programs_per_sm, launches):
    dtype, _ = dtypes_of(symbol)
    layout = t.transposed if "columns" in symbol else t.embedded
    _C.force(symbol, programs_per_sm)
    for rows, columns in [(1, 20_000)] if "sum" in symbol else MV_SIZES:
        inputs = (
            layout(t.whole(rows, columns, dtype=dtype)),
            t.embedded(t.whole(columns, dtype=dtype)),
        )
        check_into_guard_band(gems.mv, inputs, in_wide_dtype(torch.mv, *inputs))
    assert symbol in launches


@pytest.mark.parametrize("parts", [5, 100, 300])
def test_each_shape_of_the_finishing_sum(parts):
    """Few parts, more than a tile has rows for, and enough for a program to each sum."""
    inputs = t.whole(3, 32 * parts), t.whole(32 * parts)
    _C.force("gems_mv_f32_general", programs_per_sm=1000)
    assert _C.rehearse(lambda: gems.mv(*inputs))[0].grid == [1, parts]
    check_into_guard_band(gems.mv, inputs, torch.mv(*inputs))
