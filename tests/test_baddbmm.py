import functools
import itertools
import math

import pytest
import torch
from torch.autograd import forward_ad

from support import DEVICE, ON_GPU
from support import tensors as t
from support.compare import (
    assert_close,
    assert_equal,
    assert_slices,
    exactly,
    references,
    with_gradients,
)
from support.contract import each
from support.products import BatchedProductContract
from support.tensors import bf16, c64, c128, f16, f32, f64

baddbmm, baddbmm_ = torch.ops.gems.baddbmm, torch.ops.gems.baddbmm_
# One for each kernel family: tiny, vectors either way round, pointers, and TMA.
FAMILIES = [(40, 3, 2, 4), (2, 1, 256, 48), (2, 48, 256, 1), (2, 37, 45, 51), (2, 72, 32, 136)]


def shapes(batches, rows, size_k, columns):
    return (batches, rows, columns), (batches, rows, size_k), (batches, size_k, columns)


def operands(sizes, dtype=f32, make=t.whole):
    return [make(*shape, dtype=dtype) for shape in shapes(*sizes)]


def check_gradients(inputs, make=t.normal, check=assert_close, **scalars):
    functions = (functools.partial(f, **scalars) for f in (baddbmm, references.baddbmm))
    check(*(with_gradients(f, inputs, make) for f in functions))


