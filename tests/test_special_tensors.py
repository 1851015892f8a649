"""Arguments that are no ordinary tensors: None, zeros with no storage, and jagged batches."""

from functools import partial

import pytest
import torch

import gems
from gems._calls import OPERATORS
from support import tensors as t
from support.compare import assert_close, assert_equal, with_gradients
from support.operators import EXAMPLES, OURS, THEIRS, differentiable, each_op, inputs, leaves

each = pytest.mark.parametrize


@each("name", [name for name in gems.__all__ if name in OPERATORS])
@each("make", [inputs, leaves])
def test_none_is_not_a_tensor(name, make):
    op, call = OPERATORS[name].op.default, EXAMPLES[name]
    arguments = call.arrange(*make(name))
    kinds = [str(x.type) for x in op._schema.arguments]
    for i in (i for i in range(len(arguments)) if kinds[i] == "Tensor"):
        with pytest.raises(RuntimeError, match=f"gems::{name}: expected a tensor, got None"):
            getattr(gems, name)(*arguments[:i], None, *arguments[i + 1 :])


@each_op
def test_a_gradient_with_no_storage(name, must_launch):
    """sgn's backward pass sends one."""
    arguments = leaves(name)
    wanted = [x for x in arguments if x.requires_grad]
    gradients = torch.autograd.grad(OURS[name](*arguments).sgn().sum(), wanted)
    assert_equal([x + 0 for x in gradients], [torch.zeros_like(x) for x in wanted])


@each_op
def test_an_operand_with_no_storage(name):
    arguments = inputs(name)
    for i in differentiable(name):
        own, before, after = arguments[i], arguments[:i], arguments[i + 1 :]
        zeros = torch._efficientzerotensor(own.shape, dtype=own.dtype, device=own.device)
        want = THEIRS[name](*before, torch.zeros_like(own), *after)
        assert_close(OURS[name](*before, zeros, *after) + 0, want)


OFFSETS = torch.tensor([0, 2, 9, 9, 12], device=t.DEVICE)


def jagged(rows):
    return torch.nested.nested_tensor_from_jagged(rows, OFFSETS)


def by_rows(bmm, rows, matrices):
    result = bmm(jagged(rows), matrices)
    assert result.offsets() is OFFSETS
    return result.values()


def by_columns(bmm, rows, matrices):
    return bmm(matrices.mT, jagged(rows).transpose(1, 2)).transpose(1, 2).values()


def by_terms(bmm, rows, others):
    return bmm(jagged(rows).transpose(1, 2), jagged(others))


def by_terms_with_a_longest(bmm, rows, others):
    others = torch.nested.nested_tensor_from_jagged(others, OFFSETS, max_seqlen=7)
    return bmm(jagged(rows).transpose(1, 2), others)


def each_rows(rows, matrices):
    return torch.cat([x @ y for x, y in zip(rows.tensor_split([2, 9, 9]), matrices, strict=True)])


def each_terms(*operands):
    pairs = zip(*(x.tensor_split([2, 9, 9]) for x in operands), strict=True)
    return torch.stack([x.T @ y for x, y in pairs])


@each(
    "ours, theirs, shape",
    [
        (by_rows, each_rows, (4, 6, 5)),
        (by_columns, each_rows, (4, 6, 5)),
        (by_terms, each_terms, (12, 5)),
        (by_terms_with_a_longest, each_terms, (12, 5)),
    ],
)
def test_jagged_bmm(ours, theirs, shape, must_launch):
    tensors = [t.normal(*each, dtype=t.f64).requires_grad_() for each in [(12, 6), shape]]
    want = with_gradients(theirs, tensors)
    assert_close(with_gradients(partial(ours, gems.bmm), tensors), want)
    with torch.inference_mode():
        assert_close(ours(gems.bmm, *(x.clone() for x in tensors)), want[0])


def test_jagged_bmm_compiles(fresh_compiler):
    compiled = torch.compile(gems.bmm, backend="aot_eager", fullgraph=True)
    tensors = [t.normal(*shape).requires_grad_() for shape in [(12, 6), (4, 6, 5)]]
    want = with_gradients(each_rows, tensors)
    assert_close(with_gradients(partial(by_rows, compiled), tensors), want)


def test_jagged_batches_that_do_not_agree():
    rows = jagged(t.normal(12, 6))
    for others in (t.normal(4, 7, 5), t.normal(6, 5), rows):
        with pytest.raises(NotImplementedError, match="gems::bmm: expected two 3-D batches"):
            gems.bmm(rows, others)


@each("shape", [(12, 15), (15,)])
def test_a_sum_with_jagged_tokens(shape, must_launch):
    def ours(addend, rows, *factors):
        own = jagged(addend) if addend.dim() > 1 else addend
        return gems.addkron_linear(own, jagged(rows), factors, alpha=2).values()

    def theirs(addend, rows, *factors):
        return addend + 2 * rows @ torch.kron(*factors).T

    shapes = [shape, (12, 24), (3, 4), (5, 6)]
    tensors = _, rows, *factors = [t.normal(*x, dtype=t.f64).requires_grad_() for x in shapes]
    assert_close(with_gradients(ours, tensors), with_gradients(theirs, tensors))
    with pytest.raises(RuntimeError, match="gems::addkron_linear: beside jagged tokens"):
        gems.addkron_linear(theirs(*tensors), jagged(rows), factors)
