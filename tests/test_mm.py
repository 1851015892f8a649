"""mm and addmm. They share their kernels with bmm and baddbmm, whose tests go further."""

import functools

import pytest
import torch
import torch.nn.functional as F

import gems
from support import ON_GPU
from support import tensors as t
from support.candidates import avoiding
from support.compare import assert_close, assert_equal, exactly, references, with_gradients
from support.contract import each
from support.products import MatrixContract

ops = torch.ops.gems


def shapes(rows, size_k, columns):
    return (rows, size_k), (size_k, columns)


class TestMm(MatrixContract):
    name = "mm"
    odd = shapes(19, 37, 23)
    aligned = shapes(64, 128, 32)
    large = shapes(1536, 1024, 1280)
    long_sums = shapes(9, 4099 if ON_GPU else 515, 7)

    @each("sizes", [(0, 4, 5), (3, 4, 0), (17, 0, 5), (1, 67, 1), (1, 17, 31), (31, 17, 1)])
    def test_empty_sides_and_vectors(self, sizes):
        self.check_values(self.inputs())
        inputs = self.inputs(shapes(*sizes), make=t.whole)
        self.check_gradients(inputs, t.whole, check=assert_equal)

    @each(
        "bad, message",
        [
            ([(2, 3, 4), (2, 4, 5)], r"expected two matrices, got shapes \(2, 3, 4\) and"),
            ([(3, 4), (4,)], "expected two matrices"),
            ([(3, 4), (5, 6)], r"size mismatch, cannot multiply shapes \(3, 4\) and \(5, 6\)"),
        ],
    )
    def test_bad_shapes(self, bad, message):
        self.check_values(self.inputs())
        with pytest.raises(RuntimeError, match=f"gems::mm: {message}"):
            self.op(*self.inputs(bad))


class TestAddmm(MatrixContract):
    name = "addmm"
    odd = ((19, 23), *TestMm.odd)
    aligned = ((64, 32), *TestMm.aligned)
    large = ((1536, 1280), *TestMm.large)
    long_sums = ((9,), *shapes(2077 if ON_GPU else 217, 5, 9))
    op = staticmethod(functools.partial(ops.addmm, beta=2, alpha=-3))
    oracle = staticmethod(functools.partial(references.addmm, beta=2, alpha=-3))

    @each("shape", [(), (1,), (23,), (1, 23), (19, 1), (1, 1)])
    def test_every_broadcast_of_the_bias(self, shape):
        inputs = self.inputs((shape, *TestMm.odd), make=t.whole)
        self.check_gradients(inputs, t.whole, check=assert_equal)

    def test_a_bias_of_three_dimensions_is_refused(self):
        self.check_values(self.inputs())
        with pytest.raises(RuntimeError, match=r"gems::addmm: a bias of shape \(1, 19, 23\)"):
            self.op(*self.inputs(((1, 19, 23), *TestMm.odd)))

    @each("layout", t.WRITABLE)
    def test_in_place(self, layout):
        bias, a, b = self.inputs(make=t.whole)
        target, want = layout(bias), layout(self.oracle(bias, a, b))
        assert gems.addmm_(target, a, b, beta=2, alpha=-3) is target
        assert_equal(t.storage(target), t.storage(want))


@each("dtype", t.INEXACT)
@each("name, batch", [("addmm", ()), ("baddbmm", (2,))])
def test_the_operands_are_not_read_at_alpha_0(name, batch, dtype):
    bias = t.whole(*batch, 33, 35, dtype=dtype)
    a, b = t.junk(*batch, 33, 40, dtype=dtype), t.junk(*batch, 40, 35, dtype=dtype)
    op, in_place = getattr(gems, name), getattr(gems, name + "_")
    assert_equal(op(bias, a, b, beta=2, alpha=0), 2 * bias)
    assert_equal(in_place(bias.clone(), a, b, beta=2, alpha=0), 2 * bias)
    assert_equal(op(bias * torch.nan, a, b, beta=0, alpha=0), torch.zeros_like(bias))


@each("biased", [False, True])
def test_a_linear_layer_is_routed_forward_and_backward(biased, launches):
    inputs = [t.whole(2, 9, 40), t.whole(24, 40), *[t.whole(24)] * biased]
    want = with_gradients(functools.partial(exactly, F.linear), inputs, t.whole)
    with gems.enable(), avoiding("cublas"):
        assert_equal(with_gradients(F.linear, inputs, t.whole), want)
    assert sum(kernel.startswith(("matmul", "mv")) for kernel in launches.kernels) == 3


@each("dtype", [t.f16, t.bf16])
def test_an_aligned_16_bit_layer_stays_with_pytorch_unpriced(dtype, launches):
    x, weight, bias = (t.normal(*shape, dtype=dtype) for shape in [(7, 64), (32, 64), (32,)])
    want = F.linear(x, weight, bias)
    with gems.enable(), avoiding("cublas"):
        assert_equal(F.linear(x, weight, bias), want)
        assert "aligned 16-bit" in gems.explain(torch.mm, x, weight.T)
        assert not launches
        assert_close(F.linear(x[:, 1:], weight[:, 1:]), exactly(F.linear, x[:, 1:], weight[:, 1:]))
        assert launches
