import itertools
import random

import pytest
import torch

from support import DEVICE, ON_GPU
from support import tensors as t
from support.compare import (
    assert_close,
    assert_equal,
    assert_exact,
    assert_slices,
    references,
    with_gradients,
)
from support.contract import ProductContract, each
from support.tensors import f16, f32, i8

kron = torch.ops.gems.kron
RANKS = [(), (3,), (2, 3), (3, 1, 2), (2, 3, 2, 2), (2, 1, 3, 2, 2), (2, 2, 1, 2, 3, 2)]
EMPTY = [((0, 4), (2, 3)), ((4, 0), (2, 3)), ((2, 3), (0,)), ((), (3, 0, 2)), ((0,), (0,))]


class TestKron(ProductContract):
    name = "kron"
    small = ((3, 5), (4, 3))
    odd = ((5, 7), (3, 11))
    aligned = ((2, 4, 2, 4), (2, 2, 4, 16))
    large = ((64, 64), (32, 32))
    long_sums = ((2, 2), (61, 67))

    @each("a", RANKS)
    def test_ranks_0_to_6(self, a):
        for b, dtype in itertools.product(RANKS, (f32, f16)):
            self.check_values(self.inputs((a, b), dtype))

    @each("shapes", list(zip(RANKS, RANKS[::-1], strict=True)))
    def test_gradients_of_ranks_0_to_6(self, shapes):
        self.check_gradients(self.inputs(shapes))

    def test_more_dimensions_than_the_kernels_take(self):
        self.check_gradients(
            self.inputs(((2,) * 7, (2,) * 7), make=t.whole), t.whole, check=assert_equal
        )

    @each("dtype", [f32, f16])
    @each(
        "shapes",
        [
            ((1, 1), (1, 1)),
            ((1, 67), (61, 1)),
            ((131, 3), (1, 1)),
            ((37, 41), (13, 17)),
            ((2, 3), (257, 131)),
            ((67, 64), (2, 2)),
            ((4, 4, 1, 1), (5, 8, 3, 3)),
            pytest.param(((70_001, 1), (2, 3)), marks=pytest.mark.gpu),
            pytest.param(((3,), (3_000_017,)), marks=pytest.mark.gpu),
            pytest.param(((3_000_017,), (3,)), marks=pytest.mark.gpu),
        ],
    )
    def test_sizes(self, shapes, dtype):
        self.check_values(self.inputs(shapes, dtype))
        if dtype == f32:
            self.check_gradients(self.inputs(shapes, make=t.whole), t.whole, check=assert_equal)

    @each("shapes", [((), (5,)), ((2, 3), ()), ((), ())])
    def test_promotion_of_0_dim(self, shapes):
        for dtypes in itertools.product(t.DTYPES, t.DTYPES):
            self.check_values(self.pair(dtypes, shapes))

    @each("seed", range(400 if ON_GPU else 40))
    def test_random_shapes_and_layouts(self, seed):
        draw = random.Random(seed)
        limit = 3_000_000 if ON_GPU else 20_000

        def shape():
            sizes = [1, 2, 3, 4, 5, 8, 16, 24, 31, 64, 129, 256]
            return tuple(draw.choices(sizes, k=draw.randint(1, 4)))

        def relaid(x):
            order = draw.sample(range(x.dim()), x.dim())
            return draw.choice([x, x, t.embedded(x, order), draw.choice(t.WRITABLE)(x)])

        shapes = (shape(), shape())
        while torch.Size(shapes[0] + shapes[1]).numel() > limit:
            shapes = (shape(), shape())
        dtype = draw.choice(t.INEXACT)
        inputs = [relaid(x) for x in self.inputs(shapes, dtype, t.whole)]
        out = relaid(self.out(shapes, dtype))
        assert_equal(kron(*inputs, out=out), references.kron(*inputs))
        self.check_gradients(inputs, t.whole, relaid)

    @pytest.mark.big
    def test_more_than_2_to_the_31_elements(self):
        a, b = self.inputs(((263, 131), (257, 251)), f16)
        result = kron(a, b).unflatten(0, (263, 257))
        assert_slices(result, lambda rows: torch.kron(a[rows], b)[None], assert_exact, width=1)

    @pytest.mark.big
    @each("shapes", [((264, 256), (256, 256)), ((267, 255), (255, 255))])
    def test_more_than_2_to_the_32_elements_with_gradients(self, shapes):
        a, b = (x.requires_grad_() for x in self.inputs(shapes, f16, t.whole))
        result = kron(a, b)
        blocks = result.unflatten(0, (len(a), len(b)))
        assert_slices(blocks, lambda rows: torch.kron(a[rows], b)[None], assert_exact, width=1)
        # With kron(u, v) as the gradient, a's is u <v, b> and b's is v <u, a>.
        u, v = self.inputs(shapes, f16, t.whole)
        got = torch.autograd.grad(result, (a, b), kron(u, v))
        want = [x * (y.float() * z.float()).sum() for x, y, z in ((u, v, b), (v, u, a))]
        assert_close(got, want)

    @pytest.mark.big
    def test_a_factor_of_more_than_2_to_the_32_elements(self):
        a, b = t.whole(65_539, 65_537, dtype=i8), t.whole(2, 1, dtype=i8)
        result = kron(a, b).unflatten(0, (-1, 2))
        assert_slices(result, lambda rows: a[rows, None] * b, assert_exact)


@each("shapes", EMPTY)
@each("dtype", [f32, f16])
def test_empty(shapes, dtype, launches):
    inputs = [t.normal(*shape, dtype=dtype) for shape in shapes]
    assert_equal(with_gradients(kron, inputs), with_gradients(torch.kron, inputs))
    assert not launches


def test_the_backward_reads_the_gradient_once(launches):
    with_gradients(kron, [t.normal(8, 8), t.normal(32, 32)])
    assert launches.kernels.count("kron_backward") == 1


@each("dtype", [torch.uint16, torch.float8_e4m3fn])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(NotImplementedError, match=r"gems::kron: not implemented for dtype \w+"):
        kron(torch.empty(2, dtype=dtype, device=DEVICE), t.normal(2))


@each("shapes", [((2**32,), (2**32,)), ((2**32, 1), (1, 2**32)), ((0, 2**32), (1, 2**32))])
def test_a_result_too_large_for_int64_is_refused(shapes):
    with pytest.raises(RuntimeError, match=r"gems::kron: .* too large for int64"):
        kron(*(t.normal().expand(shape) for shape in shapes))


def test_the_backward_checks_its_arguments():
    backward, a, b = torch.ops.gems._kron_backward, t.normal(2, 3), t.normal(4)
    with pytest.raises(RuntimeError, match=r"shape \(2, 13\) does not suit .* \(2, 3\) and \(4\)"):
        backward(t.normal(2, 13), a, b, a.shape, b.shape)
    with pytest.raises(RuntimeError, match=r"expected a factor of shape \(2, 3\), got \(3, 2\)"):
        backward(t.normal(2, 12), a.T, b, a.shape, b.shape)
    with pytest.raises(NotImplementedError, match="Char"):
        backward(t.normal(2, 12, dtype=i8), a, b, a.shape, b.shape)


@each("dtype", [f16, t.bf16])
def test_16_bit_gradients_are_summed_in_fp32(dtype):
    """1 + 64 + ... + 64 - 64 - ... - 64: a 16-bit sum loses the 1."""
    a, b = t.full(1.0, dtype=dtype).requires_grad_(), t.full(64.0, 4097, dtype=dtype)
    b[0], b[2049:] = 1, -64
    kron(a, b).backward(torch.ones_like(b))
    assert a.grad.item() == 1
