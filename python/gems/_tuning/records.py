"""The times of each problem's candidates, and the file that keeps them."""

from __future__ import annotations

import json
import lzma
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gems import _C
from gems._tuning.problems import Problem

FACTS = ("name", "arch", "megahertz", "gigabytes_per_second", "l2_bytes")


@dataclass
class Record:
    problem: Problem
    microseconds: dict[str, float] = field(default_factory=dict)  # by the candidate's label
    weight: float = 1  # in a fit
    cached: bool = False  # it is timed with its inputs in L2, as far as they fit
    contest: bool = False  # of gems' candidates only the cheapest is timed

    def choice(self, device: str) -> _C.Choice:
        """The call's first, at the prices now in force. No kernel runs."""
        with self.problem.settings():
            choices = _C.list_candidates(self.problem.ours(*self.problem.empty(device)))
        return choices[0] if choices else _C.Choice()

    def timed(self, choice: _C.Choice) -> list[_C.Candidate]:
        return [x for x in (*choice.ours, choice.atens) if x and x.label in self.microseconds]


@dataclass
class Sweep:
    gpu: _C.Facts
    fitted: list[Record]
    held_out: list[Record]  # to judge a fit by

    def save(self, path: Path) -> None:
        numbers: dict[str, int] = {}

        def encode(record: Record) -> list[object]:
            labels = [numbers.setdefault(label, len(numbers)) for label in record.microseconds]
            times = [float(f"{time:.3g}") for time in record.microseconds.values()]
            manner = record.weight, record.cached, record.contest
            return [record.problem.as_json(), *manner, labels, times]

        fields = {
            "gpu": [getattr(self.gpu, fact) for fact in FACTS],
            "fitted": [*map(encode, self.fitted)],
            "held_out": [*map(encode, self.held_out)],
            "labels": list(numbers),
        }
        path.write_bytes(lzma.compress(json.dumps(fields, separators=(",", ":")).encode()))

    @classmethod
    def load(cls, path: Path) -> Sweep:
        fields = json.loads(lzma.decompress(path.read_bytes()))

        def decode(record: list[Any]) -> Record:
            call, *manner, numbers, times = record
            labels = (fields["labels"][number] for number in numbers)
            return Record(Problem.from_json(call), dict(zip(labels, times, strict=True)), *manner)

        fitted, held_out = ([*map(decode, fields[part])] for part in ("fitted", "held_out"))
        return cls(_C.Facts(*fields["gpu"]), fitted, held_out)
