"""Kernels start before the one ahead of them has finished, and calls come from many threads."""

import pytest
import torch

from gems import _C
from support import tensors as t
from support.compare import assert_equal
from support.processes import python

ops = torch.ops.gems
pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("captured", [False, True])
def test_a_chain_of_dependent_calls(captured):
    """Each call reads what the last wrote, and reuses the memory that the one before it read."""
    _C.set_hook(None)
    size, steps = 2048, 50
    shift = torch.eye(size, device="cuda").roll(1, 0).T.contiguous().T
    start, first = t.whole(size), torch.eye(size, device="cuda")[0]

    def chain():
        x = start
        for _ in range(steps):
            x = ops.mv(ops.outer(ops.mv(shift, x), first), first)
        return x

    if captured:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = chain()
        graph.replay()
    else:
        torch.cuda._sleep(50_000_000)  # lets the launches queue up
        result = chain()
    assert_equal(result, start.roll(steps))


def test_first_calls_race_on_eight_threads_and_inside_a_capture():
    script = """
import threading, torch, gems
from concurrent.futures import ThreadPoolExecutor
a, b = torch.randn(8, 8, device="cuda"), torch.randn(64, 64, device="cuda")
want, barrier = torch.kron(a, b), threading.Barrier(8)
torch.cuda.synchronize()

def call(_):
    with torch.cuda.stream(torch.cuda.Stream()):
        barrier.wait()
        return all(torch.equal(torch.ops.gems.kron(a, b), want) for _ in range(20))

assert all(ThreadPoolExecutor(8).map(call, range(8)))
a, b = a.half(), b.half()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    result = torch.ops.gems.kron(a, b)
graph.replay()
assert torch.equal(result, torch.kron(a, b))
"""
    python("-c", script)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_on_the_tensors_device_rather_than_the_current_one():
    a, b = (torch.randn(8, 8, device="cuda:1") for _ in range(2))
    assert_equal(ops.kron(a, b), torch.kron(a, b))
    assert torch.cuda.current_device() == 0


def test_extra_memory():
    a, b = t.normal(128, 128, dtype=t.bf16), t.normal(64, 64, dtype=t.bf16)

    def extra(call):
        torch.cuda.reset_peak_memory_stats()
        result = call()
        return result, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    product, forward = extra(lambda: ops.kron(a, b))
    _, backward = extra(lambda: ops._kron_backward(product, a, b, a.shape, b.shape))
    assert forward == 0 and backward < product.nbytes / 10


def test_a_result_too_large_for_the_gpu_raises_and_the_next_call_works():
    vector = t.normal(2**20)
    with pytest.raises(torch.OutOfMemoryError):
        ops.outer(vector, vector)
    assert_equal(ops.outer(vector[:3], vector[:5]), torch.outer(vector[:3], vector[:5]))
