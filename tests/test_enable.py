"""gems.enable(): what it routes, what it leaves alone, and what it shows."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import gems
from gems import _C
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
from support.processes import SUPPORT, python

each = pytest.mark.parametrize
KERNELS = {"kron": "kron", "outer": "kron", "mv": "mv", "gather": "gather"}
KERNELS |= {"bmm": "matmul", "baddbmm": "matmul"}


def families(launches):
    found = {symbol.split("_")[1] for symbol in launches}
    launches.clear()
    return found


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
        assert families(launches) == {KERNELS[name]}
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
        ("kron", ["kron_backward"]),
        ("outer", ["kron_backward"]),
        ("mv", ["kron_", "mv_"]),
        ("bmm", ["matmul", "matmul"]),
        ("baddbmm", ["matmul", "matmul"]),
        ("gather", ["scatter"]),
    ],
)
def test_the_backward_pass_is_routed(name, expected, launches):
    arguments = inputs(name, t.f32)
    want = step(THEIRS[name], name, arguments)
    with gems.enable():
        assert_close(step(THEIRS[name], name, arguments), want)
    backward = sorted(symbol for symbol in launches[1:] if "_fill_" not in symbol)
    assert len(backward) == len(expected)
    assert all(s.startswith(f"gems_{e}") for s, e in zip(backward, expected, strict=True))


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
        assert families(launches)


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


def test_the_state():
    assert gems.enabled() == ()
    with gems.enable():
        assert gems.enabled() == tuple(sorted(ROUTED))
        with pytest.raises(ZeroDivisionError), gems.enable(only=["mv", "kron"]):
            with gems.disable():
                assert gems.enabled() == ()
            assert gems.enabled() == ("kron", "mv")
            raise ZeroDivisionError
        assert gems.enabled() == tuple(sorted(ROUTED))
    assert gems.enabled() == ()


@each_routed
def test_only_picks_operators(name, launches):
    gems.enable(only=name)
    for other in ROUTED:
        THEIRS[other](*inputs(other, t.f32))
        assert bool(families(launches)) == (other == name)


@each("only, error", [(["kron", "mm"], ValueError), ([torch.kron], TypeError)])
def test_a_bad_name_changes_nothing(only, error):
    gems.enable(only=["mv"])
    with pytest.raises(error, match=r"gems\.enable: .*('mm'|method kron)"):
        gems.enable(only=only)
    assert gems.enabled() == ("mv",)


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


def test_the_first_enable_changes_no_decomposition():
    """The test above cannot see this, since its process may have been enabled before."""
    script = """
import torch, gems
def keys():
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return [has(name, key) for name in names for key in ("CUDA", "AutogradCUDA")]
before = keys()
gems.enable()
changed = sum(a != b for a, b in zip(before, keys()))
assert changed == 2, changed  # mv and mv.out, which were explicit composites and never decompose
"""
    assert python("-c", script).stderr == ""


WATCHED = """
import torch, gems
from support.launches import watch
from support.operators import ROUTED, THEIRS, inputs, step
launches = watch()
"""


def watched(script, **variables):
    return python("-c", WATCHED + script, path=SUPPORT, **variables)


def test_it_is_silent_and_safe_while_other_threads_compute():
    script = """
import threading
from concurrent.futures import ThreadPoolExecutor
from support.compare import assert_close
groups = {name: inputs(name, torch.float32) for name in ROUTED}
want = {name: step(THEIRS[name], name, groups[name]) for name in ROUTED}
started, done = threading.Barrier(len(ROUTED) + 1), threading.Event()

def compute(name):
    if torch.cuda.is_available():
        torch.cuda.synchronize()  # PyTorch warns if cuBLAS is a thread's first use of CUDA
    started.wait()
    while not done.is_set():
        assert_close(step(THEIRS[name], name, groups[name]), want[name])

threads = ThreadPoolExecutor(len(ROUTED)).map(compute, ROUTED)
started.wait()
for _ in range(40):
    for switch in (gems.disable, gems.enable):
        done.wait(0.01)
        switch()
done.set()
list(threads)
assert launches
"""
    done = watched(script)
    assert done.stdout + done.stderr == ""


def test_a_call_is_handed_back_after_the_replaced_kernel_is_removed():
    """torch.backends.python_native removes and renews its overrides in this way."""
    script = """
