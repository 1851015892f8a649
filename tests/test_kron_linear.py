import itertools
import math
from functools import partial, reduce

import pytest
import torch

import gems
from gems import _C
from gems._calls import OPERATORS
from support import ARCH
from support import tensors as t
from support.candidates import avoiding
from support.compare import (
    assert_close,
    assert_equal,
    assert_slices,
    assert_within_rounding,
    exactly,
    references,
    with_gradients,
)
from support.contract import each
from support.layers import LayerContract
from support.tensors import bf16, c64, f16, f32

kron_linear = torch.ops.gems.kron_linear


def shapes(lead, *factors, bias=True):
    """Of the input, the factors and the bias."""
    heights, widths = map(math.prod, zip(*factors, strict=True))
    return (*lead, widths), *factors, *[(heights,)] * bias


def flat(function, bias=True):
    """As a function of tensors in the order of `shapes`."""
    if bias:
        return lambda x, *rest, **out: function(x, rest[:-1], rest[-1], **out)
    return lambda x, *factors, **out: function(x, factors, **out)


def by_its_weight(x, factors, bias=None):
    return torch.nn.functional.linear(x, reduce(references.kron, factors), bias)


def check_exactly(inputs, bias=True):
    """Values and gradients, for inputs whose every partial sum is exact."""
    reference = partial(exactly, flat(by_its_weight, bias))
    assert_equal(
        *(with_gradients(f, inputs, t.sparse) for f in (flat(kron_linear, bias), reference))
    )


@pytest.fixture
def fusing(launches):
    """With the chain's products priced out of reach."""
    with avoiding("gems_matmul", "gems_mv", "gems_mixer", "cublas", "weight"):
        yield


