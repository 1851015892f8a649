import pytest
import torch

from support import tensors as t
from support.compare import assert_equal, assert_exact, assert_slices, with_gradients
from support.contract import ProductContract, each
from support.tensors import f16, f32, i8, i32, u8

outer = torch.ops.gems.outer


class TestOuter(ProductContract):
    name = "outer"
    small = ((13,), (19,))
    odd = ((37,), (131,))
    aligned = ((64,), (256,))
    large = ((2048,), (2048,))
    long_sums = ((3,), (4099,))

    @each("dtype", [f32, f16])
    @each(
        "sizes",
        [
            (1, 1),
            (1, 70),
            (1, 1031),
            (1031, 1),
            (1031, 28),
            (1031, 63),
            pytest.param((521, 1187), marks=pytest.mark.gpu),
            pytest.param((8_400_017, 2), marks=pytest.mark.gpu),
            pytest.param((2, 8_400_017), marks=pytest.mark.gpu),
        ],
    )
    def test_sizes(self, sizes, dtype):
        shapes = [(size,) for size in sizes]
        self.check_values(self.inputs(shapes, dtype))
        if dtype == f32:
            self.check_gradients(self.inputs(shapes, make=t.whole), t.whole, check=assert_equal)

    def test_operands_are_cast_first(self):
        assert outer(t.full(200, 3, dtype=u8), t.full(-100, 2, dtype=i8)).unique() == -20_000
        assert outer(t.full(2049, 3, dtype=i32), t.full(3, 2, dtype=f16)).unique() == 6144

    def test_the_backward_reads_the_gradient_once(self, launches):
        with_gradients(outer, self.inputs(self.aligned))
        assert [x for x in launches.kernels[1:] if x != "reduce_partials_pair"] == ["kron_backward"]

    @pytest.mark.big
    def test_more_than_2_to_the_31_elements(self):
        a, b = self.inputs(((65_537,), (40_009,)), f16)
        assert_slices(outer(a, b), lambda rows: torch.outer(a[rows], b), assert_exact)


@each("sizes", [(0, 5), (5, 0), (0, 0)])
@each("dtype", [f32, f16])
def test_empty(sizes, dtype):
    inputs = [t.normal(size, dtype=dtype) for size in sizes]
    assert_equal(with_gradients(outer, inputs), with_gradients(torch.outer, inputs))


@each("shapes", [((), (3,)), ((3,), ()), ((3, 1), (3,)), ((3,), (1, 3))])
def test_only_vectors(shapes):
    out = t.junk(3, 3)
    with pytest.raises(RuntimeError, match=r"gems::outer: expected two vectors, got shapes \("):
        outer(*(t.normal(*shape) for shape in shapes), out=out)
    assert out.shape == (3, 3) and out.isnan().all()
