"""Records the sweep behind a built-in profile: that of `tune`, the rows and the known cliffs."""

from __future__ import annotations

import argparse
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks import cliffs, workloads
from benchmarks.rows import Row
from benchmarks.timing import Rotation
from gems import _C
from gems._tuning.draws import is_affordable
from gems._tuning.problems import Problem
from gems._tuning.records import Record, Sweep
from gems._tuning.sweeper import Sweeper, time_candidates, worth_timing
from gems._tuning.timer import DeviceTimer
from gems._tuning.tune import tune

# Calls from real models count for more than random ones, whose weight is 1.
LISTED_WEIGHT, DERIVED_WEIGHT, OTHER_WEIGHT = 100, 16, 2
MEMORY_BYTES = 2**32
WIDE = 32  # columns of a factor


def _steps(x: Tensor, factors: Sequence[Tensor]) -> Iterator[Problem]:
    """The products of a chain, with its factors first to last and last to first."""
    for order in range(len(factors)), reversed(range(len(factors))):
        sizes = [factor.shape[-1] for factor in factors]
        for k in order:
            factor = factors[k].view(-1, *factors[k].shape[-2:])
            outer, inner = x.shape[:-1].numel() * math.prod(sizes[:k]), math.prod(sizes[k + 1 :])
            if inner == 1:
                tall = x.new_empty(len(factor), outer // len(factor), sizes[k])
                yield Problem.of("bmm", tall, factor.mT)
            else:
                each = factor[:, None].expand(-1, outer // len(factor), -1, -1).flatten(0, 1)
                yield Problem.of("bmm", each, x.new_empty(outer, sizes[k], inner))
            sizes[k] = factor.shape[1]


def problems(row: Row) -> Iterator[Problem]:
    """The row's call, those of its backward pass, and those that choose for themselves within."""
    first, *others = row.make("meta")
    if row.op == "gather":
        dim = row.kwargs["dim"]
        problem = Problem.of("gather", first, dim, *others, index_limit=first.shape[dim])
    elif row.op == "kron_linear":
        problem = Problem.of(row.op, first, others)
    else:
        tensors = [first, *others]
        tensors += [tensors[-1].mT] if row.is_gram else []
        manner = {"kwargs": row.kwargs, "precision": row.precision, "is_gram": row.is_gram}
        problem = Problem.of(row.op, *tensors, **manner)
    calls = [problem]
    if row.op == "kron_linear" and first.dim() == 2 and others[-1].shape[1] > WIDE:
        # The chain's product with the last factor, which is most of its time.
        calls.append(Problem.of("bmm", first.view(1, -1, others[-1].shape[1]), others[-1].T[None]))
    if row.op == "kron_linear" and len(others) <= 3 and (not row.listed or others[0].dim() > 2):
        # No one kernel is fast on odd sides, or on batches.
        calls += _steps(first, others)
    if row.op == "kron_linear" and row.listed:
        yield Problem.of("addkron_linear", row.result.make("meta"), first, others)
    for call in calls:
        yield call
        yield from call.gradients() if row.backward else ()


def known_cliffs() -> Iterator[Problem]:
    for case in cliffs.known("meta"):
        if case.problem and is_affordable(case.problem):
            yield case.problem
            yield from case.problem.gradients() if case.backward else ()


def row_records(rows: Sequence[Row], count: int) -> Iterator[Record]:
    """Timed as the benchmark times them: as far out of L2, and with the same kind of index."""
    timer, source = DeviceTimer(milliseconds=1.5, batches=3), random.Random(0)
    for row in tqdm(rows, desc="Rows"):
        inputs = Rotation(row, backward=False).inputs
        for problem in {str(x): x for x in problems(row)}.values():  # some steps are alike
            sets = [problem.random("cuda") for _ in inputs]
            if problem.index_limit:
                sets = [[*tensors[:-1], own[-1]] for tensors, own in zip(sets, inputs, strict=True)]
            is_a_step = row.op == "kron_linear" and problem.op == "bmm"
            weight = LISTED_WEIGHT if row.listed and not is_a_step else DERIVED_WEIGHT
            record = Record(problem, weight=weight)
            choice = record.choice("cuda")
            # A call by name takes one of the cheapest, however far ahead PyTorch is.
            labels = [x.label for x in choice.ours[:3]] + worth_timing(choice, count, source)
            time_candidates(record, labels, sets, timer)
            yield record


def other_records(relatives: Sequence[Row], count: int) -> list[Record]:
    sweeper = Sweeper(_C.profile(torch.cuda.current_device()).gpu, MEMORY_BYTES)
    # A call in place would spoil the memory that the sweeper's problems share.
    others = [replace(x, op=x.op.removesuffix("_")) for row in relatives for x in problems(row)]
    others += known_cliffs()
    return [sweeper.record(x, count, OTHER_WEIGHT) for x in tqdm(others, desc="Relatives")]


def drawn_records(sweep: Sweep) -> list[Record]:
    return [x for x in sweep.fitted + sweep.held_out if x.weight <= OTHER_WEIGHT]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("output", type=Path, help="such as benchmarks/sweeps/h200.json.xz")
    parser.add_argument("--minutes", type=float, default=2, help="for the random calls")
    parser.add_argument("--rows", default="", metavar="REGEX", help="of op/name, to choose rows")
    parser.add_argument("--relatives", type=int, default=300, help="of the rows, drawn at random")
    parser.add_argument("--candidates", type=int, default=16, help="to time for each row")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--add", action="store_true", help="keep the output's drawn calls; give a new --seed"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    relatives = workloads.drawn(options.rows, options.relatives, options.seed)
    known = [
        *(drawn_records(Sweep.load(options.output)) if options.add else ()),
        *row_records(workloads.select(options.rows, derived=True), options.candidates),
        *other_records(relatives, options.candidates),
    ]
    tuning = tune(60 * options.minutes, options.seed, known)
    tuning.sweep.save(options.output)
    print(tuning)


if __name__ == "__main__":
    main()
