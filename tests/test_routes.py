"""kron_linear's candidates: each gives the built weight's answer, and the plan finds a good one."""

import gc
import itertools
import math
from functools import partial, reduce

import pytest
import torch

from gems import _C
from gems._calls import OPERATORS
from gems._ops import _layers
from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import avoiding, candidates, taking
from support.compare import assert_equal, exactly, references, with_gradients
from support.launches import on_a_whole_gpu
from support.placings import unbacked
from support.variants import VARIANTS

each = pytest.mark.parametrize
ops = torch.ops.gems


def by_its_weight(x, *factors):
    return x @ reduce(references.bkron, factors).mT


def operands(lead, factors, dtype):
    """The result's gradient or addend, the input, and the factors."""
    return [x.make(t.DEVICE) for x in _layers.layer(lead, factors, dtype)]


def labels_of(call, *expected):
    """A GPU runs them all, and the interpreter one variant of each kernel."""

    def kind(label):
        return tuple(VARIANTS[x].kernel if x in VARIANTS else x for x in label.split(", "))

    labels = [x.label for x in candidates(call)]
    assert len(set(labels)) == len(labels)
    for part in expected:
        assert any(part in label for label in labels), part
    return labels if ON_GPU else {kind(label): label for label in labels[::-1]}.values()


LAYERS = each(
    "dtype, lead, factors, expected",
    [
        (t.bf16, [5], [(4, 4), (16, 24)], ["chain of factors 0 1", "rotation of factors 1 0"]),
        (t.f32, [3], [(9, 7), (2, 3)], ["factors 0-1", "rotation of factors 0 1"]),
        (t.f32, [3, 1], [(3, 5, 19), (3, 7, 4)], ["kron_linear_vectors"] * (ARCH == 90)),
        (t.f32, [3, 1], [(6, 3), (3, 2, 4)], ["kron_linear_vectors"] * (ARCH == 90)),
        (t.c64, [1], [(3, 5), (4, 2)], ["rotation"]),
        (t.f16, [2], [(2, 3), (6, 4), (8, 8)], ["0 1&2", "0-1", "chain of factors 1 2 0"]),
        (t.f16, [3], [(2, 2)] * 7, ["&"]),
        (t.f16, [2, 3], [(2, 4, 4), (8, 16)], ["rotation"]),
        (t.f64, [2, 3], [(3, 2), (2, 2, 3), (2, 5, 2)], ["rotation"]),
    ],
    ids=str,
)


@LAYERS
def test_each_candidate_forward(dtype, lead, factors, expected, launches):
    addend, x, *factors = operands(lead, factors, dtype)
    product, bias = exactly(by_its_weight, x, *factors), addend.flatten(0, -2)[0]
    calls = [
        (lambda: ops.kron_linear(x, factors, bias), product + bias),
        (
            lambda: ops.addkron_linear_(addend.clone(), x, factors, beta=2, alpha=-3),
            2 * addend - 3 * product,
        ),
    ]
    for (call, want), parts in zip(calls, (expected, ()), strict=True):
        for label in labels_of(call, *parts):
            with taking(label):
                assert_equal(call(), want)


@LAYERS
def test_each_candidate_backward(dtype, lead, factors, expected, launches):
    grad, *inputs = operands(lead, factors, dtype)
    wide = [x.to(torch.promote_types(dtype, t.f64)).requires_grad_() for x in inputs]
    want = torch.autograd.grad(by_its_weight(*wide), wide, grad.to(wide[0].dtype))
    everything = list(range(len(inputs)))
    for wanted in (everything, [1], everything[-1:], *[[0, 1], everything[1:]] * ON_GPU):
        call = partial(ops._kron_linear_backward, grad, inputs[0], inputs[1:], wanted)
        for label in labels_of(call, *expected):
            with taking(label):
                assert_equal(call(), [want[i].to(dtype) for i in wanted])


@each("value", [math.nan, math.inf, 6e4])
@each("tokens", [3, 9001 if ON_GPU else 100])
def test_no_fused_kernel_lets_a_token_spoil_another(value, tokens, launches):
    """The last value overflows only within the kernel."""
    addend, x, a, b = operands([tokens], [(4, 4), (24, 16)], t.f16)
    a, b = 2 * a.abs().clamp(min=1), 2 * b.abs().clamp(min=1)
    product, bad = exactly(by_its_weight, x, a, b), tokens - 2
    x[bad, 5], others = value, torch.arange(tokens) != bad
    calls = [
        (lambda: ops.kron_linear(x, [a, b]), product),
        (lambda: ops.addkron_linear_(addend.clone(), x, [a, b], beta=2), 2 * addend + product),
    ]
    for call, want in calls:
        for label in (x.label for x in candidates(call) if x.label in VARIANTS):
            if ON_GPU or "wide" in label or tokens == 3:
                with taking(label):
                    _C.force("", programs_per_sm=1)  # so that a program has good tiles before it
                    got = call()
                assert_equal(got[others], want[others])
                assert not got[bad].isfinite().any(), label


