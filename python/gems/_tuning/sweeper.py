"""Times a problem's candidates on the current GPU."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Sequence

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
NEAR, FAR = 1.8, 4  # multiples of the lowest price


def worth_timing(
    candidates: Sequence[_C.Candidate], count: int, source: random.Random
) -> list[str]:
    """PyTorch's, the cheapest `count`, and two more at random, in case their prices are wrong."""
    ours = sorted((x for x in candidates if x.label != _C.ATEN_LABEL), key=lambda x: x.price)
    least = min(x.price for x in candidates)
    near = [x.label for x in ours[:count] if x.price < NEAR * least]
    others = [x.label for x in ours[len(near) :] if x.price < FAR * least]
    theirs = [x.label for x in candidates if x.label == _C.ATEN_LABEL]
    return near + source.sample(others, min(2, len(others))) + theirs


class Sweeper:
    def __init__(self, gpu: _C.Facts, memory_bytes: int = 2 * MOST_BYTES) -> None:
        self._rotated_bytes = ROTATED_L2S * gpu.l2_bytes
        self._timer = DeviceTimer(milliseconds=0.1, batches=1)
        self._random = random.Random(0)
        # Read as any other dtype, these bits are finite numbers too.
        self._memory = torch.randn(memory_bytes // 2, dtype=torch.bfloat16, device="cuda")

    def _sets(self, record: Record) -> list[list[Tensor]]:
        problem = record.problem
        count = min(math.ceil(self._rotated_bytes / problem.bytes), MOST_SETS)
        rooms = [math.ceil(x.bytes / ALIGNMENT) * ALIGNMENT // 2 for x in problem.operands]
        memory = self._memory[: count * sum(rooms)].view(count, -1).split(rooms, 1)
        sets = [
            [x.over(room[i]) for x, room in zip(problem.operands, memory, strict=True)]
            for i in range(count)
        ]
        if problem.index_limit:
            index = problem.operands[-1]
            for tensors in sets:
                values = torch.empty(index.span, dtype=index.dtype, device="cuda")
                tensors[-1] = index.over(values.random_(problem.index_limit))
        return sets[:1] * count if record.cached else sets

    def _time_atens(self, record: Record, sets: Sequence[Sequence[Tensor]]) -> None:
        problem = record.problem
        # On factors of other strides torch.kron may raise.
        is_plain = all(
            x == Strided.of(torch.empty(x.shape, dtype=x.dtype, device="meta"))
            for x in problem.operands
        )
        if problem.op != "bkron" and (problem.op != "kron" or is_plain):
            record.microseconds[_C.ATEN_LABEL] = self._timer([problem.atens(*x) for x in sets])

    def time(self, record: Record, labels: Iterable[str]) -> None:
        """Those that the record lacks."""
        missing = [label for label in labels if label not in record.microseconds]
        sets = self._sets(record) if missing else []
        calls = [record.problem.ours(*tensors) for tensors in sets]
        with record.problem.precision():
            try:
                for label in missing:
                    if label == _C.ATEN_LABEL:
                        self._time_atens(record, sets)
                    else:
                        _C.force_candidate(label)
                        record.microseconds[label] = self._timer(calls)
            finally:
                _C.force_candidate()

    def record(self, problem: Problem, count: int = 8, weight: float = 1) -> Record:
        """A plan cannot know whether L2 has its inputs, so half of the random problems find them there."""
        record = Record(problem, weight=weight, cached=weight == 1 and self._random.random() < 0.5)
        self.time(record, worth_timing(record.candidates("cuda"), count, self._random))
        return record
