"""Times gems, torch eager and torch.compile on the benchmark's rows, after checking the results."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeVar

import torch
import torch._inductor.config

import gems
from benchmarks import report, timing, workloads
from benchmarks.compositions import Function
from benchmarks.report import Measurement
from benchmarks.rows import Row
from gems._tuning.timer import DeviceTimer

# Of the error's norm over the result's. PyTorch rounds each 16-bit product before it sums them.
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-12}
DEFAULT_TOLERANCE = 2e-5

Number = TypeVar("Number", int, float)


def check(row: Row, ours: object, theirs: object) -> None:
    results = [x if isinstance(x, tuple) else (x,) for x in (ours, theirs)]
    for got, want in zip(*results, strict=True):
        wide = torch.promote_types(want.dtype, torch.float32)
        error, size = (torch.linalg.vector_norm(x.to(wide)) for x in (got - want, want))
        if not error <= TOLERANCE.get(want.dtype, DEFAULT_TOLERANCE) * size:
            sys.exit(f"{row}: gems differs from PyTorch by {error / size:.1e} of the result's norm")


def is_worth_compiling(row: Row) -> bool:
    """The listed rows, and the odd ones that have one rival: Inductor may pad their matrices."""
    return row.listed or ("odd" in row.name and len(row.rivals) == 1)


def compiled(row: Row, rival: int) -> Function:
    eager = row.rivals[rival]
    return torch.compile(lambda *inputs: eager(*inputs), dynamic=False, fullgraph=True)


def fill_compile_cache(job: tuple[Row, bool, int]) -> None:
    row, backward, rival = job
    torch._inductor.config.compile_threads = 1
    torch.compiler.reset()
    function = compiled(row, rival)
    if backward:
        timing.with_gradients(function, row.make(), row.differentiated, row.result.make("cuda"))
    else:
        function(*row.make())
    torch.cuda.empty_cache()


def measure(row: Row, backward: bool, timer: DeviceTimer, compile: bool) -> Measurement:
    """Where a contender has several forms, each of its figures is the best of theirs."""
    torch.manual_seed(0)
    rotation = timing.Rotation(row, backward)
    forms = {"gems": [row.eager if row.is_routed else row.ours], "eager": row.rivals}
    if compile and is_worth_compiling(row):
        torch.compiler.reset()
        forms["compile"] = [compiled(row, rival) for rival in range(len(row.rivals))]
    calls = {
        (name, i): rotation.calls(function, backward)
        for name, functions in forms.items()
        for i, function in enumerate(functions)
    }
    with row.settings():
        ours = rotation.sample(forms["gems"][0], backward)
    check(row, ours, rotation.sample(row.eager, backward))
    del ours

    def settings(key: tuple[str, int]) -> AbstractContextManager[None]:
        return row.settings() if key[0] == "gems" else nullcontext()

    def best(figures: Mapping[tuple[str, int], Number]) -> dict[str, Number]:
        names = dict.fromkeys(name for name, _ in figures)
        return {name: min(x for key, x in figures.items() if key[0] == name) for name in names}

    device, extra = {}, {}
    for key, each in calls.items():
        with settings(key):
            device[key], extra[key] = round(timer(each), 2), timing.extra_memory(each[0])
    firsts = {key: each[0] for key, each in calls.items()}
    wall = timing.wall_times(firsts, settings) if row.listed or row in workloads.HOST_COST else {}
    return Measurement(
        op=row.op,
        name=row.name,
        arguments=row.arguments,
        listed=row.listed,
        backward=backward,
        bytes=row.bytes(backward),
        operations=row.operations(backward),
        result_bytes=row.result.bytes,
        extra_bytes=best(extra),
        device_us=best(device),
        wall_us=best({key: round(time, 2) for key, time in wall.items()}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench", description=__doc__)
    workloads.add_row_options(parser)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the figures")
    options = parser.parse_args()
    rows = workloads.chosen_rows(parser, options)
    os.environ["GEMS_STRICT"] = "1"

    jobs = [(row, backward) for row in rows for backward in (False, True)[: 1 + row.backward]]
    to_compile = [(row, backward) for row, backward in jobs if is_worth_compiling(row)]
    if to_compile and not options.no_compile:
        print("filling torch.compile's cache", flush=True)
        workers = min(len(os.sched_getaffinity(0)), 12)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            forms = [(*job, rival) for job in to_compile for rival in range(len(job[0].rivals))]
            list(pool.map(fill_compile_cache, forms))

    timer = DeviceTimer()
    limits = report.Limits(round(timing.fill_rate(timer)), round(timing.matrix_rate(timer)))
    print(f"{torch.cuda.get_device_name()}: {limits}")
    print(report.HEADER)
    results = []
    for number, (row, backward) in enumerate(jobs, 1):
        results.append(measure(row, backward, timer, not options.no_compile))
        print(f"{report.line(results[-1], limits)}  [{number}/{len(jobs)}]", flush=True)
    seed = None if options.drawn is None else options.seed
    versions = torch.__version__, gems.__version__
    run = report.Run(torch.cuda.get_device_name(), *versions, seed, limits, results)
    print(report.summary(run))
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(run.as_json())


if __name__ == "__main__":
    main()
