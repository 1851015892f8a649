"""The classes of input that gems.enable() takes, and those that it leaves with ATen."""

import pytest
import torch

import gems
from support import ARCH, DEVICE
from support import tensors as t
from support.compare import assert_equal
from support.launches import on_each_gpu

each = pytest.mark.parametrize
pytestmark = on_each_gpu


@pytest.fixture(autouse=True)
def enabled(launches):
    gems.enable()


def empty(*shape, dtype=t.bf16):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def check(expected, op, *arguments, **kwargs):
    """`expected` is part of ATen's reason, or None for gems."""
    routed = gems.explain(op, *arguments, **kwargs)
    assert routed.startswith("gems_") if expected is None else expected in routed.splitlines()[0]


@pytest.mark.skipif(ARCH != 90, reason="the classes are Hopper's")
@each(
    "dtype, sizes, without_bias, with_bias",
    [
        (t.bf16, (4, 256, 64, 256), "as fast", None),
        (t.bf16, (2, 64, 2048, 64), "as fast", "as fast"),
        (t.bf16, (4, 197, 197, 64), None, None),
        (t.f16, (4, 27, 9, 27), None, None),
        (t.f32, (8, 128, 64, 128), None, None),
        (t.f32, (2, 33, 257, 33), "as fast", "as fast"),
        (t.f64, (64, 8, 8, 8), None, None),
        (t.f64, (2, 9, 8, 8), "float64", "float64"),
        (t.bf16, (8, 1024, 512, 1), None, None),
        (t.bf16, (8, 1, 512, 1024), "down columns", "down columns"),
    ],
)
def test_products(dtype, sizes, without_bias, with_bias):
    batches, rows, size_k, columns = sizes
    a, b = empty(batches, rows, size_k, dtype=dtype), empty(batches, size_k, columns, dtype=dtype)
    bias = empty(batches, rows, columns, dtype=dtype)
    check(without_bias, torch.bmm, a, b)
    check(with_bias, torch.baddbmm, bias, a, b)
    check(without_bias, torch.baddbmm, bias, a, b, beta=0)
    check(without_bias, torch.Tensor.baddbmm_, bias, a, b)
    if dtype != t.f64:
        assert gems.explain("bmm", a, b).startswith("gems_")  # by name, it is always gems'


def test_tf32_stays_with_cublas():
    a = empty(8, 128, 128, dtype=t.f32)
    torch.set_float32_matmul_precision("high")
    try:
        check("TF32" if ARCH == 90 else "only on Hopper", torch.bmm, a, a)
    finally:
        torch.set_float32_matmul_precision("highest")


@each("op", [torch.kron, torch.outer])
@each("rows, columns, expected", [(4096, 22, "short or odd"), (64, 22, None), (4096, 64, None)])
def test_kronecker_products(op, rows, columns, expected):
    a, b = empty(rows), empty(columns)
    check(expected, op, a, b)
    check(None, op, a.requires_grad_(), b)


@each(
    "dtype, shape, picks, expected",
    [
        (t.bf16, (4096, 2048), (128, 2048), "no fp32 copy"),
        (t.f32, (4096, 2048), (128, 2048), None),
        (t.bf16, (512, 2**14), (128, 2**14), None),
    ],
)
def test_gathers_backward(dtype, shape, picks, expected):
    grad, index = empty(*picks, dtype=dtype), t.full(0, *picks, dtype=t.i64)
    check(
        expected, torch.ops.aten.gather_backward, grad, empty(*shape, dtype=dtype), 0, index, False
    )


def test_what_stays_with_aten_is_atens_result(launches):
    a, b, out = t.normal(2, 33, 257), t.normal(2, 257, 33), t.junk(0)
    calls = [
        lambda: a.bmm(b),
        lambda: torch.bmm(a, b, out=out).clone(),
        lambda: a.bmm(b).baddbmm_(a, b),
    ]
    got = [call() for call in calls]
    with gems.disable():
        assert_equal(got, [call() for call in calls])
    assert not launches
