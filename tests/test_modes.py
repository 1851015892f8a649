"""The operators under the modes and helpers that a training job turns on."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import gems
import gems.flops
from support import DEVICE, torchscript
from support import tensors as t
from support.compare import assert_close, assert_equal
from support.operators import OURS, THEIRS, each_op, each_public, inputs, public, step
from support.processes import SUPPORT, python

each = pytest.mark.parametrize


@each_op
def test_inference_mode(name, must_launch):
    arguments = inputs(name)
    with torch.inference_mode():
        got = OURS[name](*(x.clone() for x in arguments))
    assert got.is_inference()
    assert_close(got, THEIRS[name](*arguments))


@each_op
def test_autocast_forward_and_backward(name, must_launch):
    arguments = [x.mul(2).round() if x.is_floating_point() else x for x in inputs(name, t.f32)]
    with torch.autocast(DEVICE, t.bf16):
        assert_close(step(OURS[name], name, arguments), step(THEIRS[name], name, arguments), t.bf16)


def keep_gems_results(context, op, *args, **kwargs):
    return op.namespace == "gems" and not op._schema.is_mutable


@each_op
@each("kind", ["reentrant", "plain", "selective"])
def test_checkpointing(name, kind, must_launch):
    options = {"use_reentrant": kind == "reentrant"}
    if kind == "selective":
        options["context_fn"] = partial(create_selective_checkpoint_contexts, keep_gems_results)
    arguments = inputs(name)
    _, *want = step(lambda *x: THEIRS[name](*x).sin(), name, arguments)
    wanted = [x.requires_grad_() for x in arguments[: len(want)]]
    checkpoint(lambda *x: OURS[name](*x).sin(), *arguments, **options).square().sum().backward()
    assert_close([x.grad for x in wanted], want)


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@each_op
def test_deterministic_mode(name, must_launch):
    arguments = inputs(name, t.f32, grow=9)
    with deterministic():
        first, second = (step(OURS[name], name, arguments) for _ in range(2))
    assert_equal(first, second)
    assert_close(first, step(THEIRS[name], name, arguments))


def flops(function, *arguments):
    with FlopCounterMode(display=False) as counter:
        function(*arguments)
    return counter.get_total_flops()


@each(
    "name, forward, in_all",
    [
        ("kron", 36, 5 * 36),
        ("outer", 12, 5 * 12),
        ("mv", 24, 24 + 24 + 12),
        ("mm", 120, 3 * 120),
        ("addmm", 120, 3 * 120),
        ("addmm_", 120, 3 * 120),
        ("bmm", 240, 3 * 240),
        ("baddbmm", 240, 3 * 240),
        ("baddbmm_", 240, 3 * 240),
        ("gather", 0, 0),
        ("gather_backward", 0, 0),
        ("_kron_backward", 4 * 120, (4 + 2 + 4) * 120),
        ("bkron", 720, 5 * 720),
        ("addkron", 2 * 120, (2 + 4) * 120),
        ("addkron_", 2 * 120, (2 + 4) * 120),
        ("addkron_linear_", 14 * (15 * 2 + 10 * 4), 3 * 14 * (15 * 2 + 10 * 4)),
        ("kron_linear", 14 * (15 * 2 + 10 * 4), 3 * 14 * (15 * 2 + 10 * 4)),
    ],
)
def test_flop_counts(name, forward, in_all, must_launch):
    arguments = inputs(name)
    assert flops(OURS[name], *arguments) == forward
    assert flops(step, OURS[name], name, arguments) == in_all
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        assert flops(step, THEIRS[name], name, arguments) == in_all


def test_flop_counts_of_symbolic_shapes():
    """The factor that shrinks the tokens goes first."""
    mode = FakeTensorMode(shape_env=ShapeEnv())
    x, *factors = (mode.from_tensor(torch.ones(shape)) for shape in [(5, 24), (3, 6), (8, 4)])
    with mode:
        assert int(flops(gems.kron_linear, x, factors)) == 2 * 5 * (24 * 3 + 12 * 8)


@each_op
def test_threads_on_their_own_streams(name, must_launch):
    def on_a_stream(arguments):
        stream = torch.cuda.Stream() if DEVICE == "cuda" else None
        with torch.cuda.stream(stream):
            results = step(OURS[name], name, [x.to(DEVICE) for x in arguments])
            return [x.cpu() for x in results]

    groups = [[x.cpu() for x in inputs(name)] for _ in range(4)]
    for got, arguments in zip(ThreadPoolExecutor(4).map(on_a_stream, groups), groups, strict=True):
        assert_close(got, step(THEIRS[name], name, arguments))


@pytest.mark.gpu
def test_the_very_first_calls_inside_a_capture():
    script = """
import torch, gems
from support.compare import assert_close
from support.operators import OURS, PUBLIC, THEIRS, inputs, step

def captured(functions, names, dtype):
    groups = {name: inputs(name, dtype) for name in names}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = {name: step(functions[name], name, groups[name]) for name in names}
    for name in names:
        for x, fresh in zip(groups[name], inputs(name, dtype)):
            x.copy_(fresh)
    graph.replay()
    with gems.disable():
        for name in names:
            assert_close(results[name], step(THEIRS[name], name, groups[name]))

# A LoKr layer's base product is cuBLAS's, which the references of the others then start.
layers = [name for name in OURS if "lokr" in name]
captured(OURS, [name for name in OURS if name not in layers], torch.float32)
captured(OURS, layers, torch.float32)
with gems.enable():
    captured(THEIRS, ["kron", "outer", "gather"], torch.float64)
"""
    python("-c", script, path=SUPPORT)


def test_a_data_loader_forks_after_the_import():
    script = f"""
import torch, gems
gems.enable()

def collate(batch):
    x = torch.tensor(batch, device={DEVICE!r})
    return torch.outer(x, gems.kron(x, x)).cpu()

loader = torch.utils.data.DataLoader(
    [1.0, 2.0, 3.0, 4.0], 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork"
)
assert [int(x.sum()) for x in loader] == [3**3, 7**3]
"""
    python("-c", script)


@each_public
def test_the_functions_are_the_operators(name, must_launch):
    function, arguments = public(gems)[name], inputs(name)
    want = step(THEIRS[name], name, arguments)
    assert_close(step(function, name, arguments), want)
    out = t.junk(0, dtype=t.f64)
    assert function(*arguments, out=out) is out
    assert_close(out, want[0])
    torch.compiler.reset()
    assert_close(torch.compile(function, backend="eager", fullgraph=True)(*arguments), want[0])
    assert "torch." in getattr(gems, name).__doc__
    assert pickle.loads(pickle.dumps(getattr(gems, name))) is getattr(gems, name)


def test_a_function_that_the_first_release_pickled():
    assert pickle.loads(b"cgems._functions\nkron\n.") is gems.kron


def test_the_functions_in_torchscript(must_launch):
    def model(bias, a, b, index):
        scores = gems.baddbmm(bias, a, b, alpha=0.5)
        scores = gems.addkron(scores, gems.bkron(bias[:, :1], bias[:1]), scores[:, :1, :1], beta=2)
        scores = gems.kron_linear(scores, [b[0].t() @ b[0]])
        return gems.gather(gems.baddbmm_(scores, a, b, beta=2), 2, index)

    arguments = *inputs("baddbmm"), t.indices(5, 2, 3, 4)
    scripted = torchscript.script(model)
    assert "gems::baddbmm_" in str(scripted.graph)
    assert_equal(scripted(*arguments), model(*arguments))
