"""A matrix times its own transpose is exactly symmetric, whichever candidate forms it."""

from functools import partial

import pytest
import torch

import gems
from gems import _C
from gems._variants import fp32_precision
from support import ARCH, DEVICE, ON_GPU
from support import tensors as t
from support.candidates import avoiding, by_kind, candidates, taking
from support.compare import (
    assert_close,
    assert_equal,
    assert_within_rounding,
    exactly,
    with_gradients,
)
from support.launches import on_a_whole_gpu
from support.pairwise import each_pair
from support.variants import VARIANTS

each = pytest.mark.parametrize
SIZES = [(2, 40, 72), (1, 35, 21), (3, 3, 50)]
SIZES += [(2, 264, 1032), (1, 1283, 515), (1, 30, 9000), (1, 520, 8)] * ON_GPU


def each_candidate(call):
    for label in by_kind(candidates(call)):
        with taking(label):
            yield label, call()


@each_pair(
    kind=[*((x, "exact") for x in (t.f16, t.bf16, t.f32, t.f64)), (t.f32, "fast"), (t.f32, "tf32")],
    layout=[t.embedded, t.transposed, t.sliced],
    sizes=SIZES,
)
def test_every_candidate_is_symmetric(kind, layout, sizes):
    dtype, precision = kind
    x, square = layout(t.normal(*sizes, dtype=dtype) / 4), t.normal(sizes[1], sizes[1], dtype=dtype)
    bias = square + square.T
    want = 2 * bias.double() + 0.3 * x.double() @ x.double().mT
    with fp32_precision(precision):
        for label, got in each_candidate(partial(gems.baddbmm, bias, x, x.mT, beta=2, alpha=0.3)):
            assert torch.equal(got, got.mT), label
            assert_within_rounding([got], [want], t.f16 if precision == "tf32" else None, steps=32)


@each("dtype", [t.bf16, t.f32])
def test_the_bias_is_not_mirrored(dtype):
    x, bias = t.whole(136, 24, dtype=dtype), t.whole(136, 136, dtype=dtype)
    want = (bias.double() + x.double() @ x.double().T).to(dtype)
    for label in by_kind(candidates(partial(gems.addmm, bias, x, x.T))):
        with taking(label):
            assert_equal(gems.addmm_(bias.clone(), x, x.T), want)


def test_what_only_looks_like_one_is_an_ordinary_product():
    x = t.whole(2, 40, 40)
    for a, b in [(x, x), (x, x[:1].expand(2, -1, -1).mT), (x, x[:, :32].mT), (x, t.neg(x.mT))]:
        assert_equal(gems.bmm(a, b), a @ b)


@each("dtype", [t.bf16, t.f32])
@each("stored", [(1, 1, 40), (1, 24, 40), (3, 1, 40), (3, 24, 1)])
def test_an_expanded_operand(stored, dtype):
    x = t.whole(*stored, dtype=dtype).expand(3, 24, 40)
    with gems.set_fp32_precision("fast"):
        for _, got in each_candidate(partial(gems.bmm, x, x.mT)):
            assert_equal(got, exactly(torch.bmm, x, x.mT))


@pytest.mark.gpu
@each("dtype", [t.bf16, t.f32, t.f64])
def test_whoever_gets_it_under_enable(dtype):
    gems.enable()
    for shape in [(256, 1000), (64, 100_000), (128, 8192), (512, 16384), (1000, 520), (8, 96, 700)]:
        x = t.normal(*shape, dtype=dtype)
        for gram in (x @ x.mT, x.mT[..., :2000, :] @ x[..., :2000]):
            assert torch.equal(gram, gram.mT), (shape, gram.shape)


def test_gradients():
    x = t.normal(33, 20)
    assert_close(*(with_gradients(lambda x, f=f: f(x, x.T), [x]) for f in (gems.mm, torch.mm)))


def test_a_covariance_under_enable_is_one_that_pytorch_accepts(launches):
    x = t.normal(*((64, 128, 256) if ON_GPU else (2, 24, 64)))
    with gems.enable(), avoiding("cublas"):
        covariance = x @ x.mT
    assert launches and torch.equal(covariance, covariance.mT)
    torch.distributions.MultivariateNormal(x[..., 0], covariance, validate_args=True)


@on_a_whole_gpu
@pytest.mark.skipif(ARCH != 90, reason="the prices are Hopper's")
@each("dtype", [t.bf16, t.f32])
@each("side", [lambda x: x, torch.t])
def test_a_large_one_computes_one_triangle(side, dtype):
    x = side(torch.empty(4096, 4096, dtype=dtype, device=DEVICE))
    with gems.enable():
        steps = _C.rehearse(lambda: x @ x.T)
    (product,) = (step for step in steps if VARIANTS[step.symbol].constants.get("GRAM"))
    constants = VARIANTS[product.symbol].constants
    assert product.grid[0] < 0.7 * (4096 / constants["BLOCK_M"]) ** 2
