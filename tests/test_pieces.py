"""A Kronecker product that spans more than 2^30 elements is cut into several launches.

Rows far apart give that span with few elements. Each operator's own file has the dense cases.
"""

import pytest
import torch

from gems import _C
from gems._calls import MOST_SPLITS
from support import ON_GPU
from support import tensors as t
from support.compare import assert_equal, exactly, references
from support.placings import unbacked

pytestmark = pytest.mark.spacious
ops, each = torch.ops.gems, pytest.mark.parametrize

SHAPES = [
    ((9, 8), (5, 48)),  # ranges of a, the last one shorter
    ((1, 8), (21, 48)),  # ranges of b
    ((2, 3), (11, 5)),  # a step of a is too long as well
    ((7, 2, 3), (3, 2, 16)),
    ((40, 9), (2, 2)),  # the lanes run along a
    ((5,), ()),
]
BATCHES = [((7, 3, 4), (7, 6, 16)), ((2, 3, 4), (2, 7, 16)), ((7, 3, 4), (6, 16))]


def gradients_of(function, inputs, grad):
    leaves = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*leaves), leaves, grad)


def spread(x, dim=0):
    """A copy whose slices along `dim` lie over nearly 2^32 elements."""
    moved = x.movedim(dim, 0).contiguous()
    pitch = 2**32 // len(moved) // 16 * 16
    memory = x.new_empty(2**32) if ON_GPU else unbacked(2**32, x.dtype)
    return memory.as_strided(moved.shape, (pitch, *moved.stride()[1:])).copy_(moved).movedim(0, dim)


@pytest.fixture
def in_pieces(launches):
    """Makes a call, which must take several launches."""

    def call(function, *arguments, **out):
        launches.clear()
        result = function(*arguments, **out)
        assert sum(kernel != "reduce_partials_pair" for kernel in launches.kernels) > 1
        return result

    return call


@each("dim", [0, -1])
@each("shapes", SHAPES[:-1], ids=str)
def test_products(shapes, dim, in_pieces):
    a, b = (t.whole(*shape, dtype=t.f16) for shape in shapes)
    want = torch.kron(a, b)
    assert_equal(in_pieces(ops.kron, a, b, out=spread(t.junk(*want.shape, dtype=t.f16), dim)), want)


@each("shapes", BATCHES, ids=str)
def test_batches_of_products(shapes, in_pieces):
    a, b = (t.whole(*shape, dtype=t.f16) for shape in shapes)
    want = references.bkron(a, b)
    assert_equal(in_pieces(ops.bkron, a, b, out=spread(t.junk(*want.shape, dtype=t.f16))), want)


@each("shapes", SHAPES[:3], ids=str)
def test_sums(shapes, in_pieces):
    a, b = (t.whole(*shape, dtype=t.f16) for shape in shapes)
    addend = t.whole(*torch.kron(a, b).shape, dtype=t.f16)
    want = references.addkron(addend, a, b)
    assert_equal(in_pieces(ops.addkron, addend, a, b, out=spread(addend * torch.nan)), want)
    assert_equal(in_pieces(ops.addkron_, spread(addend), a, b), want)


@each("programs_per_sm", [0, MOST_SPLITS])
@each("dim", [0, -1])
@each("shapes", SHAPES, ids=str)
def test_gradients(shapes, dim, programs_per_sm, in_pieces):
    a, b = (t.whole(*shape, dtype=t.f16) for shape in shapes)
    grad = t.whole(*torch.kron(a, b).shape, dtype=t.f16)
    want = exactly(lambda grad, *x: gradients_of(torch.kron, x, grad), grad, a, b)
    far = spread(grad, dim)
    _C.force("", programs_per_sm)
    assert_equal(in_pieces(ops._kron_backward, far, a, b, a.shape, b.shape), want)
    assert_equal(in_pieces(ops._kron_backward, far, None, b, a.shape, b.shape)[0], want[0])
    assert_equal(in_pieces(ops._kron_backward, far, a, None, a.shape, b.shape)[1], want[1])


@each("shapes", BATCHES[:2], ids=str)
def test_gradients_of_batches(shapes, in_pieces):
    inputs = [t.whole(*shape, dtype=t.f16) for shape in shapes]
    grad = t.whole(*references.bkron(*inputs).shape, dtype=t.f16)
    want = exactly(lambda grad, *x: gradients_of(references.bkron, x, grad), grad, *inputs)
    leaves = [x.requires_grad_() for x in inputs]
    assert_equal(in_pieces(torch.autograd.grad, ops.bkron(*leaves), leaves, spread(grad)), want)