from functools import partial
from support import DEVICE
from support.compare import assert_close
names = ("mv", "bmm", "baddbmm", "gather")
overloads = [*names, *(f"{name}.out" for name in names), "baddbmm_"]
key, overridden = DEVICE.upper(), set()

def router(name):
    below = torch.library.get_kernel(f"aten::{name}", key)
    def kernel(keys, *arguments, **named):
        overridden.add(name)
        return below.call_boxed(keys, *arguments, **named)
    return kernel

def override():
    library = torch.library.Library("aten", "IMPL")
    for name in overloads:
        library.impl(name, router(name), key, with_keyset=True)
    return library

calls = [partial(THEIRS["baddbmm_"], *inputs("baddbmm_", grow=20))]
for name in names:
    call = partial(THEIRS[name], *inputs(name, grow=20))  # cuBLAS keeps such fp64 products
    calls += [call, lambda call=call, like=call(): call(out=torch.empty_like(like))]
want = [call() for call in calls]

def check(expected):
    for switch in (gems.enable, gems.disable):
        switch()
        overridden.clear()
        assert_close([call() for call in calls], want)
    assert overridden == set(expected), overridden
    launches.clear()
    with gems.enable():
        torch.bmm(*inputs("bmm", torch.float32))
    assert launches

library = override()
check(overloads)
for _ in range(2):
    library._destroy()
    check([])
    library = override()
    check(overloads)
"""
    watched(script)


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="needs torch 2.14")
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs torch's CUDA kernels")
def test_switching_pytorchs_own_overrides():
    """ATen's CUDA kernel checks sizes before it needs a GPU, so its refusal shows that it ran."""
    script = """
import pytest, torch, gems
cuda, a = torch.DispatchKeySet(torch.DispatchKey.CUDA), torch.ones(1, 2, 3)
for switch in (gems.enable, gems.disable):
    switch()
    for enabled in (False, True):
        torch.backends.python_native.triton.enabled = enabled
        with pytest.raises(RuntimeError, match="Expected size for first two dimensions of batch2"):
            torch.ops.aten.bmm.default.redispatch(cuda, a, a)
"""
    python("-c", script)


def test_the_log():
    script = """
gems.enable()
a, b = inputs("kron", torch.float32)
for _ in range(3):
    step(torch.kron, "kron", (a, b))
    gems.gather(a, 1, a.new_zeros(1, 1).long())
    torch.bmm(*inputs("bmm", grow=20))
    for alpha in (2, 3):
        torch.baddbmm(*inputs("baddbmm", torch.float32), alpha=alpha)
"""
    calls, steps = zip(
        *(line.split(" -> ") for line in watched(script, GEMS_LOG="1").stderr.splitlines()),
        strict=True,
    )
    assert calls == (
        "[gems] aten::kron(float32[2, 3], float32[3, 2])",
        "[gems] gems::_kron_backward(float32[2, 3, 3, 2], float32[2, 1, 3, 1], "
        "float32[1, 3, 1, 2])",
        "[gems] gems::gather(float32[2, 3], dim=1, int64[1, 1])",
        "[gems] aten::bmm(float64[22, 23, 24], float64[22, 24, 25])",
        "[gems] aten::baddbmm(float32[3, 5], float32[2, 3, 4], float32[2, 4, 5])",
    )
    starts = ("gems_kron_", "gems_kron_backward", "gems_gather", "ATen: ", "gems_matmul")
    assert all(map(str.startswith, steps, starts))


def test_explain(launches):
    small, wide = inputs("bmm", t.f32), inputs("bmm", t.f64, grow=20)
    ours = gems.explain(gems.bmm, *small)
    assert gems.explain(torch.bmm, *small) == "ATen: gems.enable() is off for bmm"
    with gems.enable():
        assert gems.explain(torch.bmm, *small) == gems.explain(gems.bmm, *small, out=None) == ours
        assert gems.explain(torch.Tensor.bmm, *wide).startswith("ATen: ")
        bias, *batches = inputs("baddbmm_", t.f32)
        before = bias.clone()
        first, last = gems.explain(gems.baddbmm_, bias, *batches, alpha=0).splitlines()
        assert first.startswith("gems_") and "stays with ATen: cuBLAS skips" in last
    assert not launches and bias.equal(before)