class TestKronLinear(LayerContract):
    name = "kron_linear"
    odd = shapes((3, 5), (5, 3), (3, 7))
    aligned = shapes((9,), (4, 8), (24, 16))
    large = shapes((300,), (16, 16), (32, 32))
    fused_odd = shapes((5,), (11, 13), (37, 29))  # in fp32 too
    long_sums = shapes((3000,), (2, 3), (4, 5))
    op = staticmethod(flat(kron_linear))
    products = (0, 1, 2)
    composition = staticmethod(flat(by_its_weight))

    @each("dtype", [f16, f32, c64])
    @each(
        "factors",
        [
            [(5, 3)],
            [(1, 1), (1, 1)],
            [(2, 9), (8, 1)],
            [(9, 2), (1, 8)],
            [(12, 10), (2, 3)],
            [(2, 3), (4, 2), (3, 5)],
            [(3, 2), (1, 1), (2, 4), (2, 2)],
        ],
        ids=str,
    )
    def test_factors_and_leading_dimensions(self, factors, dtype):
        for lead, bias in zip([(), (1,), (7,), (2, 1, 3)], itertools.cycle([True, False])):
            check_exactly(self.inputs(shapes(lead, *factors, bias=bias), dtype, t.whole), bias)

    @each("tokens, last", [(3, (0, 4)), (3, (4, 0)), (0, (4, 4))])
    def test_a_gradient_of_no_terms_is_zero_beside_a_nan(self, tokens, last):
        x, *factors = self.inputs(shapes((tokens,), (2, 3), (2, 2), last, bias=False))
        factors[0].fill_(math.nan)
        gradients = with_gradients(flat(kron_linear, False), [x, *factors])[1:]
        assert_equal(gradients[1:], tuple(map(torch.zeros_like, factors)))
        self.reaches_cublas = True  # nothing is left to launch

    @each("dtype", [f16, f32])
    @each("shape", [(), (1,)])
    def test_a_bias_of_one_element(self, shape, dtype):
        for sizes in (self.odd, self.aligned):
            check_exactly(self.inputs((*sizes[:-1], shape), dtype, t.whole))

    @each("dtype", [f16, bf16])
    @each(
        "factors",
        [
            ((8, 8), (32, 32)),
            ((5, 7), (3, 9)),
            ((64, 64), (64, 64)),
            ((24, 40), (56, 72)),
            ((112, 112), (128, 128)),
            ((16, 16), (192, 192)),
            ((65, 3), (7, 127)),
        ],
        ids=str,
    )
    @pytest.mark.usefixtures("fusing")
    def test_two_factors_that_fit_are_one_launch(self, factors, dtype, launches):
        fits_anywhere = max(*factors[0], *factors[1]) <= 64
        x, a, b, bias = self.inputs(shapes((5,), *factors), dtype, t.whole)
        want = references.kron_linear(x.double(), [a.double(), b.double()]) + bias
        for layouts in itertools.product((t.embedded, t.transposed), repeat=2):
            launches.clear()
            assert_equal(kron_linear(x, [layouts[0](a), layouts[1](b)], bias), want.to(dtype))
            if ARCH == 90 or fits_anywhere:
                assert launches.kernels[-1:] in (["kron_linear"], ["kron_linear_wide"])
                assert launches.kernels[:-1] in ([], ["pack"])  # of b

    @pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
    @each(
        "factors, fused",
        [
            ([(64, 64), (64, 64)], True),
            ([(33, 35), (37, 39)], True),
            ([(5, 7), (3, 65)], False),
            ([(3, 3), (16, 16), (32, 32)], True),
        ],
        ids=str,
    )
    @pytest.mark.usefixtures("fusing")
    def test_fp32_is_fused_up_to_a_side_of_64(self, factors, fused, launches):
        x, *factors = self.inputs(shapes((2,), *factors, bias=False), f32, t.whole)
        want = references.kron_linear(x.double(), [each.double() for each in factors])
        assert_equal(kron_linear(x, factors), want.float())
        assert ("kron_linear" in launches.kernels) == fused

    @each("exponents", [(120, -40, -40), (0, 100, -100), (40, 0, 70), (-140, 60, 60)])
    @each("layout", [t.embedded, t.transposed])
    def test_fp32_at_the_ends_of_its_range(self, exponents, layout):
        for sizes in (self.aligned, self.odd, self.fused_odd):
            *operands, bias = self.inputs(sizes, f32, t.whole)
            x, a, b = (each * 2.0**e for each, e in zip(operands, exponents, strict=True))
            inputs = x, layout(a), layout(b), bias * 2.0 ** sum(exponents)
            assert_equal(self.op(*inputs), self.oracle(*inputs))

    @each("layout", t.LAYOUTS)
    def test_16_bit_gradients_in_every_layout(self, layout):
        inputs = self.inputs(self.aligned, f16, t.whole)
        self.check_gradients(inputs, t.sparse, layout, assert_equal)
        for which in self.operands:
            self.check_gradients(t.changed(inputs, which, layout), t.sparse, check=assert_equal)

    @each("dtype", [f16, f32])
    def test_each_set_of_gradients(self, dtype):
        for sizes in (self.aligned, shapes((5,), (2, 3), (4, 2), (3, 2))):
            inputs = self.inputs(sizes, dtype, t.whole)
            _, *want = with_gradients(self.oracle, inputs, t.sparse)
            for chosen in itertools.product((False, True), repeat=len(inputs)):
                leaves = [x.detach().requires_grad_(c) for x, c in zip(inputs, chosen, strict=True)]
                if any(chosen):
                    result = self.op(*leaves)
                    torch.manual_seed(1)
                    result.backward(t.sparse(*result.shape, dtype=dtype))
                    got = [x.grad for x in leaves]
                    assert_equal(*([*itertools.compress(x, chosen)] for x in (got, want)))

    @each("last", [(40, 56), *[(37, 51), (72, 120), (70, 111)] * (ARCH == 90)])
    @pytest.mark.usefixtures("fusing")
    def test_the_factors_gradients_are_one_pass(self, last, launches):
        check_exactly(self.inputs(shapes((70,), (16, 24), last), bf16, t.whole))
        assert launches.kernels.count("kron_linear_backward") == 1
        products = [x for x in launches.kernels if x in (*OPERATORS["bmm"].kernels, "mv")]
        assert products in (["mv"], ["matmul_dots"], ["matmul_tiny"])  # the bias's gradient

    @each("value", [math.nan, math.inf])
    @each("dtype", [f16, bf16, f32])
    def test_a_token_that_is_not_finite_spoils_no_other(self, dtype, value):
        for sizes in (self.aligned, self.odd, self.fused_odd):
            x, *others = self.inputs(sizes, dtype, t.whole)
            x = x.flatten(0, -2)
            want, others_than_3 = self.oracle(x, *others), torch.arange(len(x)) != 3
            x[3, 5] = value
            got = self.op(x, *others)
            assert_equal(got[others_than_3], want[others_than_3])
            assert not got[3].isfinite().any()

    def test_only_the_inputs_are_saved(self):
        inputs, saved = self.leaves()[0], []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
            self.op(*inputs)
        assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in inputs[:3]]

    @pytest.mark.gpu
    @each(
        "dtype, tokens, factors",
        [
            (bf16, 2051, [(64, 64), (64, 64)]),
            (f16, 700, [(112, 112), (128, 128)]),
            (bf16, 1031, [(16, 16), (192, 192)]),
            (bf16, 1031, [(8, 8), (1536, 384)]),
            (f16, 5003, [(3, 5), (40, 24)]),
            (bf16, 100, [(700, 600), (2, 3)]),
            (f32, 4096, [(48, 48), (8, 8)]),  # the most copies of a factor that a gradient sums
            (f32, 16, [(64, 64)] * 3),
        ],
        ids=str,
    )
    def test_layers_whose_weight_is_too_large_to_build(self, dtype, tokens, factors):
        x, *factors = self.inputs(shapes((tokens,), *factors, bias=False), dtype)
        inputs = [x, *(factor / math.sqrt(factor.shape[1]) for factor in factors)]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        got = with_gradients(flat(kron_linear, False), inputs)
        assert torch.cuda.max_memory_allocated() - before < 12 * max(x.nbytes, got[0].nbytes)
        reference = flat(references.kron_linear, False)
        want = with_gradients(lambda *x: reference(*(y.double() for y in x)), inputs)
        if dtype == f32:
            assert_close(got, [x.float() for x in want])
        else:
            assert_within_rounding(got, want)

    @pytest.mark.big
    def test_more_than_2_to_the_32_elements(self):
        x, (a, b) = t.whole(2**20 + 3, 4096, dtype=f16), t.sparse(2, 64, 64, dtype=f16)
        weight = torch.kron(a, b).double()
        result = kron_linear(x, [a, b])
        assert_slices(result, lambda rows: (x[rows].double() @ weight.T).half(), assert_equal)

    @pytest.mark.big
    def test_tokens_more_than_2_to_the_31_elements_apart(self):
        x, *others = self.inputs(shapes((3,), (4, 8), (24, 16)), f16, t.whole)
        check_exactly([x.new_empty(3, 2**31 + 8)[:, :128].copy_(x), *others])