class TestBaddbmm(BatchedProductContract):
    name = "baddbmm"
    shapes = staticmethod(shapes)
    odd = shapes(3, 19, 37, 23)
    aligned = shapes(2, 64, 128, 32)
    large = shapes(24, 256, 256, 256)
    long_sums = ((9,), *shapes(67 if ON_GPU else 7, 31, 5, 9)[1:])
    op = staticmethod(functools.partial(baddbmm, beta=2, alpha=-3))
    oracle = staticmethod(functools.partial(references.baddbmm, beta=2, alpha=-3))

    @each("dtype", [f32, bf16])
    @each("sizes", FAMILIES)
    def test_every_broadcast_of_the_bias(self, sizes, dtype):
        full, a, b = self.sized(sizes, dtype)
        kept = itertools.product(*((1, size) for size in full.shape))
        for shape in {*kept, (), (1,), full.shape[1:], full.shape[2:]}:
            inputs = [t.whole(*shape, dtype=dtype), a, b]
            got = with_gradients(self.op, inputs, t.whole)
            assert_equal(
                got, with_gradients(functools.partial(exactly, self.oracle), inputs, t.whole)
            )

    @each(
        "scalars",
        [(1, 1), (0, 1), (1, 0), (0, 0), (-0.7, 0.3), (True, False), (5, -0.125)],
        ids=str,
    )
    def test_scalars(self, scalars):
        for sizes in FAMILIES:
            check_gradients(self.sized(sizes, make=t.normal), beta=scalars[0], alpha=scalars[1])

    def test_default_scalars(self):
        check_gradients(self.inputs())

    @each("sizes", FAMILIES[:4])
    def test_complex_and_fp64_scalars(self, sizes):
        for dtype in (c64, c128):
            check_gradients(self.sized(sizes, dtype, t.normal), beta=2 - 1j, alpha=0.3j)
        for dtype in (f64, c128):
            check_gradients(self.sized(sizes, dtype, t.normal), beta=1 + 2**-30, alpha=1 / 3)

    @each("dtype", t.INEXACT)
    @each("sizes", [*FAMILIES, (2, 19, 0, 33)])
    def test_the_bias_is_not_read_at_beta_0(self, sizes, dtype):
        bias, a, b = self.sized(sizes, dtype)
        want = exactly(references.bmm, a, b) / 4
        for value in (math.nan, math.inf):
            assert_equal(baddbmm(bias.fill_(value), a, b, beta=0, alpha=0.25), want)
            assert_equal(baddbmm_(bias, a, b, beta=0, alpha=0.25), want)

    def test_a_beta_that_rounds_to_0_is_0(self):
        bias, a, b = self.inputs(make=t.whole)
        assert_equal(baddbmm(bias.fill_(math.nan), a, b, beta=1e-60), exactly(torch.bmm, a, b))

    @each("sizes", [(2, 16, 64, 16), (2, 1, 64, 16), (2, 128, 64, 256)])
    def test_scalars_are_applied_in_fp32(self, sizes):
        """First the product would overflow fp16, then the scalars themselves."""
        for value, beta, alpha in [(256, 1, 2**-10), (2**-7, 1e5, 1e6)]:
            inputs = [x.fill_(value) for x in self.sized(sizes, f16)]
            got = baddbmm(*inputs, beta=beta, alpha=alpha)
            assert got.isfinite().all()
            assert_equal(got, exactly(torch.baddbmm, *inputs, beta=beta, alpha=alpha))

    def test_the_bias_gradient_is_scaled_before_it_is_rounded(self):
        bias, a, b = t.whole(8, dtype=f16).requires_grad_(), *self.sized((4, 64, 8, 8), f16)[1:]
        baddbmm(bias, a, b, beta=2**-8).backward(t.full(1024, 4, 64, 8, dtype=f16))
        assert_equal(bias.grad, t.full(1024, 8, dtype=f16))

    def test_the_bias_gradient_is_not_autocast(self):
        bias, a, b = t.whole(2).requires_grad_(), *self.sized((1, 3, 2, 2))[1:]
        result = baddbmm(bias, a, b)
        with torch.autocast(DEVICE, dtype=f16):
            result.backward(torch.full_like(result, 30_001))
        assert_equal(bias.grad, t.full(90_003, 2))

    def test_a_complex_infinity_reaches_the_bias_gradient(self):
        bias, a, b = t.whole(2, dtype=c64).requires_grad_(), *self.sized((1, 3, 2, 2), c64)[1:]
        baddbmm(bias, a, b).backward(t.full(math.inf, 1, 3, 2, dtype=c64))
        assert_equal(bias.grad, t.full(math.inf, 2, dtype=c64))

    @each("view", [t.conj, t.neg])
    def test_a_view_of_an_expanded_bias_stays_expanded(self, view):
        full, a, b = self.sized((4, 256, 2, 1), c64)
        inputs, out = (
            (view(t.full(1 + 2j, dtype=c64).expand_as(full)), a, b),
            t.junk(4, 256, 1, dtype=c64),
        )
        with torch.profiler.profile(profile_memory=True) as profile:
            self.op(*inputs, out=out)
        assert all(
            max(e.cpu_memory_usage, e.device_memory_usage) < out.nbytes / 4
            for e in profile.events()
        )
        assert_equal(out, self.oracle(*inputs))

    def test_only_the_gradients_needed_are_computed(self, launches):
        for wanted in (1, 2):
            inputs = [x.requires_grad_() for x in self.inputs(self.aligned)]
            result = self.op(*inputs)
            launches.clear()
            torch.autograd.grad(result, inputs[wanted], torch.ones_like(result))
            assert len(launches) == 1

    def test_bad_bias_and_scalars(self):
        bias, a, b = inputs = self.sized((2, 3, 4, 5))
        self.check_exactly(inputs)
        for shape, beta in itertools.product([(4,), (3, 3, 5), (1, 2, 3, 5), (0,)], (1, 0)):
            message = r"a bias of shape .* does not broadcast to the product's, \(2, 3, 5\)"
            self.refused(RuntimeError, message, [t.normal(*shape), a, b], beta=beta)
        self.refused(RuntimeError, "expected one dtype", [bias.half(), a, b], beta=0)
        for name in ("alpha", "beta"):
            self.refused(RuntimeError, f"{name} is complex", inputs, **{name: 1j})
            self.refused(RuntimeError, f"{name} overflows float32", inputs, **{name: 1e39})

    @pytest.mark.big
    @each("sizes", [(4_203, 1024, 8, 1024), (4_203, 1023, 9, 1023)])
    def test_more_than_2_to_the_32_elements(self, sizes):
        inputs = self.sized(sizes, f16)

        def compute(batches):
            return exactly(self.oracle, *(x[batches] for x in inputs))

        assert_slices(self.op(*inputs), compute, assert_equal, width=1)


