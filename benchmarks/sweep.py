"""Records the sweep behind a built-in profile: that of `tune`, the rows and the known cliffs."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks import cliffs, workloads
from benchmarks.rows import Row
from gems import _C
from gems._tuning.draws import is_affordable
from gems._tuning.problems import Problem
from gems._tuning.records import Record
from gems._tuning.sweeper import Sweeper
from gems._tuning.tune import tune

ROW_WEIGHT, OTHER_WEIGHT = 40, 2  # calls from real models count for more than random ones
MEMORY_BYTES = 2**32


def problems(row: Row) -> Iterator[Problem]:
    """The row's call, and those of its backward pass."""
    first, *others = row.make("meta")
    if row.op == "gather":
        dim = row.kwargs["dim"]
        problem = Problem.of("gather", first, dim, *others, index_limit=first.shape[dim])
    elif row.op == "kron_linear":
        problem = Problem.of(row.op, first, others)
    else:
        problem = Problem.of(row.op.removesuffix("_"), first, *others, kwargs=row.kwargs)
    if row.op != "kron_linear" or len(others) == 2:
        yield problem
        yield from problem.gradients() if row.backward else ()


def known_cliffs() -> Iterator[Problem]:
    for case in cliffs.known("meta"):
        if case.problem and is_affordable(case.problem):
            yield case.problem
            yield from case.problem.gradients() if case.backward else ()


def records(rows: Sequence[Row], count: int) -> list[Record]:
    sweeper = Sweeper(_C.profile(torch.cuda.current_device()).gpu, MEMORY_BYTES)
    weighted = [
        (x, ROW_WEIGHT if row.listed else OTHER_WEIGHT) for row in rows for x in problems(row)
    ]
    weighted += [(problem, OTHER_WEIGHT) for problem in known_cliffs()]
    return [
        sweeper.record(problem, count, weight) for problem, weight in tqdm(weighted, desc="Rows")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("output", type=Path, help="such as benchmarks/sweeps/h200.json.xz")
    parser.add_argument("--minutes", type=float, default=2, help="for the random calls")
    parser.add_argument("--rows", default="", metavar="REGEX", help="of op/name, to choose rows")
    parser.add_argument("--relatives", type=int, default=300, help="of the rows, drawn at random")
    parser.add_argument("--candidates", type=int, default=16, help="to time for each row")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    rows = workloads.select(options.rows, derived=True)
    rows += workloads.drawn(options.rows, options.relatives, options.seed)
    tuning = tune(60 * options.minutes, options.seed, records(rows, options.candidates))
    tuning.sweep.save(options.output)
    print(tuning)


if __name__ == "__main__":
    main()
