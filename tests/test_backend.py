"""torch.compile(backend="gems") as a whole: its entry point, options, caches and fusions."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.utils import fresh_cache, run_and_get_code

import gems
from gems import _C
from support import DEVICE, ON_GPU, adapters
from support import tensors as t
from support.compare import assert_close
from support.processes import python

each = pytest.mark.parametrize
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def calls_in(code):
    """The operators of gems that the generated code calls."""
    return sorted(re.findall(r"^ *\w+ = torch\.ops\.gems\.(\w+)\.\w+\(", code, re.MULTILINE))


def test_it_is_found_with_no_import():
    script = f"""
import sys, torch
def merge(w, a, b):
    return w + 0.5 * torch.kron(a, b)
assert "gems" in torch.compiler.list_backends() and "gems" not in sys.modules
tensors = [torch.randn(shape, device={DEVICE!r}) for shape in [(12, 12), (3, 3), (4, 4)]]
torch.testing.assert_close(torch.compile(merge, backend="gems")(*tensors), merge(*tensors))
"""
    log = python("-c", script, GEMS_LOG="1", TORCHINDUCTOR_COMPILE_THREADS=1).stderr
    assert (
        "[gems] compile: add(float32[12, 12], kron(float32[3, 3], float32[4, 4])) -> addkron" in log
    )


def neighbours(o, w, a, b, v, index, strength):
    return (
        F.gelu(o.mv(w.double(), v)),
        o.kron(a, b[None]).sin(),
        o.outer(v, a[0].float()).cos().sum(0),
        o.addkron(w * strength, a, b, alpha=1 - strength),
        o.addkron(w.detach() * torch.nan, a, b, beta=0, alpha=2).relu(),
        o.gather(w.exp(), 1, index),
    )


def operands(grow=0):
    shapes = (3 + grow, 2), (4, 5 + grow), (2 * (5 + grow),)
    w = t.normal(4 * (3 + grow), 2 * (5 + grow))
    tensors = [w, *(t.normal(*shape, dtype=t.f64) for shape in shapes)]
    return *(x.requires_grad_() for x in tensors), t.indices(7, 9, 13).int()


def with_gradients(results, tensors):
    loss = sum(x.square().sum() for i, x in enumerate(results) if i != 4)
    return *results, *torch.autograd.grad(loss, tensors[:4])


@each("dynamic", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_calls_are_fused_with_their_neighbours(dynamic, monkeypatch, capfd):
    monkeypatch.setenv("GEMS_LOG", "1")
    compiled = torch.compile(neighbours, backend="gems", fullgraph=True, dynamic=dynamic)
    tensors = operands()
    with fresh_cache():
        results, (forward, *_) = run_and_get_code(compiled, gems, *tensors, 0.25)
    assert not calls_in(forward)
    assert "compile: gems::mv(float64[" in capfd.readouterr().err
    want = with_gradients(neighbours(gems, *tensors, 0.25), tensors)
    assert_close(with_gradients(results, tensors), want, t.f32)
    if dynamic:
        with torch.compiler.set_stance("fail_on_recompile"):
            tensors = operands(grow=4)
            assert_close(compiled(gems, *tensors, 0.5), neighbours(gems, *tensors, 0.5), t.f32)


def test_what_gains_nothing_by_fusion_keeps_its_kernel():
    """A call alone, a complex one, one with odd rows, and a large mv beside small neighbours."""

    def graph(v, z, odd, w):
        return (
            gems.outer(v, odd[0]),
            gems.kron(z, z).abs(),
            gems.kron(odd, odd[:15]).relu(),
            gems.mv(w, v).relu(),
        )

    _C.set_hook(None)  # too large for the interpreter
    v, odd, w = (t.normal(*shape, dtype=t.bf16) for shape in [(4096,), (127, 127), (4096, 4096)])
    compiled = torch.compile(graph, backend="gems", fullgraph=True)
    _, (code,) = run_and_get_code(compiled, v, t.normal(2, 2, dtype=t.c64), odd, w)
    assert calls_in(code) == ["kron", "kron", "mv", "outer"]


def test_a_rewritten_sum_with_no_neighbour_keeps_its_kernel():
    compiled = torch.compile(lambda w, a: w + torch.kron(a, a), backend="gems")
    _, (code,) = run_and_get_code(compiled, t.normal(64, 64), t.normal(8, 8))
    assert calls_in(code) == ["addkron"]


def test_a_fused_sum_rounds_once():
    compiled = torch.compile(lambda w, a: gems.addkron(w, a, a).abs(), backend="gems")
    w, a = t.normal(16, 16, dtype=t.f64), t.normal(4, 4)
    got, (code,) = run_and_get_code(compiled, w, a)
    assert not calls_in(code)
    assert_close(got, (w + torch.kron(a.double(), a.double())).abs())


def test_a_fused_gather_wraps_no_index():
    """On the CPU, since a failed assertion ends a GPU's context."""
    compiled = torch.compile(lambda x, index: gems.gather(x, 0, index).exp(), backend="gems")
    x = torch.zeros(5)
    _, (code,) = run_and_get_code(compiled, x, torch.tensor([0, 4]))
    assert not calls_in(code)
    with pytest.raises(RuntimeError, match="index out of bounds"):
        compiled(x, torch.tensor([0, -1]))