@pytest.mark.usefixtures("must_launch")
class TestInPlace:
    @each("layout", t.WRITABLE)
    @each("sizes", [*FAMILIES, (1, 8, 4096, 8)])
    def test_changes_self_alone_and_needs_no_temporary(self, sizes, layout):
        bias, a, b = operands(sizes, f16)
        target, want = layout(bias), layout(exactly(torch.baddbmm, bias, a, b, beta=2, alpha=-3))
        version = target._version
        with torch.profiler.profile() as profile:
            assert baddbmm_(target, a, b, beta=2, alpha=-3) is target
        assert "aten::copy_" not in {event.name for event in profile.events()}
        assert target._version == version + 1
        assert_equal(t.storage(target), t.storage(want))

    @each("view", [t.conj, t.neg, t.neg_conj])
    def test_self_may_be_a_conj_or_neg_view(self, view):
        bias, a, b = operands(FAMILIES[0], c64)
        want = torch.baddbmm(view(bias).clone(), a, b, beta=1j)
        baddbmm_(view(bias), a, b, beta=1j)
        assert_equal(view(bias), want)

    def test_self_may_be_an_operand(self):
        x = t.whole(2, 160, 160)
        want = exactly(torch.baddbmm, x, x, x.mT)
        assert_equal(baddbmm_(x, x, x.mT), want)

    def test_gradients_through_a_view(self):
        def update(method):
            def function(bias, a, b):
                base = torch.stack([bias, bias * 2])
                method(base[1], a, b, beta=2, alpha=-3)
                return base

            return with_gradients(function, inputs)

        inputs = operands((3, 19, 37, 23), make=t.normal)
        assert_close(update(baddbmm_), update(torch.Tensor.baddbmm_))

    @each("duals", [(0,), (1,), (0, 1, 2)])
    def test_forward_mode(self, duals):
        inputs, tangents = operands(FAMILIES[0]), operands(FAMILIES[0])

        def tangent(method):
            with forward_ad.dual_level():
                x = [x.clone() for x in inputs]
                for i in duals:
                    x[i] = forward_ad.make_dual(x[i], tangents[i].clone())
                method(*x, beta=2, alpha=-3)
                return tuple(forward_ad.unpack_dual(x[0]))

        assert_equal(tangent(baddbmm_), tangent(torch.Tensor.baddbmm_))

    def test_compiled_and_functionalized(self):
        def update(bias, a, b):
            baddbmm_(bias[1], a, b, alpha=2)
            return bias + 1

        bias, a, b = operands(FAMILIES[0])
        want = torch.stack([bias, torch.baddbmm(bias, a, b, alpha=2)])
        compiled = torch.compile(update, backend="aot_eager", fullgraph=True)
        for function in (compiled, torch.func.functionalize(update)):
            buffer = torch.stack([bias, bias])
            assert_equal((function(buffer, a, b), buffer), (want + 1, want))

    def test_bad_self_is_refused_before_a_write(self):
        bias, a, b = operands(FAMILIES[0])
        baddbmm_(bias, a, b)
        with torch.inference_mode():
            frozen = bias.clone()
        cases = [
            (bias[:1].clone(), "must have the product's shape"),
            (bias.clone().requires_grad_(), "leaf"),
            (t.expanded_first(bias.clone()), "overlap"),
            (frozen, "inference"),
        ]
        for target, cause in cases:
            before = target.clone()
            with pytest.raises(RuntimeError, match=f"(?s)(?=.*gems::baddbmm).*{cause}"):
                baddbmm_(target, a, b)
            assert_equal(target, before)
