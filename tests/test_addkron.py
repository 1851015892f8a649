import itertools
from functools import partial

import pytest
import torch
from torch.func import jvp, vjp, vmap

from support import tensors as t
from support.compare import (
    assert_close,
    assert_equal,
    assert_exact,
    assert_slices,
    references,
    with_gradients,
)
from support.contract import Contract, each
from support.tensors import bf16, c64, f16, f32, f64, i8, i32, i64

addkron, addkron_ = torch.ops.gems.addkron, torch.ops.gems.addkron_


def shapes(a, b):
    return tuple(x * y for x, y in zip(a, b, strict=True)), a, b


class TestAddkron(Contract):
    name = "addkron"
    odd = shapes((5, 7), (3, 11))
    aligned = shapes((2, 4), (4, 16))
    large = shapes((64, 64), (32, 32))
    long_sums = shapes((2, 2), (61, 67))
    dtypes = t.DTYPES

    def check_scaled(self, inputs, check=assert_equal, **scalars):
        check(addkron(*inputs, **scalars), self.oracle(*inputs, **scalars))

    @each("dtype", [f16, f32, c64])
    @each("shape", [(), (1,), (64,), (8, 1), (1, 64)])
    def test_self_broadcasts_in_one_launch(self, shape, dtype, launches):
        inputs = self.inputs((shape, *self.aligned[1:]), dtype, t.whole)
        self.check_scaled(inputs, beta=2, alpha=-3)
        assert len(launches) == 1
        functions = (partial(f, beta=2, alpha=-3) for f in (addkron, self.oracle))
        assert_equal(*(with_gradients(f, inputs, t.whole) for f in functions))

    @each("ranks", [((), ()), ((3,), (2, 5)), ((4, 4, 1, 1), (5, 8, 3, 3)), ((2,) * 7, (2,) * 7)])
    def test_any_ranks(self, ranks):
        a, b = self.inputs(ranks, make=t.whole)
        weight = t.whole(*references.kron(a, b).shape)
        self.check_gradients([weight, a, b], t.whole, check=assert_equal)
        want = self.oracle(weight, a, b, 2, 3)
        assert_equal(addkron_(weight, a, b, beta=2, alpha=3), want)

    @each("dtype", t.INEXACT)
    def test_self_is_not_read_at_beta_0(self, dtype):
        for shape, *factors in (self.odd, self.aligned):
            a, b = self.inputs(factors, dtype)
            a[0], b[0] = 0, -1  # which makes -0
            for function in (addkron, addkron_):
                assert_exact(
                    function(t.junk(*shape, dtype=dtype), a, b, beta=0), references.kron(a, b)
                )

    @each("dtype, step", [(bf16, 2**-7), (f16, 2**-10)])
    def test_one_rounding(self, dtype, step):
        """(1 + step)^2 is 1 + 2 step once it is rounded."""
        for shape, *factors in (self.odd, self.aligned):
            weight = t.full(-1 - 2 * step, *shape, dtype=dtype)
            a, b = (t.full(1 + step, *each, dtype=dtype) for each in factors)
            assert (addkron(weight, a, b) == step**2).all()

    @each("dtype", t.FLOATS)
    def test_special_values(self, dtype):
        weight, a, b = self.inputs(dtype=dtype, make=t.extreme)
        finite = [torch.where(x.abs() > 3, x.sign() * torch.inf, x) for x in (weight, a, b)]
        self.check_scaled(finite, assert_close, beta=-1, alpha=0.5)

    @each("dtype", t.DTYPES)
    def test_promotion(self, dtype):
        small = shapes((2, 3), (3, 2))
        for others in [*zip(t.DTYPES, t.DTYPES[::-1], strict=True), *((d, d) for d in t.DTYPES)]:
            pairs = zip(small, (dtype, *others), strict=True)
            self.check_scaled([t.whole(*s, dtype=d) for s, d in pairs], assert_close, beta=2)

    @each("dtype", [i8, i32, i64])
    def test_integers_wrap_and_keep_every_bit_of_a_coefficient(self, dtype):
        self.check_scaled(self.inputs(dtype=dtype), beta=2**62 + 1, alpha=-(2**53) - 1)

    def test_bools_add_as_or(self):
        weight, a, b = self.inputs(dtype=torch.bool)
        result = addkron(weight, a, b, beta=256, alpha=True)
        assert_equal(result.view(t.u8), (weight | references.kron(a, b)).to(t.u8))

    def test_complex_coefficients(self):
        functions = (partial(f, beta=2j, alpha=1 - 3j) for f in (addkron, self.oracle))
        inputs = self.inputs(dtype=c64, make=t.whole)
        assert_equal(*(with_gradients(f, inputs, t.whole) for f in functions))

    def test_gradients_are_scaled_before_they_are_rounded(self):
        """Unscaled, each sum would overflow fp16."""
        inputs = [t.full(1, *shape, dtype=f16) for shape in ((), (1, 1), (1, 1024))]
        function = partial(addkron, beta=2**-10, alpha=2**-10)
        _, *gradients = with_gradients(function, inputs, partial(t.full, 1024))
        assert [x.item() for x in gradients[:2]] == [1024, 1024]

    def test_transforms_scale_before_they_round(self):
        """300 * 300 would overflow fp16."""
        weight, a, b = (t.full(300, 2, 1, 1, dtype=f16) for _ in range(3))
        function, want = partial(addkron, beta=0, alpha=0.01), t.full(900, 2, 1, 1, dtype=f16)

        def pull_back(grad, b):
            return vjp(lambda x: function(weight[0], x, b), a[0])[1](grad)[0]

        assert_equal(vmap(function)(weight, a, b), want)
        assert_equal(vmap(partial(addkron_, beta=0, alpha=0.01))(weight.clone(), a, b), want)
        assert_equal(vmap(pull_back)(weight, b), want)
        assert_equal(jvp(lambda x: function(weight[0], x, b[0]), (a[0],), (a[0],))[1], want[0])
        assert_equal(vjp(lambda x: pull_back(x, b[0]), weight[0])[1](a[0])[0], want[0])

    @each("layout", t.WRITABLE)
    @each("dtypes", [(f32, f32), (bf16, bf16), (bf16, f32), (f16, f32), (f32, f16), (f32, f64)])
    def test_in_place(self, dtypes, layout):
        for shape, *factors in (self.odd, self.aligned):
            weight, (a, b) = t.whole(*shape, dtype=dtypes[0]), self.inputs(factors, dtypes[1])
            want = layout(self.oracle(weight, a, b, 2, 0.5).to(dtypes[0]))
            weight = layout(weight)
            version = weight._version
            assert addkron_(weight, a, b, beta=2, alpha=0.5) is weight
            assert_close(t.storage(weight), t.storage(want))
            assert weight._version == version + 1

    def test_in_place_where_a_factor_is_part_of_self(self):
        weight, a, _ = self.inputs(self.aligned, make=t.whole)
        want = self.oracle(weight, a, weight[:4, :16])
        assert_equal(addkron_(weight, a, weight[:4, :16]), want)

    def test_in_place_keeps_the_factors_gradients_in_their_dtype(self):
        weight, a, b = self.inputs()
        functions = (
            lambda w, a, b: addkron_(w.clone(), a, b),
            lambda *x: self.oracle(*x).bfloat16(),
        )
        assert_close(*(with_gradients(f, [weight.bfloat16(), a, b], t.whole) for f in functions))

    @pytest.mark.gpu
    @each("dtype", [bf16, f32])
    def test_a_merge_allocates_nothing(self, dtype):
        weight, (a, b) = t.normal(*self.large[0], dtype=bf16), self.inputs(self.large[1:], dtype)
        torch.cuda.reset_peak_memory_stats()
        addkron_(weight, a, b, alpha=0.5)
        assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()

    @pytest.mark.big
    def test_more_than_2_to_the_32_elements(self):
        weight, a, b = self.inputs(shapes((264, 256), (256, 256)), f16, t.whole)
        blocks = weight.clone().unflatten(0, (264, 256))
        addkron_(weight, a, b)
        assert_slices(
            weight.view_as(blocks), lambda i: blocks[i] + torch.kron(a[i], b), assert_equal, width=1
        )


FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def in_float8(weight, a, b, **scalars):
    return references.addkron(weight.double(), a, b, **scalars).to(weight.dtype).float()


@each("dtype", FLOAT8)
@each("factors", [bf16, f32, i8])
def test_a_float8_weight_is_rounded_once(dtype, factors, must_launch):
    weight, a, b = (
        t.whole(20, 12).to(dtype).T,
        *(t.whole(*x, dtype=factors) for x in [(3, 4), (4, 5)]),
    )
    for scalars in ({"alpha": 0.5}, {"beta": 0, "alpha": 3}, {"alpha": 1e4}):  # the last overflows
        want, result = in_float8(weight, a, b, **scalars), addkron(weight, a, b, **scalars)
        assert result.dtype == dtype
        assert_equal(result.float(), want)
        assert_equal(addkron_(weight.clone(), a, b, **scalars).float(), want)
    assert_equal(addkron(weight[0], a, b).float(), in_float8(weight[0], a, b))
    mapped = vmap(addkron, (None, 0, 0))(weight, a[None], b[None])
    assert_equal(mapped[0].float(), in_float8(weight, a, b))


@each("a, b", [((3, 5), (300, 512)), ((1,), (3, 2**20))])
def test_a_float8_weight_of_several_slabs(a, b, launches):
    a, b = t.whole(*a), t.whole(*b)
    weight = t.whole(*torch.kron(a, b).shape).to(FLOAT8[0])
    want = in_float8(weight, a, b)
    assert_equal(addkron_(weight, a, b).float(), want)
    assert len(launches) > 1