def small(a, b):
    return gems.kron(a, b).sin()


def test_other_backends_are_left_alone():
    a, b = t.normal(3, 2), t.normal(4, 5)
    for backend, calls in [("gems", []), ("inductor", ["kron"])]:
        _, (code,) = run_and_get_code(torch.compile(small, backend=backend), a, b)
        assert calls_in(code) == calls


def test_a_cached_graph_serves_only_its_own_version(monkeypatch):
    a, b = t.normal(3, 2), t.normal(4, 5)

    def is_cached():
        torch.compiler.reset()
        counters.clear()
        torch.compile(small, backend="gems")(a, b)
        return counters["inductor"]["fxgraph_cache_hit"] > 0

    with fresh_cache():
        assert [is_cached(), is_cached()] == [False, True]
        monkeypatch.setattr(gems, "__version__", "99")
        assert not is_cached()


def test_inductors_options_and_the_users_own_pass():
    class Counting(CustomGraphPass):
        calls = 0

        def __call__(self, graph):
            Counting.calls += 1

        def uuid(self):
            return None

    a, b = t.normal(3, 2), t.normal(4, 5)
    options = {"joint_custom_pre_pass": Counting(), "size_asserts": False}
    _, (code,) = run_and_get_code(torch.compile(small, backend="gems", options=options), a, b)
    assert Counting.calls == 1 and not calls_in(code) and "assert_size_stride(" not in code
    with pytest.raises(RuntimeError, match="Unrecognized mode=fastest"):
        torch.compile(small, backend="gems", mode="fastest")(a, b)


@each("mode", [None, pytest.param("reduce-overhead", marks=pytest.mark.gpu)])
def test_pefts_stock_layers(mode, always_pays, launches):
    pytest.importorskip("peft")
    model = adapters.with_peft(adapters.mlp())
    model = model.eval() if mode else model  # in training its forward has a graph break
    compiled = torch.compile(model, backend="gems", mode=mode)
    for tokens in (3, 3, 3) if mode else (3, 5)[: 1 + ON_GPU]:
        x = t.normal(2, tokens, adapters.IN)
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(adapters.step(model, x, call=compiled.forward), adapters.step(model, x))
    assert launches and not counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_a_large_layer_never_builds_its_weight():
    x, a, b = (t.normal(*shape, dtype=t.bf16) for shape in [(256, 4096), (112, 64), (128, 64)])
    compiled = torch.compile(lambda: F.linear(x, 0.5 * torch.kron(a, b)), backend="gems")
    _, (code,) = run_and_get_code(compiled)
    assert calls_in(code) == ["kron_linear"] and "(14336, 4096)" not in code
