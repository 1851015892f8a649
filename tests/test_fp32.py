"""fp32 products run on 16-bit tensor cores, yet are as exact as fused multiply-adds."""

import itertools
import math
from functools import partial

import pytest
import torch

import gems
from gems import _C
from support import ARCH, DEVICE, ON_GPU
from support import tensors as t
from support.candidates import altered_profile, by_kind, candidates, taking
from support.compare import assert_equal, exactly
from support.launches import on_a_whole_gpu

each = pytest.mark.parametrize
on_hopper = pytest.mark.skipif(ARCH != 90, reason="only Hopper has planes")
EPS = torch.finfo().eps
SPLITTING = "gems_matmul_f32_nn_32x32x32_sss"  # splits its operands in its loop
THREE_PLANES, TWO_PLANES = "gems_matmul_planes_bf16x3", "gems_matmul_planes_f16x2"
EXACT_WAYS = [SPLITTING, pytest.param(THREE_PLANES, marks=on_hopper)]
SIDE, DEPTH = (150, 200) if ON_GPU else (24, 64)


def run_by(way, call):
    """By the cheapest candidate that has such a variant."""
    with gems.set_fp32_precision("fast" if way == TWO_PLANES else "exact"):
        label = next(x.label for x in candidates(call) if way in x.label)
        with taking(label):
            return call()


def product_by(way, a, b):
    return run_by(way, partial(gems.bmm, a, b))


def operands(make=t.normal, side=SIDE, depth=DEPTH):
    return make(1, side, depth), make(1, depth, side)


def error(product, a, b):
    """The largest, in units of what one term of the sum is worth."""
    a64, b64 = a.double(), b.double()
    return ((product(a, b).double() - a64 @ b64).abs() / (a64.abs() @ b64.abs())).max().item()


def norm_of_error(got, a, b):
    want = a.double() @ b.double()
    return ((got - want).norm() / want.norm()).item()


@each("way", EXACT_WAYS)
class TestExact:
    @each("positive", [False, True])
    @each("size_k", [64, 16_384 if ON_GPU else 1024])
    def test_as_exact_as_pytorch(self, way, size_k, positive):
        """With terms of one sign, truncation in the tensor cores would add up."""
        a, b = (x.abs() if positive else x for x in operands(depth=size_k))
        assert error(partial(product_by, way), a, b) <= max(error(torch.bmm, a, b), 4 * EPS)

    @each(
        "scales",
        [(1e37, 1e-3), (1e-3, 1e37), (1e-36, 1e30), (1e30, 1e-40), (1e15, 1e15), (1e-15, 1e-15)],
        ids=str,
    )
    def test_at_the_ends_of_the_range(self, way, scales):
        a, b = ((x.double() * scale).float() for x, scale in zip(operands(), scales, strict=True))
        assert error(partial(product_by, way), a, b) < 4 * EPS

    @each("bits", [20, 60, 120])
    def test_terms_of_one_size_from_values_far_apart(self, way, bits):
        scales = 2 ** torch.linspace(-bits, bits, DEPTH, device=DEVICE).round()
        a, b = operands()
        assert error(partial(product_by, way), a * scales, b / scales[:, None]) < 4 * EPS

    @each("spread", [0, 30, 150])
    def test_a_permutation_moves_every_bit(self, way, spread):
        exponents = spread * (2 * torch.rand(1, SIDE, DEPTH, device=DEVICE) - 1)
        a = (operands()[0].double() * 2 ** exponents.clamp(max=124)).float()
        order = torch.randperm(DEPTH, device=DEVICE)
        permutation = torch.eye(DEPTH, device=DEVICE)[None, :, order]
        assert_equal(product_by(way, a, permutation), a[..., order])
        swapped = (x.mT.contiguous() for x in (permutation, a))
        assert_equal(product_by(way, *swapped), a[..., order].mT)

    @each("exponent, most", [(-149, EPS), (-145, 0), (-130, 0)])
    def test_a_denormal_keeps_the_bits_of_a_large_partner(self, way, exponent, most):
        """The least of them may cost it the last one."""
        a = torch.eye(DEPTH, device=DEVICE)[None] * 2.0**exponent
        b = operands()[1] * 2.0**100
        assert error(partial(product_by, way), a, b) <= most

    def test_the_largest_value_stays_finite(self, way):
        a, b = t.full(torch.finfo().max, 1, 64, 64).tril_().triu_(), t.full(1e-3, 1, 64, 64)
        assert_equal(product_by(way, a, b), exactly(torch.bmm, a, b))