@each("value", [math.nan, math.inf])
def test_a_gradient_that_is_not_finite_spoils_no_other_tokens(value, launches):
    grad, x, *factors = operands([6], [(4, 4), (16, 16)], t.bf16)
    call = partial(ops._kron_linear_backward, grad, x, factors, [0, 1, 2])
    want, others = call()[0], torch.arange(6) != 2
    grad[2, 5] = value
    fused = ["gems_kron_linear_backward_bf16_64x64x64_input"] * (ARCH == 90)
    for label in [*labels_of(call, "mixer_backward", *fused), *fused]:
        with taking(label):
            got = call()[0]
        assert_equal(got[others], want[others])
        assert not got[2].isfinite().any(), label


@pytest.mark.skipif(ARCH != 90, reason="the variants are Hopper's")
@each("value", [math.inf, math.nan, 2.0**100])
@each("spoilt", range(4))
def test_vectors_with_their_own_factors_get_ieees_answer(value, spoilt, launches):
    """The tiles' padding must not turn an infinity into a NaN, nor their scale a large value."""
    shapes = (3, 1, 5 * 7), (3, 1, 6 * 4), (3, 5, 6), (3, 7, 4)
    grad, x, *factors = tensors = [torch.ones(shape, device=t.DEVICE) for shape in shapes]
    tensors[spoilt][1, 0, 0] = value
    forward = partial(ops.kron_linear, x, factors)
    backward = partial(ops._kron_linear_backward, grad, x, factors, [0, 1, 2])
    wide = [each.double().requires_grad_() for each in (x, *factors)]
    result = by_its_weight(*wide)
    gradients = torch.autograd.grad(result, wide, grad.double())
    for call, want in [(forward, result.float()), (backward, [each.float() for each in gradients])]:
        with taking(next(each.label for each in candidates(call) if "vectors" in each.label)):
            assert_equal(call(), want)


def test_a_nan_in_one_batch_spoils_no_others_factor(launches):
    grad, x, *factors = operands([2, 3], [(4, 4), (2, 16, 16)], t.bf16)
    call = partial(ops._kron_linear_backward, grad, x, factors, [0, 1, 2])
    want, x[0, 0, 0] = call()[2][1], math.nan
    for label in labels_of(call, "mixer_backward"):
        with taking(label):
            assert_equal(call()[2][1], want)


def test_cublas_adds_a_step_in_place(launches):
    addend, x, factor = operands([9, 21], [(1, 32)], t.f32)
    want, target = (
        2 * addend + by_its_weight(x, factor),
        addend.as_strided(addend.shape, (21, 1, 189)),
    )
    with avoiding("gems_"):
        assert_equal(ops.addkron_linear_(target, x, [factor], beta=2), want)
    assert not launches


@pytest.mark.skipif(ON_GPU, reason="the memory is on the CPU")
def test_cublas_gets_no_step_whose_strides_it_cannot_count(launches):
    x = unbacked(3 * 2**31, t.f16).as_strided((3, 128), (2**31 + 8, 1))
    with avoiding("gems_"):
        assert all(
            x in VARIANTS for x in planned(partial(ops.kron_linear, x, [x.new_empty(64, 128)]))
        )


def empty_layer(tokens, factors, dtype=t.bf16):
    return [x.empty(t.DEVICE) for x in _layers.layer(tokens, factors, dtype)]


def planned(call):
    return [x.symbol for x in _C.rehearse(call)]


@on_a_whole_gpu
@each(
    "lead, factors",
    [
        ([4096], [(8, 8), (512, 512)]),
        ([4096], [(4, 4), (1024, 1024)]),
        ([4096], [(16, 16), (256, 896)]),
        ([4096], [(112, 64), (128, 64)]),
        ([4096], [(64, 112), (64, 128)]),
        ([4096], [(128, 56), (148, 64)]),
        ([4096], [(56, 128), (64, 148)]),
        ([64, 128], [(64, 64, 64), (64, 64, 64)]),
    ],
    ids=str,
)
def test_the_lokr_shapes_are_one_kernel(lead, factors, launches):
    """The sm_80 code has them too, but beside Hopper's cuBLAS it may prefer a chain."""
    addend, x, *factors = empty_layer(lead, factors)
    for call in (
        partial(ops.kron_linear, x, factors),
        partial(ops.addkron_linear, addend, x, factors, alpha=2),
        partial(ops.addkron_linear_, addend, x, factors),
    ):
        offered = [x.label for x in candidates(call) if x.label in VARIANTS]
        (symbol,) = planned(call) if ARCH == 90 else offered[:1]
        assert VARIANTS[symbol].kernel in OPERATORS["kron_linear"].kernels


