"""gems.enable() takes a call where gems is priced lower by a margin, and leaves the rest."""

from functools import partial

import pytest
import torch

import gems
from gems import _C
from gems._tuning import profiles
from support import ARCH
from support import tensors as t
from support.candidates import DEVICE_INDEX, altered_profile, avoiding
from support.compare import assert_equal
from support.launches import on_a_whole_gpu
from support.operators import EXAMPLES, each_routed, inputs
from support.plans import empty

each = pytest.mark.parametrize
pytestmark = on_a_whole_gpu
on_hopper = pytest.mark.skipif(ARCH != 90, reason="the prices are Hopper's")


@pytest.fixture(autouse=True)
def enabled(launches):
    gems.enable()


def is_taken(op, *arguments, **kwargs):
    first = gems.explain(op, *arguments, **kwargs).splitlines()[0]
    assert first.startswith("gems_") or "not priced lower" in first
    return first.startswith("gems_")


@on_hopper
@each(
    "dtype, sizes, without_bias, with_bias",
    [
        (t.bf16, (8, 1024, 64, 1024), False, True),
        (t.bf16, (1, 128, 4096, 128), False, False),
        (t.bf16, (64, 197, 197, 64), True, True),
        (t.f16, (4, 27, 9, 27), True, True),
        (t.f32, (16, 512, 64, 512), True, True),
        (t.f64, (4096, 3, 3, 3), True, True),
        (t.f64, (2, 256, 256, 256), False, False),
    ],
)
def test_products(dtype, sizes, without_bias, with_bias):
    batches, rows, size_k, columns = sizes
    a, b = empty(batches, rows, size_k, dtype=dtype), empty(batches, size_k, columns, dtype=dtype)
    bias = empty(batches, rows, columns, dtype=dtype)
    assert is_taken(torch.bmm, a, b) == without_bias
    assert is_taken(torch.baddbmm, bias, a, b) == with_bias
    assert is_taken(torch.baddbmm, bias, a, b, beta=0) == without_bias
    assert is_taken(torch.Tensor.baddbmm_, bias, a, b) == without_bias
    if dtype != t.f64:
        assert gems.explain("bmm", a, b).startswith("gems_")  # by name, it is always gems'


@on_hopper
def test_tf32_stays_with_cublas():
    a = empty(2, 1024, 1024, dtype=t.f32)
    assert is_taken(torch.bmm, a, a)
    torch.set_float32_matmul_precision("high")
    try:
        assert not is_taken(torch.bmm, a, a)
    finally:
        torch.set_float32_matmul_precision("highest")


@each_routed
def test_every_operator_follows_the_prices(name):
    arguments = EXAMPLES[name].arrange(*inputs(name, t.f32))
    with avoiding("gems"):
        assert not is_taken(getattr(torch, name), *arguments)
        assert gems.explain(name, *arguments).startswith("gems_")
    with avoiding("aten", "cublas"):
        assert is_taken(getattr(torch, name), *arguments)


def prices(call):
    """gems' lowest, and PyTorch's without its margin."""
    first, *_ = _C.list_candidates(call)
    return first.ours[0].price, first.atens.microseconds


@each("lead, measured, unmeasured", [(1.05, False, False), (1.6, True, False), (2.3, True, True)])
def test_the_margin_is_wide_on_a_gpu_that_has_no_profile(lead, measured, unmeasured):
    a, b = empty(2**14), empty(2**13)
    ours, atens = prices(partial(gems.outer, a, b))
    scale = lead * ours / atens
    with altered_profile(
        lambda name, rates: [x * scale for x in rates] if "aten" in name else rates
    ):
        assert is_taken(torch.outer, a, b) == measured
        own = _C.profile(DEVICE_INDEX)
    gpu = own.gpu
    other = _C.Facts("Another", gpu.arch, gpu.megahertz, gpu.gigabytes_per_second, gpu.l2_bytes)
    with profiles.in_force(profiles.text(gpu, own.rates), other):
        assert is_taken(torch.outer, a, b) == unmeasured


def test_a_kronecker_products_gradients_count_in_its_favour():
    a, b = empty(2**14), empty(2**13)
    ours, atens = prices(partial(gems.outer, a, b))
    scale = 0.8 * ours / atens
    with altered_profile(
        lambda name, rates: [x * scale for x in rates] if "aten" in name else rates
    ):
        assert not is_taken(torch.outer, a, b)
        assert is_taken(torch.outer, a.requires_grad_(), b)


def test_what_stays_with_aten_is_atens_result(launches):
    a, b, out = t.normal(2, 33, 257), t.normal(2, 257, 33), t.junk(0)
    calls = [
        lambda: a.bmm(b),
        lambda: torch.bmm(a, b, out=out).clone(),
        lambda: a.bmm(b).baddbmm_(a, b),
    ]
    with avoiding("gems"):
        got = [call() for call in calls]
    with gems.disable():
        assert_equal(got, [call() for call in calls])
    assert not launches


@each("name, batch", [("addmm", ()), ("baddbmm", (2,))])
def test_a_call_that_gems_takes_and_then_hands_over_does_not_come_back(name, batch, launches):
    """It is first priced for a new result. Into its own bias, cuBLAS needs no copy."""
    bias, a, b = (t.whole(*batch, 16, 16, dtype=t.f64) for _ in range(3))
    with gems.disable():
        want = bias + a @ b
    scales = {"aten": 1000, "cubl": 1 / 1000}
    with altered_profile(lambda name, rates: [x * scales.get(name[:4], 1) for x in rates]):
        assert is_taken(getattr(torch, name), bias, a, b)
        assert_equal(getattr(torch, name)(bias, a, b, out=bias), want)
    assert not launches
