"""The matrix products' overloads that give 16-bit operands an fp32 result."""

from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import gems
import gems.flops
from gems import _C
from support import ON_GPU
from support import tensors as t
from support.compare import assert_close, assert_equal, references, with_gradients
from support.contract import each

pytestmark = each("name", ["mm", "addmm", "bmm", "baddbmm"])


def inputs(name, dtype=t.bf16, sizes=(19, 40, 24), bias_dtype=t.f32):
    """The sums need more bits than the operands have."""
    (m, k, n), batch = sizes, (2,) * name.startswith("b")
    operands = [t.whole(*batch, *shape, dtype=dtype) * 37 for shape in [(m, k), (k, n)]]
    return [t.whole(n, dtype=bias_dtype)] * ("add" in name) + operands


def ours(name, dtype=t.f32):
    return partial(getattr(gems, name), out_dtype=dtype)


def theirs(name):
    return lambda *tensors: getattr(references, name)(*(x.float() for x in tensors))


@each("dtype", [t.f16, t.bf16])
@each("sizes", [(19, 40, 24), (5, 37, 1), (1, 37, 5), (3, 2, 3), (4, 0, 5), (0, 3, 5)])
def test_the_sums_are_not_rounded(name, dtype, sizes, launches):
    for bias_dtype, layout in [(t.f32, t.embedded), (dtype, t.sliced), (dtype, t.neg)]:
        tensors = [*map(layout, inputs(name, dtype, sizes, bias_dtype))]
        want = theirs(name)(*tensors)
        assert_equal(ours(name)(*tensors), want)
        out = t.transposed(t.junk(*want.shape))
        assert ours(name)(*tensors, out=out) is out
        assert_equal(out, want)
    assert launches or not want.numel()


@each("dtype", [t.bf16, t.f32, t.c64])
def test_it_may_be_the_operands_own(name, dtype):
    tensors = inputs(name, dtype, bias_dtype=dtype)
    assert_equal(ours(name, dtype)(*tensors), getattr(gems, name)(*tensors))


def test_derivatives(name):
    tensors = inputs(name)
    assert_close(*(with_gradients(f, tensors, t.whole) for f in (ours(name), theirs(name))))
    pair = tuple(tensors), tuple(inputs(name))
    assert_equal(*(torch.func.jvp(f, *pair) for f in (ours(name), theirs(name))))


def test_vmap_compile_and_flops(name):
    *others, b = tensors = inputs(name)
    want = theirs(name)(*tensors)
    mapped = torch.vmap(partial(ours(name), *others))(torch.stack([b, b]))
    assert_equal(mapped, torch.stack([want, want]))
    assert_equal(torch.compile(ours(name), backend="aot_eager", fullgraph=True)(*tensors), want)
    with FlopCounterMode(display=False) as counter:
        ours(name)(*tensors)
    assert counter.get_total_flops() == 2 * 40 * want.numel()


def test_on_the_cpu(name):
    tensors = [x.cpu() for x in inputs(name)]
    if not ON_GPU:
        _C.set_hook(None)
    assert_equal(ours(name)(*tensors), theirs(name)(*tensors))


@each("dtype, out_dtype", [(t.bf16, t.f16), (t.f16, t.f64), (t.f32, t.bf16), (t.f32, t.f64)])
def test_other_dtypes_are_refused(name, dtype, out_dtype):
    out = t.junk(3, dtype=out_dtype)
    with pytest.raises(RuntimeError, match=f"gems::{name}: out_dtype must be"):
        ours(name, out_dtype)(*inputs(name, dtype, bias_dtype=dtype), out=out)
    assert out.shape == (3,) and out.isnan().all()


def test_an_out_of_the_operands_dtype_is_refused(name):
    with pytest.raises(RuntimeError, match=f"gems::{name}: expected out of dtype"):
        ours(name)(*inputs(name), out=t.junk(0, dtype=t.bf16))
