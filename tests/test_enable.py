"""gems.enable(): what it routes, and what it leaves alone."""

from functools import partial

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import gems
from gems import _C
from gems._calls import OPERATORS
from support import DEVICE, ON_GPU, torchscript
from support import tensors as t
from support.compare import assert_close, assert_equal
from support.operators import (
    ROUTED,
    SHAPES,
    THEIRS,
    differentiable,
    each_routed,
    inputs,
    routed,
    step,
)

each = pytest.mark.parametrize


@each_routed
def test_every_form_is_routed(name, launches):
    arguments = inputs(name, t.f32)
    want, out = THEIRS[name](*arguments), t.junk(0)
    forms = [
        THEIRS[name],
        routed(torch.Tensor)[name],
        lambda *x: THEIRS[name](*x, out=out),
        torch.inference_mode()(lambda *x: THEIRS[name](*(y.clone() for y in x))),
    ]
    gems.enable()
    for form in forms:
        assert_close(form(*arguments), want)
        assert launches and {*launches.kernels} <= {*OPERATORS[name].kernels}
        launches.clear()
    assert_close(out, want)
    assert out._version > 0
    gems.disable()
    for form in forms:
        assert_close(form(*arguments), want)
    assert not launches


def test_in_place_is_routed(launches):
    arguments = inputs("baddbmm_", t.f32)
    want = step(THEIRS["baddbmm_"], "baddbmm_", arguments)
    with gems.enable():
        assert_close(step(THEIRS["baddbmm_"], "baddbmm_", arguments), want)
        assert len(launches) == 3
        assert arguments[0].baddbmm_(*arguments[1:]) is arguments[0]
    assert arguments[0].baddbmm_(*arguments[1:]) is arguments[0]
    assert (len(launches), arguments[0]._version) == (4, 2)


@each(
    "name, expected",
    [
        ("kron", ["_kron_backward"]),
        ("outer", ["_kron_backward"]),
        ("mv", ["kron", "mv"]),
        ("bmm", ["bmm", "bmm"]),
        ("baddbmm", ["bmm", "bmm"]),
        ("gather", ["gather_backward"]),
    ],
)
def test_the_backward_pass_is_routed(name, expected, launches):
    arguments = inputs(name, t.f32)
    want = step(THEIRS[name], name, arguments)
    with gems.enable():
        assert_close(step(THEIRS[name], name, arguments), want)
    backward = sorted(kernel for kernel in launches.kernels[1:] if kernel != "scatter_fill")
    for kernel, operator in zip(backward, expected, strict=True):
        assert kernel in OPERATORS[operator].kernels


def test_what_is_built_on_them_is_routed(launches):
    a, b = inputs("bmm", t.f32)
    index = t.indices(4, 2, 3, 1)
    calls = [
        lambda: a @ b,
        lambda: torch.einsum("bik,bkj", a[:1], b[:1]),
        lambda: a[0] @ b[0, :, 0],
    ]
    for call in (*calls, lambda: a.take_along_dim(index, 2), lambda: a[0, 0].ger(b[0, 0])):
        want = call()
        with gems.enable():
            assert_close(call(), want)
        assert launches
        launches.clear()


@pytest.mark.gpu
def test_an_embedding_lookup_is_routed():
    """On CUDA, PyTorch makes a gather of it."""
    lookup = partial(torch.nn.functional.embedding, t.indices(500, 4, 256), t.normal(500, 64))
    want = lookup()
    with gems.enable():
        assert _C.rehearse(lookup) and torch.equal(lookup(), want)


@pytest.mark.gpu
def test_a_compiled_graphs_matrix_products_are_routed(launches, fresh_compiler):
    compiled = torch.compile(lambda x, w: (x @ w).relu())
    operands = t.normal(2048, 2048), t.normal(2048, 2048)
    want = compiled(*operands)
    with gems.enable(), torch.compiler.set_stance("fail_on_recompile"):
        assert not launches
        torch.testing.assert_close(compiled(*operands), want, rtol=1e-4, atol=1e-3)
    assert launches


@each_routed
@each("view", [t.conj, t.neg, t.expanded_first, t.sliced])
def test_views(name, view, must_launch):
    arguments = [view(x) if x.is_complex() else x for x in inputs(name, t.c64)]
    want = step(THEIRS[name], name, arguments)
    with gems.enable():
        assert_close(step(THEIRS[name], name, arguments), want)


