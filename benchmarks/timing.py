"""A row's tensors for timing, and the wall time and memory of a call."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

import torch

from benchmarks.compositions import Function
from benchmarks.rows import Row
from gems._tuning.timer import DeviceTimer

Call = Callable[[], object]
Key = TypeVar("Key")

ROTATION_BYTES = 512 * 2**20  # over eight times the largest L2 cache among the supported GPUs
MAX_INPUT_BYTES = 4 * 2**30  # for rows that read little of a large input
MIN_CALLS, MAX_CALLS = 2, 128
SLEEP_CYCLES = 3_000_000


def with_gradients(
    function: Function, inputs: Sequence[torch.Tensor], wanted: Sequence[int], grad: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The result, and the gradients of the inputs whose numbers are `wanted`."""
    leaves = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(inputs)]
    result = function(*leaves)
    return result.detach(), *torch.autograd.grad(result, [leaves[i] for i in wanted], grad)


class Rotation:
    """Enough sets of a row's tensors that none is still in L2 when its turn comes again."""

    def __init__(self, row: Row, backward: bool) -> None:
        affordable = MAX_INPUT_BYTES // sum(operand.bytes for operand in row.inputs)
        enough = math.ceil(ROTATION_BYTES / row.bytes(False))
        count, result = max(min(enough, affordable, MAX_CALLS), MIN_CALLS), row.result
        self.wanted, self.in_place = row.differentiated, row.op.endswith("_")
        self.inputs = [row.make() for _ in range(count)]
        # Small, so that no sum over a whole batch overflows fp16.
        self.grads = [result.make("cuda").div_(256) for _ in range(count)] if backward else []

    def sample(self, function: Function, backward: bool) -> object:
        """The first call's results, from a copy of the first input, which the call may change."""
        first, *others = self.inputs[0]
        inputs = [first.clone() if self.in_place else first, *others]
        if backward:
            return with_gradients(function, inputs, self.wanted, self.grads[0])
        return function(*inputs)

    def calls(self, function: Function, backward: bool) -> list[Call]:
        if not backward:
            return [partial(function, *inputs) for inputs in self.inputs]
        pairs = zip(self.inputs, self.grads, strict=True)
        return [partial(with_gradients, function, x, self.wanted, grad) for x, grad in pairs]


def single_call(call: Call) -> float:
    """Microseconds of device time for one call, with whatever the last one left in L2.

    Its launches are queued behind a sleep, which hides the host. The least of three.
    """

    def once() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(SLEEP_CYCLES)
        start.record()
        call()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end))

    call()
    return min(once() for _ in range(3))


def wall_times(
    calls: Mapping[Key, Call],
    settings: Callable[[Key], AbstractContextManager[None]],
    seconds: float = 0.05,
) -> dict[Key, float]:
    """Microseconds a call in a Python loop, the GPU's work included: the median of many batches.

    The calls take turns, since the host's speed drifts by more than they differ.
    """
    turns = 15

    def batch(name: Key, count: int) -> float:
        call = calls[name]
        with settings(name):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                call()
            torch.cuda.synchronize()
            return (time.perf_counter() - start) / count

    counts = {}
    for name in calls:
        batch(name, 2)
        counts[name] = math.ceil(seconds / turns / batch(name, 5))
    times = [{name: batch(name, counts[name]) for name in calls} for _ in range(turns)]
    return {name: 1e6 * statistics.median(turn[name] for turn in times) for name in calls}


def extra_memory(call: Call) -> int:
    """Bytes that the call allocates at its peak, beyond what it returns."""
    torch.cuda.reset_peak_memory_stats()
    _results = call()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def fill_rate(timer: DeviceTimer) -> float:
    """Bytes a microsecond that the GPU can write: the limit that rows are measured against."""
    buffer = torch.empty(2**29, device="cuda")
    return buffer.nbytes / timer([partial(buffer.fill_, 1.5)])


def matrix_rate(timer: DeviceTimer) -> float:
    """Operations a microsecond in a large bf16 product: the limit for rows that compute."""
    size = 8192
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    return 2 * size**3 / timer([partial(torch.mm, a, b)])
