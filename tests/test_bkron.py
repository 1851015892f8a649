import itertools
from functools import partial

import pytest
import torch

from support import tensors as t
from support.compare import (
    assert_equal,
    assert_exact,
    assert_slices,
    exactly,
    references,
    with_gradients,
)
from support.contract import ProductContract, each

bkron = torch.ops.gems.bkron
BATCHES = [(), (1,), (3,), (2, 1), (2, 3), (1, 3), (4, 1, 3)]


class TestBkron(ProductContract):
    name = "bkron"
    small = ((2, 3, 2), (2, 2, 3))
    odd = ((3, 5, 3), (3, 3, 7))
    aligned = ((3, 2, 4), (3, 4, 16))
    large = ((64, 8, 8), (64, 16, 16))
    long_sums = ((3, 2, 2), (1, 61, 67))

    @each("batch", BATCHES)
    def test_leading_dimensions_broadcast(self, batch, launches):
        for other, matrix in itertools.product(BATCHES, [(3, 2), (2, 8), (1, 1)]):
            inputs = self.inputs(((*batch, 2, 3), (*other, *matrix)), make=t.whole)
            launches.clear()
            self.check_values(inputs)
            assert len(launches) == 1
            self.check_gradients(inputs, t.whole, check=assert_equal)

    def test_the_gradients_of_large_pairs_are_one_pass(self, combinations, launches):
        pairs = [((2, 3, 8, 8),) * 2, ((3, 13, 11), (3, 3, 3)), ((2, 2, 3), (2, 35, 37))]
        layouts = [t.embedded, t.transposed, t.column_major, t.expanded_first]
        for shapes, layout, dtype in combinations(pairs, layouts, [t.bf16, t.f32, t.c64]):
            inputs = [layout(x) for x in self.inputs(shapes, dtype, t.sparse)]
            launches.clear()
            self.check_gradients(inputs, t.sparse, layout, assert_equal)
            assert sum("kron_backward" in x and "sum" not in x for x in launches) == 1
            for which in self.operands:
                leaves = t.changed(inputs, which, lambda x: x.detach().requires_grad_())
                sums = (f(*leaves).real.sum() for f in (bkron, self.oracle))
                assert_equal(*(torch.autograd.grad(x, leaves[which]) for x in sums))

    def test_each_item_is_a_kron(self):
        a, b = self.inputs()
        assert_exact(bkron(a, b), torch.stack([*map(torch.kron, a, b)]))

    def test_more_dimensions_than_the_kernels_take(self):
        shapes = ((2, 1, 2) * 3 + (2, 2), (1, 2, 2) * 3 + (2, 2))
        self.check_gradients(self.inputs(shapes, make=t.whole), t.whole, check=assert_equal)

    def test_a_broadcast_gradient_is_rounded_once(self):
        """Each item's sum is 257 or -256, of which bf16 cannot hold the first."""
        a, b = t.full(1, 1, 1, dtype=t.bf16), t.full(0, 2, 1, 2, dtype=t.bf16)
        b[0, 0, 0], b[0, 0, 1], b[1, 0, 0] = 256, 1, -256
        bkron(a.requires_grad_(), b).sum().backward()
        assert a.grad.item() == 1

    @pytest.mark.gpu
    @each("count, size, expected", [(300_000, 2, 1), (70_000, 8, 2)])
    def test_more_items_than_an_axis_of_a_grid(self, count, size, expected, launches):
        self.check_values(self.inputs([(count, size, size)] * 2, t.bf16, t.whole))
        assert len(launches) == expected

    @pytest.mark.big
    @each("shapes", [((70, 64, 64), (70, 128, 128)), ((2, 3, 190, 190), (3, 181, 181))])
    def test_more_than_2_to_the_32_elements(self, shapes):
        a, b = self.inputs(shapes, t.i8, t.whole)
        result = bkron(a, b).flatten(0, -3)
        a, b = (x.expand(*a.shape[:-2], -1, -1).flatten(0, -3) for x in (a, b))
        assert_slices(result, lambda i: references.bkron(a[i], b[i]), assert_exact, width=1)


def test_the_one_pass_gradient_is_an_operator(launches):
    inputs = [t.whole(3, 4, 8), t.whole(3, 8, 8)]
    with torch.profiler.profile() as profile:
        got = with_gradients(bkron, inputs, t.whole)
    assert "gems::_bkron_backward" in {event.name for event in profile.events()}
    assert launches.kernels.count("kron_backward") == 1
    assert_equal(got, with_gradients(references.bkron, inputs, t.whole))


def test_the_one_pass_gradient_can_be_differentiated():
    shapes = (2, 6, 4), (2, 2, 2), (2, 3, 2)
    grad, a, b = (t.normal(*shape, dtype=t.c128).requires_grad_() for shape in shapes)
    gradients = partial(torch.ops.gems._bkron_backward, a_sizes=a.shape, b_sizes=b.shape)
    assert torch.autograd.gradcheck(gradients, (grad, a, b), check_forward_ad=True, fast_mode=True)


@each("a, b", [((2,), (2, 2)), ((3, 2, 2), (2, 2)), ((2, 2), (2, 3))])
def test_the_one_pass_gradient_checks_its_shapes(a, b):
    with pytest.raises(RuntimeError, match=r"gems::_bkron_backward: .* shapes"):
        torch.ops.gems._bkron_backward(t.normal(4, 4), t.normal(*a), t.normal(*b), a, b)


@each("shapes", [((0, 2, 3), (2, 2)), ((0, 2, 3), (1, 2, 2)), ((2, 0, 3), (2, 2, 2))])
def test_empty(shapes):
    inputs = [t.normal(*shape) for shape in shapes]
    want = with_gradients(lambda *x: exactly(references.bkron, *x), inputs)
    assert_equal(with_gradients(bkron, inputs), want)


@each(
    "shapes, message",
    [
        (((3,), (2, 2)), r"expected matrices .* \(3\) and \(2, 2\)"),
        (((2, 2), ()), r"expected matrices .* \(2, 2\) and \(\)"),
        (((2, 4, 4), (3, 5, 5)), r"\(2, 4, 4\) and \(3, 5, 5\) do not broadcast"),
        (((2**32, 1), (2**32, 1)), "too large for int64"),
        (((2**32, 1, 1, 1), (2**32, 1, 1)), "too large for int64"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(RuntimeError, match=f"gems::bkron: .*{message}"):
        bkron(*(t.normal().expand(shape) for shape in shapes))
