"""beta and alpha as tensors, as NumPy's scalars, and as arguments of a compiled function."""

from functools import partial

import numpy
import pytest
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition, nop
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import fresh_cache

import gems
from gems._calls import OPERATORS
from support import tensors as t
from support.compare import assert_close, assert_equal
from support.operators import EXAMPLES, inputs, leaves

each = pytest.mark.parametrize
SUMS = [name for name in gems.__all__ if name in EXAMPLES and "beta" in EXAMPLES[name].scalars]
each_sum = each("name", SUMS)
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def call(function, name, tensors, **scalars):
    first, *others = tensors
    return function(*EXAMPLES[name].arrange(first.clone(), *others), **scalars)


def ours(name, tensors, **scalars):
    return call(getattr(gems, name), name, tensors, **scalars)


def theirs(name, tensors, **scalars):
    return call(OPERATORS[name].reference, name, tensors, **scalars)


def as_tensor(value):
    return torch.tensor(value, dtype=t.f64, device=t.DEVICE)


KINDS = {
    "tensors": (as_tensor(2), as_tensor(0.5)),
    "on the CPU": (torch.tensor(2), torch.tensor(0.5)),
    "mixed": (2, as_tensor(0.5)),
    "numpy": (numpy.int64(2), numpy.float32(0.5)),
    "numpy doubles": (numpy.float64(2), numpy.array(0.5)),
}


@each_sum
@each("kind", KINDS)
def test_what_stands_for_a_number(name, kind, must_launch):
    tensors, (beta, alpha) = inputs(name), KINDS[kind]
    want = ours(name, tensors, beta=2, alpha=0.5)
    assert_equal(ours(name, tensors, beta=beta, alpha=alpha), want)


def test_fx_traces_a_coefficient():
    def merge(w, a, b):
        return gems.addkron(w, a, b, alpha=a.shape[0] ** -0.5)

    tensors = inputs("addkron")
    assert_equal(torch.fx.symbolic_trace(merge)(*tensors), merge(*tensors))


@each_sum
def test_the_operators_take_tensors(name):
    op, tensors = getattr(torch.ops.gems, name), leaves(name)
    for scalars in ({"alpha": 0.5}, {"beta": 0.25}, {"beta": 0.25, "alpha": 3}):
        given = {key: as_tensor(value) for key, value in scalars.items()}
        results = call(op, name, tensors, **given), ours(name, tensors, **scalars)
        assert_equal(*([y, *torch.autograd.grad(y.sum(), tensors)] for y in results))


def test_out_and_out_dtype_take_tensors():
    tensors, out = inputs("baddbmm", t.f16), t.junk(2, 3, 5)
    want = gems.baddbmm(*tensors, t.f32, alpha=0.5)
    assert_equal(torch.ops.gems.baddbmm(*tensors, t.f32, alpha=as_tensor(0.5), out=out), want)
    assert_equal(out, want)


@each_sum
@each("namespace", [gems, torch.ops.gems], ids=["function", "operator"])
def test_a_trained_or_shaped_coefficient_is_refused(name, namespace):
    function, tensors = getattr(namespace, name), inputs(name)
    trained = as_tensor(0.5).requires_grad_()
    with pytest.raises(RuntimeError, match=f"gems::{name}: alpha requires grad"):
        call(function, name, tensors, alpha=trained)
    with pytest.raises(RuntimeError, match=f"gems::{name}: beta requires grad or has a tangent"):
        torch.func.jvp(lambda x: call(function, name, tensors, beta=x), (trained,), (trained,))
    with pytest.raises(RuntimeError, match=rf"gems::{name}: expected beta .* got shape \(1,?\)"):
        call(function, name, tensors, beta=as_tensor([0.5]))
    with torch.no_grad():
        assert_equal(call(function, name, tensors, alpha=trained), ours(name, tensors, alpha=0.5))


def every_sum(function, groups, strength):
    """One graph for Inductor, which takes seconds to start."""
    return [
        function(name, [first * strength, *others], beta=strength / 2, alpha=1 - strength)
        for name, (first, *others) in groups.items()
    ]


def only_in_gems(function, groups, strength):
    """With CUDA graphs, torch 2.11 may crash on the backward pass of its own `x * strength`."""
    return [function(name, x, beta=strength, alpha=1 - strength) for name, x in groups.items()]


def raw(name, tensors, **scalars):
    return call(getattr(torch.ops.gems, name), name, tensors, **scalars)