@on_a_whole_gpu
def test_tiny_factors_are_merged(launches):
    _, x, *factors = empty_layer([4096], [(2, 2)] * 12)
    passes = [x for x in planned(partial(ops.kron_linear, x, factors)) if "kron_flat" not in x]
    assert len([x for x in passes if "kron_tiled" not in x]) <= 1 + (ARCH != 90)


@on_a_whole_gpu
@each(
    "tokens, factors",
    [(256, [(4096, 4096), (64, 64)]), (4096, [(1024, 1024), (2, 2)]), (64, [(512, 512)] * 2)],
    ids=str,
)
def test_a_large_factors_gradient_has_no_copy_for_each_token(tokens, factors, launches):
    grad, x, *factors = empty_layer([tokens], factors)
    chosen = candidates(partial(ops._kron_linear_backward, grad, x, factors, [0, 1, 2]))[0]
    assert chosen.scratch_bytes <= 2.25 * x.nbytes


@pytest.mark.gpu
@each(
    "tokens, factors",
    [
        (256, [(2048, 2048), (64, 64)]),
        (256, [(4096, 4096), (64, 64)]),
        (4096, [(1024, 1024), (8, 8)]),
        (4096, [(8, 8), (512, 512)]),
        (4096, [(16, 16), (256, 896)]),
        (4096, [(128, 56), (148, 64)]),
    ],
    ids=str,
)
def test_peak_memory_is_near_that_of_two_matrix_products(tokens, factors):
    inputs = empty_layer([tokens], factors)[1:]

    def products(x, a, b):
        return torch.einsum("mn,snt->smt", a, x.unflatten(1, (-1, b.shape[1])) @ b.T).flatten(1)

    def peak(function):
        step = partial(with_gradients, function, inputs, partial(torch.ones, device="cuda"))
        step()
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before

    assert peak(lambda x, *factors: ops.kron_linear(x, factors)) <= 1.25 * peak(products)


@each("dtype", [t.f16, t.f32])
@each(
    "input, a, b",
    [
        ((), (3,), ()),
        ((), (3,), (2, 1)),
        ((5,), (3,), (3,)),
        ((3, 5), (), (3,)),
        ((2, 1, 4), (3,), (1, 1)),
        ((2, 3, 4), (2, 1), (2, 1)),
        ((1, 4), (1, 1), ()),
        ((0, 4), (0,), (1,)),
        ((3, 0), (3,), ()),
    ],
    ids=str,
)
def test_batches_broadcast_as_in_matmul(input, a, b, dtype, launches):
    inputs = [t.sparse(*x, dtype=dtype) for x in ((*input, 24), (*a, 2, 3), (*b, 16, 8))]

    def ours(x, *factors):
        return ops.kron_linear(x, factors)

    want = with_gradients(partial(exactly, by_its_weight), inputs, t.sparse)
    assert_equal(with_gradients(ours, inputs, t.sparse), want)
    for which in range(3):
        leaves = [x.detach().requires_grad_(i == which) for i, x in enumerate(inputs)]
        torch.manual_seed(1)
        ours(*leaves).backward(t.sparse(*want[0].shape, dtype=dtype))
        assert_equal(leaves[which].grad, want[1 + which])
    _C.set_hook(None)
    on_the_cpu = with_gradients(
        ours, [x.cpu() for x in inputs], lambda *x, **y: t.sparse(*x, **y).cpu()
    )
    assert_equal([x.to(t.DEVICE) for x in on_the_cpu], list(want))


@each("low", [t.f16, t.bf16])
@each("factors", [[(4, 4), (8, 16)], [(2, 3), (3, 2), (5, 4)]], ids=str)
def test_fp32_factors_and_bias_with_a_16_bit_input(factors, low, must_launch):
    addend, x, *factors = operands([5], factors, low)

    def ours(x, bias, *factors):
        return ops.kron_linear(x, factors, bias)

    def theirs(x, bias, *factors):
        return exactly(by_its_weight, x, *(each.to(low) for each in factors)) + bias.to(low)

    for dtypes in itertools.product((low, t.f32), repeat=2):
        inputs = [
            x,
            addend[0].to(dtypes[0]),
            factors[0].float(),
            *(f.to(dtypes[1]) for f in factors[1:]),
        ]
        got, want = (with_gradients(f, inputs, t.sparse) for f in (ours, theirs))
        assert [each.dtype for each in got] == [low, *(each.dtype for each in inputs)]
        assert_equal(got, want)