@each_routed
def test_derivatives_of_every_kind(name, must_launch):
    arguments, which = inputs(name), differentiable(name)

    def loss(*tensors):
        return THEIRS[name](*tensors).sin().sum()

    transforms = (torch.func.grad, torch.func.jacfwd, torch.func.hessian)
    want = [transform(loss, which)(*arguments) for transform in transforms]
    with gems.enable():
        assert_close([transform(loss, which)(*arguments) for transform in transforms], want)
        leaves = [x.requires_grad_(i in which) for i, x in enumerate(arguments)]
        assert torch.autograd.gradcheck(loss, leaves, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(loss, leaves, fast_mode=True)


@each_routed
def test_autocast(name, must_launch):
    arguments = [x.mul(2).round() if x.is_floating_point() else x for x in inputs(name, t.f32)]
    with torch.autocast(DEVICE, t.bf16):
        want = step(THEIRS[name], name, arguments)
        with gems.enable():
            assert_close(step(THEIRS[name], name, arguments), want, t.bf16)


@each(
    "name, shapes",
    [*((name, SHAPES[name]) for name in ROUTED), ("kron", ((), ())), ("kron", ((2,), (3, 2)))],
)
@each("first, second", [(gems.enable, gems.disable), (gems.disable, gems.enable)])
def test_a_checkpoint_may_be_recomputed_on_the_other_route(
    name, shapes, first, second, must_launch
):
    arguments = [t.normal(*shape) for shape in shapes] if name == "kron" else inputs(name, t.f32)
    _, *want = step(lambda *x: THEIRS[name](*x).sin(), name, arguments)
    for wanted in (differentiable(name), *zip(differentiable(name))):
        leaves = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(arguments)]
        with first():
            result = checkpoint(lambda *x: THEIRS[name](*x).sin(), *leaves, use_reentrant=False)
        with second():
            result.square().sum().backward()
        assert_close([leaves[i].grad for i in wanted], [want[i] for i in wanted])


@each("name", ["kron", "bmm", "baddbmm", "gather"])
@each("layout", t.LAYOUTS)
def test_results_keep_atens_strides(name, layout):
    arguments = [t.normal(2, 3, 2, 2)] * 2 if name == "kron" else inputs(name, t.f32)
    arguments = [layout(x) for x in arguments]
    want = THEIRS[name](*arguments)
    with gems.enable():
        assert THEIRS[name](*arguments).stride() == want.stride()


@each_routed
def test_cpu_and_meta_tensors_are_left_alone(name, launches):
    if not ON_GPU:
        _C.set_hook(launches.append)  # no longer a stand-in for a GPU
    for device in ("cpu", "meta"):
        arguments = [x.to(device).requires_grad_(x.is_floating_point()) for x in inputs(name)]
        want = THEIRS[name](*arguments)
        with gems.enable():
            got = THEIRS[name](*arguments)
        assert (got.grad_fn.name(), got.shape) == (want.grad_fn.name(), want.shape)
    assert not launches


@pytest.mark.filterwarnings("ignore:Named tensors", "ignore:ComplexHalf")
def test_other_tensors_are_left_alone(launches):
    a, b = inputs("bmm", t.f32)
    matrix, vector = inputs("mv", t.f32)
    sparse, halves = matrix.to_sparse(), vector.to(torch.complex32)
    calls = [
        lambda: torch.mv(sparse, vector),
        lambda: torch.bmm(a.to_sparse(), b),
        lambda: torch.kron(TwoTensor(matrix, -matrix), matrix).b,
        lambda: torch.outer(halves, halves).to(t.c64) if ON_GPU else vector,
    ]
    if hasattr(a, "refine_names"):  # torch 2.16 has no named tensors
        named = a.refine_names("batch", None, None)
        calls.append(lambda: torch.bmm(named, b).align_to(..., "batch").rename(None))
    want = [call() for call in calls]
    with gems.enable():
        assert_equal([call() for call in calls], want)
    assert not launches


@each(
    "call",
    [
        lambda: torch.outer(t.normal(2, 2), t.normal(2)),
        lambda: torch.mv(t.normal(2, 3), t.normal(2)),
        lambda: torch.bmm(t.normal(1, 2, 3), t.normal(1, 3, 2, dtype=t.f64)),
        lambda: torch.bmm(t.normal(1, 2, 3), t.normal(1, 3, 2), out=t.normal(0, dtype=t.f64)),
        lambda: t.normal(2).baddbmm_(t.normal(1, 2, 3), t.normal(1, 3, 2)),
        lambda: torch.gather(t.normal(2), 1, t.indices(2, 2)),
        lambda: torch.outer(t.normal(2), t.normal(2), out=torch.inference_mode()(t.normal)(2, 2)),
        lambda: torch.kron(t.normal(2).requires_grad_(), t.normal(2), out=t.normal(4)),
    ],
)
def test_errors_are_pytorchs_own(call):
    with pytest.raises((RuntimeError, IndexError)) as want:
        call()
    with gems.enable(), pytest.raises(want.type) as got:
        call()
    assert str(got.value) == str(want.value)


def traces(name, arguments):
    """The graphs that each of PyTorch's tracers records."""
    found = []

    def keep(graph, _):
        found.append(graph.code)
        return graph

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return THEIRS[name](*tensors)

    torch.compiler.reset()
    compiled = torch.compile(Model(), backend=aot_autograd(fw_compiler=keep), fullgraph=True)
    step(compiled, name, arguments)
    with torch.inference_mode():
        compiled(*arguments)
        found.append(make_fx(Model())(*arguments).code)
    program = torch.export.export(Model(), tuple(arguments))
    found += [program.graph_module.code, program.run_decompositions().graph_module.code]
    script = torchscript.trace(Model(), tuple(arguments), check_trace=False)
    return [*found, [node.kind() for node in script.graph.nodes()]]


@pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd")
@each_routed
def test_tracers_see_no_difference(name):
    arguments = inputs(name, t.f32)
    want = traces(name, arguments)
    with gems.enable():
        assert traces(name, arguments) == want
    assert "gems" not in str(want)
