"""The operators under PyTorch's differentiation, tracing and compilation."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import gradcheck, gradgradcheck

from support import tensors as t
from support.compare import ORACLES, assert_close, with_gradients

ops = torch.ops.gems
SHAPES = {"kron": ((2, 3), (3, 2)), "outer": ((3,), (4,)), "mv": ((3, 4), (4,))}
each_op = pytest.mark.parametrize("name", SHAPES)
pytestmark = pytest.mark.usefixtures("must_launch")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def inputs(name, dtype=t.f64, grow=0):
    return [t.normal(*(n + grow for n in shape), dtype=dtype) for shape in SHAPES[name]]


def leaves(name, dtype=t.f64):
    return [x.requires_grad_() for x in inputs(name, dtype)]


@each_op
@pytest.mark.parametrize("dtype", [t.f64, t.c128])
def test_gradcheck_in_both_modes_and_orders(name, dtype):
    op = getattr(ops, name)
    assert gradcheck(op, leaves(name, dtype), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(op, leaves(name, dtype), check_fwd_over_rev=True, fast_mode=True)


@each_op
@pytest.mark.parametrize("which", [0, 1])
def test_third_order_in_one_input(name, which):
    arguments = inputs(name)
    leaf = arguments[which].requires_grad_()

    def third(function):
        value = function(*arguments)
        for _ in range(3):
            (value,) = torch.autograd.grad(value.sin().sum(), leaf, create_graph=True)
        return value

    torch.testing.assert_close(third(getattr(ops, name)), third(ORACLES[name]))


@each_op
@pytest.mark.parametrize("dtypes", [(t.f32, t.f32), (t.f32, t.f64), (t.c64, t.f32)])
def test_jvp(name, dtypes):
    dtypes = (dtypes[0], dtypes[0]) if name == "mv" else dtypes
    primals, tangents = (
        tuple(t.whole(*s, dtype=d) for s, d in zip(SHAPES[name], dtypes, strict=True)) for _ in "pt"
    )
    results = (torch.func.jvp(f, primals, tangents) for f in (getattr(ops, name), ORACLES[name]))
    assert_close(*results)


@each_op
@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.func.hessian])
def test_torch_func(name, transform):
    arguments = inputs(name)

    def apply(function):
        return transform(lambda a, b: function(a, b).sin().sum(), argnums=(0, 1))(*arguments)

    assert_close(apply(getattr(ops, name)), apply(ORACLES[name]))


@each_op
def test_opcheck(name):
    torch.library.opcheck(getattr(ops, name).default, leaves(name))


@pytest.mark.parametrize("given", [(True, True), (True, False), (False, True)])
def test_opcheck_of_the_backward(given):
    factors = [x if keep else None for x, keep in zip(leaves("kron"), given, strict=True)]
    grad = t.normal(6, 6, dtype=t.f64).requires_grad_()
    torch.library.opcheck(ops._kron_backward.default, (grad, *factors, *SHAPES["kron"]))


@each_op
def test_one_compilation_serves_every_size(name):
    op, counter = getattr(ops, name), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda a, b: op(a, b) * 2, backend=counter, fullgraph=True, dynamic=True
    )
    for grow in (0, 3, 7):
        arguments = inputs(name, grow=grow)
        want = with_gradients(lambda a, b: ORACLES[name](a, b) * 2, arguments)
        assert_close(with_gradients(compiled, arguments), want)
    assert counter.frame_count == 1


@each_op
def test_out_under_functionalization(name):
    op, arguments = getattr(ops, name), inputs(name)
    want = ORACLES[name](*arguments)

    def into_a_view(a, b, buffer):
        op(a, b, out=buffer[1])
        return buffer + 1

    compiled = torch.compile(into_a_view, backend="aot_eager", fullgraph=True)
    for function in (compiled, torch.func.functionalize(into_a_view)):
        buffer = t.full(0, 2, *want.shape, dtype=t.f64)
        result = function(*arguments, buffer)
        assert_close(buffer, torch.stack([torch.zeros_like(want), want]))
        assert_close(result, buffer + 1)
    with pytest.raises(RuntimeError, match=f"gems::{name}"):
        torch.func.functionalize(into_a_view)(*arguments, buffer.long())


@each_op
def test_compiled_autograd(name):
    for grow in (0, 1):
        arguments = [x.requires_grad_() for x in inputs(name, grow=grow)]
        want = torch.autograd.grad(ORACLES[name](*arguments).square().sum(), arguments)
        loss = getattr(ops, name)(*arguments).square().sum()
        with compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            loss.backward()
        assert_close([x.grad for x in arguments], want)


@each_op
def test_export_with_dynamic_shapes(name):
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return getattr(ops, name)(a, b)

    dynamic = [dict.fromkeys(range(len(s)), torch.export.Dim.DYNAMIC) for s in SHAPES[name]]
    program = torch.export.export(Model(), tuple(inputs(name)), dynamic_shapes=dynamic)
    arguments = inputs(name, grow=2)
    assert_close(program.module()(*arguments), ORACLES[name](*arguments))


@each_op
def test_meta_tensors(name):
    op, arguments = getattr(ops, name), inputs(name, t.c64)
    want = with_gradients(op, arguments)
    metas = [x.to("meta").requires_grad_() for x in arguments]
    result = op(*metas)
    got = result, *torch.autograd.grad(result, metas, torch.empty_like(result))
    assert [(x.shape, x.stride(), x.dtype) for x in got] == [
        (x.shape, x.stride(), x.dtype) for x in want
    ]