def with_gradients(results, groups):
    wanted = [x for group in groups.values() for x in group]
    loss = sum(y.sin().sum() for y in results)
    return [*results, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


@each(
    "sums, function, options",
    [
        (every_sum, ours, {}),
        pytest.param(
            every_sum, raw, {"fullgraph": True, "dynamic": True}, marks=pytest.mark.thorough
        ),
        pytest.param(only_in_gems, ours, {"mode": "reduce-overhead"}, marks=pytest.mark.gpu),
    ],
)
def test_a_schedule_neither_goes_stale_nor_recompiles(sums, function, options):
    """The second time, every graph comes from the compiler's cache."""
    groups = {name: leaves(name) for name in SUMS}
    with fresh_cache():
        for strengths in [(0.1, 0.3, 0.6, 0.0, 1.0, 0.9, 0.8), (0.1, 0.7, 0.2)]:
            torch.compiler.reset()
            counters.clear()
            compiled = torch.compile(lambda *x: sums(function, *x), **options)
            for strength in strengths:
                torch.compiler.cudagraph_mark_step_begin()
                assert_close(
                    with_gradients(compiled(groups, strength), groups),
                    with_gradients(sums(theirs, groups, strength), groups),
                )
            assert counters["stats"]["unique_graphs"] <= 2 and not counters["graph_break"]


@each_sum
def test_a_float_that_is_only_in_the_coefficients(name):
    tensors = leaves(name)

    def step(function, strength, rate):
        return function(name, tensors, beta=1 - strength, alpha=-rate * strength)

    counters.clear()
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for x in (0.1, 0.3, 1.0, 0.6):
        got, want = (
            with_gradients([y], {name: tensors})
            for y in (compiled(ours, x, x / 3), step(theirs, x, x / 3))
        )
        assert_close(got, want)
    assert counters["stats"]["unique_graphs"] == 2


@each_sum
def test_for_cuda_graphs_no_scalar_is_saved_on_the_cpu(name):
    """Meta tensors stand for a GPU's."""
    saved = []

    def backward(module, inputs):
        saved.extend(x.device.type for x in inputs if isinstance(x, torch.Tensor) and x.dim() == 0)
        return make_boxed_func(module)

    backend = aot_autograd(
        fw_compiler=nop,
        bw_compiler=backward,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=select_decomp_table(),
    )
    backend = torch._inductor.config.patch({"triton.cudagraphs": True})(partial(backend))
    tensors = [x.to("meta").requires_grad_() for x in inputs(name)]
    compiled = torch.compile(
        lambda x: ours(name, tensors, beta=x, alpha=1 - x), backend=backend, dynamic=True
    )
    compiled(0.3).sum().backward()
    assert set(saved) == {"meta"}


def test_a_schedule_with_out_out_dtype_and_autocast():
    def products(namespace, out, terms, strength):
        namespace.baddbmm(*terms, alpha=1 - strength, out=out)
        halves = [x.half() for x in terms]
        with torch.autocast(t.DEVICE, t.bf16):
            cast = namespace.baddbmm(*terms, beta=strength)
        return cast, namespace.baddbmm(*halves, t.f32, alpha=2 * strength)

    compiled = torch.compile(products, backend="aot_eager", fullgraph=True)
    counters.clear()
    terms, (got, want) = inputs("baddbmm", t.f32), t.junk(2, 2, 3, 5)
    for strength in (0.1, 0.3, 0.6, 0.9):
        assert_equal(compiled(gems, got, terms, strength), products(gems, want, terms, strength))
        assert_equal(got, want)
    assert counters["stats"]["unique_graphs"] <= 2


@each("fullgraph", [True, False])
@each("kind", [as_tensor, numpy.float32, numpy.float64])
def test_compiled_with_tensors_and_numpy(kind, fullgraph):
    tensors = leaves("addkron")
    compiled = torch.compile(
        lambda alpha: gems.addkron(*tensors, alpha=alpha).sin(), fullgraph=fullgraph
    )
    for turn, alpha in enumerate((0.25, 0.5, 0.75, 1.5)):
        with torch.compiler.set_stance("fail_on_recompile" if turn > 1 else "default"):
            results = compiled(kind(alpha)), gems.addkron(*tensors, alpha=alpha).sin()
        assert_close(*([y, *torch.autograd.grad(y.sum(), tensors)] for y in results))


def test_a_coefficient_that_follows_from_shapes():
    def scores(namespace, bias, a, b):
        return namespace.baddbmm(bias, a, b, beta=a.shape[0], alpha=a.shape[-1] ** -0.5)

    compiled = torch.compile(scores, fullgraph=True, dynamic=True)
    for grow in (0, 3):
        tensors = inputs("baddbmm", grow=grow)
        assert_close(compiled(gems, *tensors), scores(torch, *tensors))
