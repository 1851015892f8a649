"""Kernels start before the one ahead of them has finished. Calls allocate little."""

import gc

import pytest
import torch

from gems import _C
from support import tensors as t
from support.compare import assert_equal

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


@pytest.mark.parametrize("dtype", [t.bf16, t.f32])
@pytest.mark.parametrize("size", [3, 64, 257, 1024])
def test_a_chain_of_products_and_gathers(size, dtype):
    """Each step moves the rows down one, by another kernel."""
    _C.set_hook(None)
    shift = torch.eye(size, device="cuda", dtype=dtype).roll(1, 0).repeat(8, 1, 1)
    start, steps = t.whole(8, size, size, dtype=dtype), 20
    down, up = (
        torch.arange(size, device="cuda").roll(n)[:, None].expand_as(start) for n in (1, -1)
    )
    x = start
    torch.cuda._sleep(50_000_000)
    for _ in range(steps):
        x = ops.gather(ops.bmm(shift, x), 1, down)
        x = ops.baddbmm_(ops.gather_backward(x, x, 1, up, False), shift, x, beta=2, alpha=-1)
    assert_equal(x, start.roll(3 * steps, 1))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_on_the_tensors_device_rather_than_the_current_one():
    a, b = (torch.randn(8, 8, device="cuda:1") for _ in range(2))
    assert_equal(ops.kron(a, b), torch.kron(a, b))
    assert torch.cuda.current_device() == 0


def extra(call):
    """The result, and the bytes allocated beside it at the peak."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    result = call()
    return result, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def test_extra_memory():
    a, b = t.normal(128, 128, dtype=t.bf16), t.normal(64, 64, dtype=t.bf16)

    product, forward = extra(lambda: ops.kron(a, b))
    _, backward = extra(lambda: ops._kron_backward(product, a, b, a.shape, b.shape))
    assert forward == 0 and backward < product.nbytes / 10


@pytest.mark.parametrize("sizes", [(16, 512, 64, 512), (1, 64, 2**19, 64), (2, 3, 200_000, 1)])
def test_extra_memory_of_a_product(sizes):
    """Split-K's partial sums are those of one wave of programs, however long K is."""
    batches, rows, size_k, columns = sizes
    shapes = [(columns,), (batches, rows, size_k), (batches, size_k, columns)]
    inputs = [t.normal(*shape, dtype=t.bf16) for shape in shapes]
    result, forward = extra(lambda: ops.baddbmm(*(x.requires_grad_() for x in inputs)))
    _, backward = extra(lambda: torch.autograd.grad(result, inputs, result))
    assert max(forward, backward) < sum(x.nbytes for x in inputs) / 10


@pytest.mark.parametrize("terms", [1, 64, 2**15, 2**21])
@pytest.mark.parametrize("size", [128, 2**20])
def test_extra_memory_of_gathers_backward(size, terms):
    source, index = t.normal(4, size, dtype=t.bf16), t.indices(size, 4, terms)
    grad, forward = extra(lambda: ops.gather(source, 1, index))
    _, backward = extra(lambda: ops.gather_backward(grad, source, 1, index, False))
    assert forward == 0 and backward <= 4 * source.numel()
