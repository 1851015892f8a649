"""Times a problem's candidates on the current GPU."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gems import _C
from gems._tuning.draws import MOST_BYTES
from gems._tuning.problems import Problem, Strided
from gems._tuning.records import Record
from gems._tuning.timer import DeviceTimer

MOST_SETS = 16
ROTATED_L2S = 2.5  # so much is read and written before a set's turn comes again
ALIGNMENT = 512
MOST_COLLISIONS = 256  # terms for each element
NEAR, CONTESTED, FAR = 1.8, 2.5, 4  # multiples of the lowest price


def worth_timing(choice: _C.Choice, count: int, source: random.Random) -> list[str]:
    """PyTorch's, the cheapest `count`, and two more at random, in case their prices are wrong."""
    ours, theirs = choice.ours, [choice.atens] if choice.atens else []
    least = min((x.price for x in ours[:1] + theirs), default=0)
    near = [x for x in ours[:count] if x.price < NEAR * least]
    others = [x for x in ours[len(near) :] if x.price < FAR * least]
    return [x.label for x in near + source.sample(others, min(2, len(others))) + theirs]


def _has_a_rival(problem: Problem) -> bool:
    """Whether PyTorch's way can be timed."""
    if problem.op == "kron":  # on factors of other strides it may raise
        dense = (torch.empty(x.shape, dtype=x.dtype, device="meta") for x in problem.operands)
        return problem.operands == [*map(Strided.of, dense)]
    if problem.op == "gather_backward":  # its 16-bit additions retry, and so may take minutes
        grad, dim = problem.operands[0], problem.args[2]
        return grad.dtype.itemsize > 2 or grad.shape[dim] < MOST_COLLISIONS * problem.index_limit
    return problem.op != "bkron" and not problem.has_out_dtype


def time_candidates(
    record: Record, labels: Iterable[str], sets: Sequence[Sequence[Tensor]], timer: DeviceTimer
) -> None:
    """Those that the record lacks, on each set of the problem's tensors in turn."""
    problem = record.problem
    left_out = {*record.microseconds, *(() if _has_a_rival(problem) else [_C.ATEN_LABEL])}
    with problem.settings():
        try:
            for label in dict.fromkeys(x for x in labels if x not in left_out):
                _C.force_candidate(label)
                own = problem.atens if label == _C.ATEN_LABEL else problem.ours
                record.microseconds[label] = timer([own(*tensors) for tensors in sets])
        finally:
            _C.force_candidate()


class Sweeper:
    def __init__(self, gpu: _C.Facts, memory_bytes: int = 2 * MOST_BYTES) -> None:
        self._rotated_bytes = ROTATED_L2S * gpu.l2_bytes
        self._timer = DeviceTimer(milliseconds=0.1, batches=1)
        self._random = random.Random(0)
        # Read as any other dtype, these bits are finite numbers too.
        self._memory = torch.randn(memory_bytes // 2, dtype=torch.bfloat16, device="cuda")
        # One large block in each of the allocator's pools serves every size that follows. Otherwise
        # they would keep a block for each, and grow to tens of gigabytes.
        block = partial(torch.zeros, memory_bytes, dtype=torch.uint8, device="cuda")
        self._timer([block])
        block()

    def _sets(self, record: Record) -> list[list[Tensor]]:
        problem = record.problem
        count, calls = (
            min(math.ceil(self._rotated_bytes / size), MOST_SETS)
            for size in (problem.bytes, problem.moved_bytes)
        )
        rooms = [math.ceil(x.bytes / ALIGNMENT) * ALIGNMENT // 2 for x in problem.operands]
        memory = self._memory[: count * sum(rooms)].view(count, -1).split(rooms, 1)
        sets = [
            [x.over(room[i % count]) for x, room in zip(problem.operands, memory, strict=True)]
            for i in range(1 if record.cached else calls)
        ]
        if problem.index_limit:
            index = problem.operands[-1]
            for tensors in sets:
                values = torch.empty(index.span, dtype=index.dtype, device="cuda")
                tensors[-1] = index.over(values.random_(problem.index_limit))
        return sets * calls if record.cached else sets

    def time(self, record: Record, labels: Iterable[str]) -> None:
        time_candidates(record, labels, self._sets(record), self._timer)

    def _untimed(self, problem: Problem, weight: float = 1) -> Record:
        """A plan cannot know if L2 has its inputs, so for half the random problems it does."""
        return Record(problem, weight=weight, cached=weight == 1 and self._random.random() < 0.5)

    def record(self, problem: Problem, count: int = 8, weight: float = 1) -> Record:
        record = self._untimed(problem, weight)
        self.time(record, worth_timing(record.choice("cuda"), count, self._random))
        return record

    def contest(self, problem: Problem) -> Record | None:
        """Only gems' cheapest and PyTorch's, and only if gems.enable() could misjudge the two."""
        record = replace(self._untimed(problem), contest=True)
        choice = record.choice("cuda")
        if not (choice.atens and _has_a_rival(problem)):
            return None
        if not 1 / NEAR < choice.atens.price / choice.ours[0].price < CONTESTED:
            return None
        self.time(record, [choice.ours[0].label, _C.ATEN_LABEL])
        return record