@each("way", [*EXACT_WAYS, pytest.param(TWO_PLANES, marks=on_hopper)])
class TestEveryWay:
    @each("scale", [2.0**-72, 1, 2.0**50])
    def test_whole_numbers_at_any_scale(self, way, scale):
        """At the least, the results are denormal."""
        a, b = (x * scale for x in operands(t.whole))
        assert_equal(product_by(way, a, b), exactly(torch.bmm, a, b))

    @each("partner", [0, 1e-30, -2, math.inf])
    def test_what_is_not_finite_gets_ieees_answer(self, way, partner):
        for value, swap in itertools.product((math.nan, math.inf, -math.inf), (False, True)):
            a, b = operands(t.whole)
            a[0, :, 5], a[0, 3, 5], b[0, 5, 7] = 0, value, partner
            a, b = (x.mT.contiguous() for x in (b, a)) if swap else (a, b)
            assert_equal(product_by(way, a, b), exactly(torch.bmm, a, b))

    @each("partner", [2.0**-149, 1, 2.0**60])
    def test_an_infinity_leaves_the_tiles_other_sums_exact(self, way, partner):
        """Beside it are sums that are denormal, ordinary, or too large for the scaled pieces."""
        a, b = operands(t.whole)
        a, b = a * max(partner / 1024, 1), b * partner
        a[0, 3, 5] = -math.inf
        assert_equal(product_by(way, a, b), exactly(torch.bmm, a, b))

    def test_a_nan_with_only_low_bits_set(self, way):
        a, b = operands(t.whole)
        a.view(t.i32)[0, 2, 3], b.view(t.i32)[0, 4, 5] = 0x7F800001, 0x7FFFFFFF
        assert_equal(product_by(way, a, b), exactly(torch.bmm, a, b))

    def test_a_sum_past_the_range_is_infinite(self, way):
        a, b = (x.abs() * 1e25 + 1e20 for x in operands())
        assert_equal(product_by(way, a, -b), t.full(-math.inf, 1, SIDE, SIDE))


@on_hopper
class TestFast:
    @each("size_k", [256, 4096 if ON_GPU else 1024])
    @each("kind", [torch.positive, torch.abs, torch.exp])
    def test_on_ordinary_data_it_is_as_exact_as_pytorch(self, size_k, kind):
        a, b = map(kind, operands(side=1536 if ON_GPU else 32, depth=size_k))
        ours, theirs = (norm_of_error(x, a, b) for x in (product_by(TWO_PLANES, a, b), a @ b))
        assert ours <= max(theirs, 4 * EPS)

    @each("bits", [0, 12, 24, 50])
    def test_its_stated_bound(self, bits):
        """That of docs/operators.md."""
        a, b = (x * 2 ** (bits * (2 * torch.rand_like(x) - 1)) for x in operands())
        left, right = a.double().abs(), b.double().abs()
        lost = left.amax(2, True) * right.sum(1, True) + left.sum(2, True) * right.amax(1, True)
        wrong = (product_by(TWO_PLANES, a, b) - a.double() @ b.double()).abs()
        assert (wrong <= 2**-20 * (left @ right) + 2**-46 * lost).all()


def empty(*shape):
    return torch.empty(shape, device=DEVICE)


@on_hopper
@on_a_whole_gpu
@pytest.mark.spacious
@each("sizes", [(24, 2048, 1024, 2048), (1, 1030, 50_001, 1100), (1, 20_000, 20_000, 20_000)])
def test_planes_take_256_mib_at_most(sizes):
    batches, m, k, n = sizes
    a, b, out = empty(batches, m, k), empty(batches, k, n), empty(batches, m, n)
    found = candidates(partial(gems.bmm, a, b, out=out))
    assert 0 < max(x.scratch_bytes for x in found if "planes" in x.label) <= 2**28
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        gems.bmm(a.fill_(1), b.fill_(2), out=out)
        assert torch.cuda.max_memory_allocated() - before <= 2**28 + 2**21  # and its rounding
        assert out.eq_(2 * k).all()


@on_hopper
@each("way", [THREE_PLANES, TWO_PLANES])
@each(
    "sizes",
    [(7, 40, 128, 50), (1, 530, 100, 24), (1, 24, 100, 530), (1, 70, 601, 60), (2, 140, 601, None)],
)
def test_panels_along_each_side(sizes, way, launches):
    """A small L2 lowers the bound on scratch. The last is a Gram matrix."""
    batches, m, k, n = sizes
    a = t.whole(batches, m, k)
    b = t.whole(batches, k, n) if n else a.mT
    sums = t.whole(batches, m, b.shape[2])
    want = exactly(torch.baddbmm, sums, a, b, beta=2, alpha=3)
    with altered_profile(l2_bytes=2**15):
        run_by(way, partial(gems.baddbmm_, sums, a, b, beta=2, alpha=3))
    assert launches.kernels.count("matmul_planes") > 1
    assert_equal(sums, want)


@on_hopper
@on_a_whole_gpu
def test_a_large_layer_takes_planes_under_enable():
    x, weight, bias = empty(4096, 2048), empty(4096, 2048), empty(4096)
    for precision, way in [("exact", THREE_PLANES), ("fast", TWO_PLANES)]:
        with gems.enable(), gems.set_fp32_precision(precision):
            steps = _C.rehearse(lambda: torch.nn.functional.linear(x, weight, bias))
        assert any(step.symbol.startswith(way) for step in steps)


@each("rows, columns", [(2, 2), (1, 1), (3, 7), (1, 16), (16, 16)])
def test_a_long_sum_in_a_small_result_is_exact_on_every_candidate(rows, columns):
    """PyTorch adds these up as a tree. One running sum of terms of one sign would drift."""
    batches, size_k = (600, 16_384) if ON_GPU else (2, 4096)
    a, b = (torch.rand(batches, *x, device=DEVICE) for x in [(rows, size_k), (size_k, columns)])
    for label in by_kind(candidates(partial(gems.bmm, a, b))):
        with taking(label):
            assert norm_of_error(gems.bmm(a, b), a, b) < 2 * EPS, label
