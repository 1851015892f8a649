"""A write to a caller's tensor is ordered as PyTorch's is.

With programmatic dependent launch, another library's kernel may read its weights before it waits
for the stream. That is safe after PyTorch's kernels, which never let it start early.
"""

import pytest
import torch

import gems
from gems import _C
from support import ON_GPU
from support import tensors as t
from support.candidates import avoiding

ops = torch.ops.gems
GROW = 16 if ON_GPU else 1


def whole(*shapes):
    return [t.whole(*shape, dtype=t.bf16) for shape in shapes]


def factors():
    """Of a product that is one wave of programs, which all launch dependents at once."""
    return whole((GROW + 1, GROW + 1), (4 * GROW, 64))


def odd_vectors():
    _C.force("gems_kron_flat_bf16")
    return whole((255 * GROW,), (63,))


def layer():
    return whole((3 * GROW, 32 * 64), (32, 32), (64, 64))


def long_sums():
    _C.force("gems_matmul_bf16_general", programs_per_sm=64)  # split-K, in two launches
    return whole((1, 16, 2**9 * GROW), (1, 2**9 * GROW, 16))


def kron_linear(x, a, b, **out):
    return ops.kron_linear(x, [a, b], **out)


def into(function):
    return lambda out, *inputs: function(*inputs, out=out)


def merge(weight, a, b):
    return ops.addkron_(weight, a, b, beta=0)


def merge_then_a_short_call(weight, a, b):
    merge(weight, a, b)
    ops.kron(a, a)


def routed_kron(out, a, b):
    with gems.enable(), avoiding("aten"):
        torch.kron(a, b, out=out)


# For each way to a kernel that may launch dependents: its inputs, the functional form, the write.
WRITES = {
    "addkron_": (factors, ops.kron, merge),
    "kron": (factors, ops.kron, into(ops.kron)),
    "torch.kron": (factors, ops.kron, routed_kron),
    "outer": (lambda: whole((64 * GROW,), (64 * GROW,)), ops.outer, into(ops.outer)),
    "odd outer": (odd_vectors, ops.outer, into(ops.outer)),
    "kron_linear": (layer, kron_linear, into(kron_linear)),
    "mv": (lambda: whole((1, 2**15 * GROW), (2**15 * GROW,)), ops.mv, into(ops.mv)),
    "baddbmm_": (long_sums, ops.bmm, lambda out, a, b: ops.baddbmm_(out, a, b, beta=0)),
}


@pytest.mark.skipif(ON_GPU, reason="only the interpreter sees what a kernel does")
@pytest.mark.parametrize("name", WRITES)
def test_only_a_new_result_launches_dependents(name, launches):
    make, functional, write = WRITES[name]
    inputs = make()
    result = functional(*inputs)
    assert launches.last_launched_dependents
    write(result, *inputs)
    assert not launches.last_launched_dependents


def stale_reads(write, inputs, results, turns=200):
    """How often an early reader misses a write. The two sets of inputs take turns.

    A slow kernel goes ahead of each write, which then spends a long time at its own wait.
    """
    from support.early_reader import SAMPLES, copy_late, read_early

    _C.set_hook(None)
    out, step = torch.empty_like(results[0]), -(-results[0].numel() // SAMPLES)
    wanted = torch.stack([result.flatten()[::step] for result in results])
    assert not wanted[0].equal(wanted[1])
    seen = wanted.new_empty(turns, wanted.shape[1])
    others = whole((SAMPLES,), (SAMPLES,))

    def take(turn):
        copy_late(*others)
        write(out, *inputs[turn % 2])
        read_early(seen[turn], out, step)

    for turn in (0, 1):  # loads the kernels, which would let the queue drain
        take(turn)
    torch.cuda._sleep(200_000_000)
    for turn in range(turns):
        take(turn)
    return int((seen != wanted.repeat(turns // 2, 1)).any(1).sum())


needs_dependent_launch = pytest.mark.skipif(
    not ON_GPU or torch.cuda.get_device_capability() < (9, 0), reason="needs Hopper or newer"
)


@needs_dependent_launch
@pytest.mark.parametrize("name", [*WRITES, "addkron_, then a short call"])
def test_an_early_reader_sees_the_write(name):
    make, functional, write = WRITES.get(name, (factors, ops.kron, merge_then_a_short_call))
    inputs = make(), make()
    assert stale_reads(write, inputs, [functional(*each) for each in inputs]) == 0


@needs_dependent_launch
def test_the_reader_would_see_a_write_that_is_out_of_order():
    from support.early_reader import copy_late

    inputs = whole((2**12,)), whole((2**12,))
    assert stale_reads(copy_late, inputs, [each[0] for each in inputs]) > 0
