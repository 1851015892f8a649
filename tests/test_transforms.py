"""The operators under PyTorch's differentiation, tracing and compilation."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend

from support import tensors as t
from support.compare import assert_close
from support.operators import (
    EXAMPLES,
    OURS,
    SHAPES,
    THEIRS,
    differentiable,
    each_op,
    each_public,
    inputs,
    leaves,
    step,
)

ops = torch.ops.gems
pytestmark = pytest.mark.usefixtures("must_launch", "fresh_compiler")


@pytest.mark.parametrize(
    "name, which", [(name, i) for name in SHAPES for i in differentiable(name)]
)
def test_third_order_in_one_input(name, which):
    arguments = inputs(name)
    leaf = arguments[which].requires_grad_()

    def third(function):
        value = function(*arguments)
        for _ in range(3):
            (value,) = torch.autograd.grad(value.sin().sum(), leaf, create_graph=True)
        return value

    torch.testing.assert_close(third(OURS[name]), third(THEIRS[name]))


@each_op
def test_jvp(name):
    arguments, count = inputs(name, t.f32), len(differentiable(name))
    primals, tangents = tuple(arguments[:count]), tuple(inputs(name, t.f32)[:count])

    def push(function):
        return torch.func.jvp(lambda *x: function(*x, *arguments[count:]), primals, tangents)

    assert_close(push(OURS[name]), push(THEIRS[name]))


@pytest.mark.parametrize("name", ["kron", "outer"])
@pytest.mark.parametrize("dtypes", [(t.f32, t.f64), (t.c64, t.f32)])
def test_jvp_of_mixed_dtypes(name, dtypes):
    primals, tangents = (
        tuple(t.whole(*s, dtype=d) for s, d in zip(SHAPES[name], dtypes, strict=True)) for _ in "pt"
    )
    assert_close(*(torch.func.jvp(f, primals, tangents) for f in (OURS[name], THEIRS[name])))


@each_op
@pytest.mark.parametrize("transform", ["grad", "jacrev", "jacfwd", "hessian"])
def test_torch_func(name, transform):
    arguments = inputs(name)

    def apply(function):
        def value(*tensors):
            result = function(*tensors).sin()
            return result.flatten()[:3] if "jac" in transform else result.sum()

        return getattr(torch.func, transform)(value, argnums=differentiable(name))(*arguments)

    assert_close(apply(OURS[name]), apply(THEIRS[name]))


@each_op
def test_opcheck(name):
    call = EXAMPLES[name]
    tensors = inputs(name) if call.operator.in_place else leaves(name)
    torch.library.opcheck(call.operator.op.default, call.arrange(*tensors), call.scalars)


def test_opcheck_of_one_factors_gradient():
    grad, x, *factors = leaves("_kron_linear_backward")
    torch.library.opcheck(ops._kron_linear_backward.default, (grad, x, factors, [2]))


@pytest.mark.parametrize("given", [(True, False), (False, True)])
def test_opcheck_of_krons_backward(given):
    factors = [x if keep else None for x, keep in zip(leaves("kron"), given, strict=True)]
    grad = t.normal(6, 6, dtype=t.f64).requires_grad_()
    torch.library.opcheck(ops._kron_backward.default, (grad, *factors, *SHAPES["kron"]))


@each_op
def test_one_compilation_serves_every_size(name):
    op, counter = OURS[name], CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *x: op(*x) * 2, backend=counter, fullgraph=True, dynamic=True)
    for grow in (0, 3, 7):
        arguments = inputs(name, grow=grow)
        want = step(lambda *x: THEIRS[name](*x) * 2, name, arguments)
        assert_close(step(compiled, name, arguments), want)
    assert counter.frame_count == 1


def all_together(functions):
    """One graph for Inductor, which takes seconds to start."""
    return lambda groups: sum(functions[name](*x).sin().sum() for name, x in groups.items())


@pytest.mark.parametrize(
    "options, growth",
    [
        ({"dynamic": True}, (5, 6)),
        pytest.param({"mode": "reduce-overhead"}, (0, 0, 0, 0), marks=pytest.mark.gpu),
    ],
    ids=["dynamic", "reduce-overhead"],
)
def test_inductor(options, growth, launches):
    compiled = torch.compile(all_together(OURS), fullgraph=True, **options)
    for turn, grow in enumerate(growth):
        groups = {name: leaves(name, grow=grow) for name in SHAPES}
        wanted = [x for group in groups.values() for x in group if x.requires_grad]
        before = len(launches)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = torch.autograd.grad(compiled(groups), wanted)
        assert_close(got, torch.autograd.grad(all_together(THEIRS)(groups), wanted))
    assert (len(launches) == before) == ("mode" in options)  # a graph's replay bypasses the hook


@each_public
def test_out_under_functionalization(name):
    op, arguments = OURS[name], inputs(name)
    want = THEIRS[name](*arguments)

    def into_a_view(buffer, *tensors):
        op(*tensors, out=buffer[1])
        return buffer + 1

    compiled = torch.compile(into_a_view, backend="aot_eager", fullgraph=True)
    for function in (compiled, torch.func.functionalize(into_a_view)):
        buffer = t.full(0, 2, *want.shape, dtype=t.f64)
        result = function(buffer, *arguments)
        assert_close(buffer, torch.stack([torch.zeros_like(want), want]))
        assert_close(result, buffer + 1)
    with pytest.raises(RuntimeError, match=f"gems::{name}"):
        torch.func.functionalize(into_a_view)(buffer.long(), *arguments)


@pytest.mark.parametrize(
    "name, sizes",
    [
        *((name, 1 + (name in ("kron", "baddbmm"))) for name in SHAPES),
        *(pytest.param(name, 3, marks=pytest.mark.thorough) for name in SHAPES),
    ],
)
def test_compiled_autograd(name, sizes):
    """From the second size on the shapes are symbolic, which takes PyTorch seconds."""
    for grow in range(sizes):
        arguments = leaves(name, grow=grow)
        wanted = [arguments[i] for i in differentiable(name)]
        want = torch.autograd.grad(THEIRS[name](*arguments).square().sum(), wanted)
        loss = OURS[name](*arguments).square().sum()
        with compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            loss.backward()
        assert_close([x.grad for x in wanted], want)


def test_compiled_autograd_tells_scalars_apart():
    for alpha in (2, 3, 1j, 2j):
        arguments = leaves("baddbmm", t.c128)
        want = torch.autograd.grad(torch.baddbmm(*arguments, alpha=alpha).real.sum(), arguments)
        loss = ops.baddbmm(*arguments, alpha=alpha).real.sum()
        with compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            loss.backward()
        assert_close([x.grad for x in arguments], want)


@each_op
def test_export_with_dynamic_shapes(name):
    class Model(torch.nn.Module):
        def forward(self, tensors):
            return OURS[name](*tensors)

    shapes = [x.shape for x in inputs(name)]
    dynamic = [dict.fromkeys(range(len(s)), torch.export.Dim.DYNAMIC) for s in shapes]
    program = torch.export.export(Model(), (inputs(name),), dynamic_shapes=[dynamic])
    arguments = inputs(name, grow=2)
    assert_close(program.module()(arguments), THEIRS[name](*arguments))


@each_op
def test_meta_tensors(name):
    op, arguments = OURS[name], inputs(name, t.c64)
    want = step(op, name, arguments)
    metas = [x.to("meta").requires_grad_(x.is_complex()) for x in arguments]
    result = op(*metas)
    got = (
        result,
        *torch.autograd.grad(
            result, [metas[i] for i in differentiable(name)], torch.empty_like(result)
        ),
    )
    assert [(x.shape, x.stride(), x.dtype) for x in got] == [
        (x.shape, x.stride(), x.dtype) for x in want
    ]
