"""Every operator under strain: results too large, racing threads, and very many calls."""

import pytest
import torch

from support import ON_GPU
from support import tensors as t
from support.compare import assert_close
from support.operators import OURS, THEIRS, inputs
from support.processes import SUPPORT, python


def oversized_shapes(n):
    """Of operands whose result has n * n elements."""
    return {
        "kron": [(n, 1), (1, n)],
        "outer": [(n,), (n,)],
        "mv": [(n * n, 1), (1,)] if n < 2**31 else [(2**62, 1), (1,)],
        "bmm": [(1, n, 1), (1, 1, n)],
        "baddbmm": [(), (1, n, 1), (1, 1, n)],
        "gather": [(1, 1), (1, min(n * n, 2**62))],
        "bkron": [(n, 1, 1, 1), (n, 1, 1)],
        "addkron": [(), (n, 1), (1, n)],
        "addkron_linear": [(), (n, 1), (n, 1), (1, 1)],
        "kron_linear": [(n, 1), (n, 1), (1, 1), ()],
    }


def oversized(name, n):
    """Expanded tensors of one element."""
    shapes = oversized_shapes(n)[name]
    tensors = [t.full(0).expand(shape) for shape in shapes]
    return [tensors[0], t.full(0, dtype=t.i64).expand(shapes[1])] if name == "gather" else tensors


@pytest.mark.parametrize("name", oversized_shapes(1))
@pytest.mark.parametrize(
    "n", [2**32, pytest.param(2**20, marks=pytest.mark.gpu)], ids=["int64", "gpu"]
)
def test_a_result_too_large_raises_and_the_next_call_works(name, n):
    kind, cause = (
        (RuntimeError, "too large for int64|overflowed")
        if n == 2**32
        else (torch.OutOfMemoryError, "out of memory")
    )
    with pytest.raises(kind, match=cause) as caught:
        OURS[name](*oversized(name, n))
    assert f"gems::{name}" in str(caught.value)
    arguments = inputs(name)
    assert_close(OURS[name](*arguments), THEIRS[name](*arguments))


@pytest.mark.gpu
def test_eight_threads_on_their_own_streams_race_on_first_calls():
    script = """
import itertools, threading, torch, gems
from concurrent.futures import ThreadPoolExecutor
from support.compare import assert_equal
from support.operators import OURS, THEIRS, inputs

def whole(name, dtype, grow):
    return [x.sign().to(dtype) if x.is_floating_point() else x for x in inputs(name, grow=grow)]

# Each thread has values of its own, and all meet before each kernel's first call.
calls = list(itertools.product(OURS, (torch.float16, torch.float32), (0, 4)))
work = [[(name, whole(name, *rest)) for name, *rest in calls] for _ in range(8)]
barrier = threading.Barrier(8, timeout=60)
torch.cuda.synchronize()

def run(jobs):
    with torch.cuda.stream(torch.cuda.Stream()):
        results = []
        for name, arguments in jobs:
            barrier.wait()
            results.append([OURS[name](*arguments) for _ in range(5)])
        torch.cuda.current_stream().synchronize()
        return results

for jobs, results in zip(work, list(ThreadPoolExecutor(8).map(run, work))):
    for (name, arguments), repeats in zip(jobs, results):
        want = THEIRS[name](*(x.double() if x.is_floating_point() else x for x in arguments))
        assert_equal(repeats, [want.to(repeats[0].dtype)] * 5)
"""
    python("-c", script, path=SUPPORT)


@pytest.mark.thorough
def test_100_000_calls_leak_nothing():
    """With no GPU the calls are planned and handed to a hook that does nothing."""
    script = f"""
import gc, itertools, resource, torch, gems
from support import ARCH
from support.operators import OURS, differentiable, inputs

if {not ON_GPU}:
    gems._C.set_hook(lambda launch: None, 132, ARCH, 99 << 10)
calls = []
for name, dtype, grow in itertools.product(OURS, (torch.bfloat16, torch.float32), (0, 4)):
    arguments = inputs(name, dtype, grow)
    calls.append((name, arguments, [arguments[i].requires_grad_() for i in differentiable(name)]))

def used(count):
    for turn, (name, arguments, leaves) in zip(range(count), itertools.cycle(calls)):
        result = OURS[name](*arguments)
        if turn // len(calls) % 8 == 0:
            torch.autograd.grad(result, leaves, result)
        elif turn // len(calls) % 64 == 1:
            try:
                OURS[name](*(x[..., None].expand(*x.shape, 2)[None] for x in arguments))
            except RuntimeError:
                pass
    del result
    gc.collect()
    with open("/proc/self/statm") as pages:
        resident = int(pages.read().split()[1]) * resource.getpagesize()
    return resident, torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

before, after = used(10_000), used(100_000)
assert after[0] - before[0] < 2**20 and after[1:] == before[1:], (before, after)
"""
    python("-c", script, path=SUPPORT)
