"""The switch behind gems.enable(): its state, its threads, and the kernels that it replaces."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch

import gems
from support import tensors as t
from support.operators import (
    ROUTED,
    THEIRS,
    each_routed,
    inputs,
)
from support.processes import python, watched

each = pytest.mark.parametrize


def test_the_released_switches():
    assert {"kron", "outer", "mv", "mm", "addmm", "bmm", "baddbmm", "gather"} <= {*ROUTED}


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
        assert bool(launches) == (other == name)
        launches.clear()


@each("only, error", [(["kron", "dot"], ValueError), ([torch.kron], TypeError)])
def test_a_bad_name_changes_nothing(only, error):
    gems.enable(only=["mv"])
    with pytest.raises(error, match=r"gems\.enable: .*('dot'|method kron)"):
        gems.enable(only=only)
    assert gems.enabled() == ("mv",)


@pytest.mark.parametrize(
    "change, read, inside",
    [
        (lambda: gems.enable(["kron"]), gems.enabled, ("kron",)),
        (gems.disable, gems.enabled, ()),
        (lambda: gems.set_fp32_precision("fast"), gems.get_fp32_precision, "fast"),
    ],
)
def test_a_decorator_holds_only_during_calls(change, read, inside):
    gems.enable(["mv"])
    outside = read()

    @change()
    def nested(depth):
        """Its own words."""
        return [read(), *(nested(depth - 1) if depth else []), read()] if depth >= 0 else 1 / 0

    @change()
    def generator():
        yield read()

    assert read() == outside and nested.__doc__ == "Its own words."
    assert nested(1) == [inside] * 4
    with pytest.raises(ZeroDivisionError):
        nested(-1)
    running = generator()
    assert (next(running), read()) == (inside, outside)


def test_calls_that_overlap_restore_what_the_first_found():
    @gems.set_fp32_precision("fast")
    def wait(inside, may_end):
        inside.set()
        may_end.wait()

    calls = [(Event(), Event()) for _ in range(2)]
    seen = []
    with ThreadPoolExecutor(2) as pool:
        futures = [(pool.submit(wait, *call), call[0].wait())[0] for call in calls]
        for future, (_, may_end) in zip(futures, calls, strict=True):
            may_end.set()
            future.result()
            seen.append(gems.get_fp32_precision())
    assert seen == ["fast", "exact"]


def test_an_async_function_cannot_be_decorated():
    async def serve():
        pass

    with pytest.raises(TypeError, match="cannot decorate an async function"):
        gems.enable()(serve)
    assert not gems.enabled()


def test_a_decorator_needs_its_parentheses():
    with pytest.raises(TypeError, match=r"@gems.enable\(\)"):
        gems.enable(lambda: None)
    assert not gems.enabled()


def test_the_first_enable_changes_no_decomposition():
    """In a process of its own, since this one may have been enabled before."""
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
names = ("mv", "mm", "addmm", "bmm", "baddbmm", "gather")
overloads = [*names, *(f"{name}.out" for name in names), "addmm_", "baddbmm_"]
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

calls = [partial(THEIRS[name], *inputs(name, grow=20)) for name in overloads[-2:]]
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