@each("dtype", [f16, f32])
@each("lead, factors", [((0,), [(2, 3)] * 2), ((3,), [(0, 3), (2, 2)]), ((3,), [(2, 3), (2, 0)])])
def test_empty(lead, factors, dtype):
    check_exactly([t.sparse(*shape, dtype=dtype) for shape in shapes(lead, *factors)])


@each("empty", [(0, 3), (2, 0)])
@each("order", [1, -1])
def test_an_empty_weight_has_no_place_for_a_factors_nan(empty, order):
    sizes = shapes((3,), *[empty, (4, 2)][::order])
    x, *factors, bias = (t.sparse(*shape) for shape in sizes)
    inputs = [x, *(factor * math.nan for factor in factors), bias]
    result, *gradients, _ = with_gradients(flat(kron_linear), inputs)
    assert_equal(result, bias.expand(3, -1))
    assert not any(gradient.any() for gradient in gradients)


def test_jagged_tokens(must_launch):
    inputs = [t.whole(*shape) for shape in shapes((12,), (3, 4), (5, 6))]
    offsets = torch.tensor([0, 2, 9, 12], device=t.DEVICE)

    def ours(x, *others):
        result = flat(kron_linear)(torch.nested.nested_tensor_from_jagged(x, offsets), *others)
        assert result.offsets() is offsets
        return result.values()

    want = with_gradients(flat(by_its_weight), inputs, t.sparse)
    assert_equal(with_gradients(ours, inputs, t.sparse), want)
    with torch.inference_mode():
        assert_equal(ours(inputs[0].clone(), *inputs[1:]), want[0])
    with pytest.raises(
        NotImplementedError, match="gems::kron_linear: only the input may be nested"
    ):
        ours(inputs[0], inputs[1][None], *inputs[2:])


