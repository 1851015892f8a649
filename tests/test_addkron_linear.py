from functools import partial

import pytest
import torch
from torch.func import jvp

from gems import _C
from support import tensors as t
from support.compare import assert_close, assert_equal, references, with_gradients
from support.contract import each
from support.layers import LayerContract
from support.tensors import bf16, c64, f16, f32

addkron_linear, addkron_linear_ = torch.ops.gems.addkron_linear, torch.ops.gems.addkron_linear_


def shapes(lead, a, b):
    return (*lead, a[0] * b[0]), (*lead, a[1] * b[1]), a, b


def flat(function):
    return lambda addend, x, *factors, **named: function(addend, x, list(factors), **named)


def by_its_weight(addend, x, a, b, beta=1, alpha=1):
    product = torch.nn.functional.linear(x, references.kron(a, b))
    return alpha * product + beta * addend.to(product.dtype)


class TestAddkronLinear(LayerContract):
    name = "addkron_linear"
    odd = shapes((3, 5), (5, 3), (3, 7))
    aligned = shapes((9,), (4, 8), (24, 16))
    large = shapes((300,), (16, 16), (32, 32))
    long_sums = shapes((3000,), (2, 3), (4, 5))
    op = staticmethod(flat(addkron_linear))
    products = (1, 2, 3)
    composition = staticmethod(by_its_weight)

    def check_scaled(self, ours, inputs, **scalars):
        functions = (partial(f, **scalars) for f in (ours, self.oracle))
        assert_equal(*(with_gradients(f, inputs, t.sparse) for f in functions))

    @each("dtype", [f16, f32, c64])
    @each("shape", [(), (15,), (5, 1), (3, 1, 15), (3, 5, 15)])
    def test_self_broadcasts(self, shape, dtype):
        inputs = self.inputs((shape, *self.odd[1:]), dtype, t.whole)
        self.check_scaled(self.op, inputs, beta=2, alpha=-2j if dtype == c64 else -3)

    @each("dtype", [bf16, f32])
    @each("layout", t.WRITABLE)
    def test_in_place_keeps_its_strides_and_surroundings(self, layout, dtype):
        for sizes in (self.odd, self.aligned):
            addend, *operands = self.inputs(sizes, dtype, t.whole)
            want, target = layout(self.oracle(addend, *operands, beta=2, alpha=-3)), layout(addend)
            assert flat(addkron_linear_)(target, *operands, beta=2, alpha=-3) is target
            assert_equal(t.storage(target), t.storage(want))

    @each("dtype", [f16, c64])
    def test_in_place_is_differentiable(self, dtype):
        def ours(addend, *operands, **scalars):
            return flat(addkron_linear_)(addend.clone(), *operands, **scalars)

        inputs, changes = (tuple(self.inputs(self.aligned, dtype, t.whole)) for _ in "ab")
        self.check_scaled(ours, inputs, beta=2, alpha=-3)
        functions = (partial(f, beta=2, alpha=-3) for f in (ours, self.oracle))
        assert_equal(*(jvp(f, inputs, changes) for f in functions))

    def test_the_gradient_of_the_input_alone_is_scaled(self):
        inputs = self.inputs(self.aligned, f16, t.whole)
        x = inputs[1].requires_grad_()
        results = (f(*inputs, alpha=-3).sum() for f in (self.op, self.oracle))
        assert_equal(*(torch.autograd.grad(result, x) for result in results))

    def test_gradients_that_fit_fp16_only_once_scaled(self):
        inputs = [t.full(1, *x, dtype=f16) for x in shapes((512,), (16, 16), (16, 16))]
        ones = partial(t.full, 1)
        assert (with_gradients(partial(self.op, alpha=1 / 64), inputs, ones)[-1] == 2048).all()

    def test_self_may_be_the_input(self):
        _, x, a, b = self.inputs(shapes((9,), (4, 4), (16, 16)), f16, t.whole)
        want = self.oracle(x, x, a, b)
        assert_equal(addkron_linear_(x, x, [a, b]), want)

    @each("dtype", [f16, f32, c64])
    def test_self_is_not_read_at_beta_0(self, dtype):
        addend, *operands = self.inputs(self.aligned, dtype, t.whole)
        want = self.oracle(addend, *operands, beta=0, alpha=2)
        for function in (self.op, flat(addkron_linear_)):
            junk = t.junk(*addend.shape, dtype=dtype)
            assert_equal(function(junk, *operands, beta=0, alpha=2), want)


def test_a_product_of_no_terms_leaves_beta_times_self():
    addend, factors = t.whole(3, 8), [t.junk(2, 3), t.junk(4, 0)]
    assert_equal(addkron_linear_(addend.clone(), t.junk(3, 0), factors, beta=2), 2 * addend)


def test_on_the_cpu():
    _C.set_hook(None)
    inputs = [torch.randn(shape) for shape in TestAddkronLinear.odd]
    functions = (partial(f, beta=0.5, alpha=-3) for f in (flat(addkron_linear), by_its_weight))
    assert_close(*(with_gradients(f, inputs, torch.randn) for f in functions))


@each(
    "in_place, addend, scalars, message",
    [
        (
            False,
            lambda: t.junk(3, 8),
            {},
            r"self, of shape \(3, 8\), does not broadcast .*\(2, 8\)",
        ),
        (False, lambda: t.junk(2, 8, dtype=bf16), {}, "a Half input and a BFloat16 self"),
        (False, lambda: t.junk(2, 8, dtype=f16), {"alpha": 1j}, "alpha is complex"),
        (True, lambda: t.junk(8, dtype=f16), {}, r"self must have the product's shape, \(2, 8\)"),
        (True, lambda: t.junk(2, 8), {}, "the product's dtype, Half, but has Float"),
    ],
)
def test_bad_arguments(in_place, addend, scalars, message):
    operands = [t.whole(*shape, dtype=f16) for shape in [(2, 6), (2, 3), (4, 2)]]
    function, target = addkron_linear_ if in_place else addkron_linear, addend()
    with pytest.raises(RuntimeError, match=f"gems::addkron_linear{'_' * in_place}: .*{message}"):
        flat(function)(target, *operands, **scalars)
    assert target.isnan().all()