def test_gradients_through_a_float8_weight():
    inputs = [t.whole(6, 6).to(FLOAT8[0]), t.whole(2, 3), t.whole(3, 2)]
    leaves, grad = [x.requires_grad_() for x in inputs], t.sparse(6, 6)
    got = torch.autograd.grad(addkron(*leaves, beta=2).float(), leaves, grad)
    want = torch.autograd.grad(2 * leaves[0].float() + torch.kron(*leaves[1:]), leaves, grad)
    assert_equal(*([x.float() for x in found] for found in (got, want)))


def test_empty():
    inputs = [t.normal(*shape) for shape in ((6,), (0, 2), (2, 3))]
    assert_equal(*(with_gradients(f, inputs) for f in (addkron, references.addkron)))


@each(
    "shape, dtypes, scalars, message",
    [
        ((4, 5), (f32, f32), {}, r"\(4, 5\), does not broadcast to the product's, \(4, 6\)"),
        ((2, 4, 6), (f32, f32), {}, "does not broadcast"),
        ((4, 6), (f32, f32), {"alpha": 1j}, "alpha is complex"),
        ((4, 6), (i32, i32), {"beta": 0.5}, "beta must be an integer"),
        ((4, 6), (f32, f32), {"alpha": 1e300}, "alpha overflows"),
        ((6,), (f32, f32), {}, r"self must have the product's shape, \(4, 6\), but has \(6\)"),
        ((4, 6), (i32, f32), {}, "Float cannot be cast to Int"),
        ((4, 6), (FLOAT8[0], c64), {}, "ComplexFloat product cannot be added to a Float8_e4m3fn"),
    ],
)
def test_bad_arguments_change_nothing(shape, dtypes, scalars, message):
    weight = t.full(7, *shape).to(dtypes[0])
    factors = [t.whole(2, n, dtype=dtypes[1]) for n in (2, 3)]
    only_in_place = "must have" in message or "cast" in message
    for name in itertools.islice(("addkron_", "addkron"), 2 - only_in_place):
        with pytest.raises(RuntimeError, match=f"gems::{name}: .*{message}"):
            getattr(torch.ops.gems, name)(weight, *factors, **scalars)
    assert (weight.float() == 7).all()