def test_on_the_cpu():
    _C.set_hook(None)
    inputs = [t.normal(*shape).cpu() for shape in TestKronLinear.odd]
    functions = (flat(kron_linear), flat(by_its_weight))
    assert_close(*(with_gradients(f, inputs, torch.randn) for f in functions))


@each(
    "x, factors, bias, message",
    [
        ((2, 6), [], None, r"at least one factor for an input of shape \(2, 6\)"),
        ((2, 6), [(2, 3), (2,)], None, r"batches of them, got shapes \(2, 3\), \(2\)"),
        ((2, 1, 6), [(3, 2, 3), (4, 2)], None, r"\(2, 1, 6\) and of factors .* do not broadcast"),
        ((2, 7), [(2, 3), (4, 2)], None, r"\(2, 7\) does not end in 6, .* \(2, 3\), \(4, 2\)"),
        ((), [(2, 1)], None, r"a last dimension of 1, got shape \(\)"),
        ((2, 6), [(2, 3), (4, 2)], (6,), r"a bias of shape \(8\) .* got \(6\)"),
        ((2, 6), [(2, 3), (4, 2)], (2, 8), r"a bias of shape \(8\) .* got \(2, 8\)"),
        ((2, 1), [(2**32, 1)] * 2, None, "too large for int64"),
    ],
)
def test_bad_shapes(x, factors, bias, message):
    like = t.normal().expand
    with pytest.raises(RuntimeError, match=f"gems::kron_linear: .*{message}"):
        kron_linear(like(x), [*map(like, factors)], bias and like(bias))


def test_bad_dtypes():
    x, factor = t.whole(2, 2), t.whole(2, 2)
    with pytest.raises(RuntimeError, match=r"gems::kron_linear: .*Float input and a Half factor"):
        kron_linear(x, [factor.half()])
    with pytest.raises(RuntimeError, match=r"gems::kron_linear: .*Float input and a Double bias"):
        kron_linear(x, [factor], x[0].double())
    with pytest.raises(NotImplementedError, match=r"gems::kron_linear: .* dtype Long"):
        kron_linear(x.long(), [factor.long()])


@each("dtype", [c64, t.i64, t.f64])
def test_bad_dtypes_under_vmap(dtype):
    x, a, b, bias = (t.whole(*shape) for shape in shapes((3,), (2, 2), (8, 3)))
    with pytest.raises(RuntimeError, match=r"gems::kron_linear: expected one dtype, .* bias"):
        torch.vmap(lambda a: kron_linear(x, [a, b], bias.to(dtype)))(a[None])


def test_a_parameter_list_of_factors_compiles():
    x, *factors = (t.whole(*shape) for shape in shapes((3,), (2, 2), (8, 3), bias=False))
    held = torch.nn.ParameterList(factors)
    compiled = torch.compile(lambda x: gems.kron_linear(x, held), backend="eager", fullgraph=True)
    assert_equal(compiled(x), by_its_weight(x, factors))


def test_the_backward_checks_its_arguments():
    backward, (x, factor) = torch.ops.gems._kron_linear_backward, t.normal(2, 3, 3)
    with pytest.raises(RuntimeError, match=r"gradient of shape \(3, 3\), got .* \(2, 3\)"):
        backward(x[:2], x, [factor], [1])
    for wanted in ([], [2], [-1], [1, 1]):
        with pytest.raises(RuntimeError, match="rising numbers of operands up to 1"):
            backward(x, x, [factor], wanted)
