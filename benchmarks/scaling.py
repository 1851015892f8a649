"""Times each row at its own size and at ten times that, to show that costs grow in proportion."""

from __future__ import annotations

import argparse
from dataclasses import replace

import torch

from benchmarks import timing, workloads
from benchmarks.rows import Row

TIMES = 10


def enlarged(row: Row) -> Row:
    """With a first dimension ten times as long, in each operand whose first is the result's."""
    if row.op == "gather":
        grown = [0, 1] if row.kwargs["dim"] else [1]
    elif row.op in ("bmm", "baddbmm", "bkron"):
        batch = row.result.shape[0]
        grown = [i for i, x in enumerate(row.inputs) if len(x.shape) == 3 and x.shape[0] == batch]
    else:
        grown = [0, 1] if row.op == "addkron_" else [0]
    inputs = tuple(
        x.resized((TIMES * x.shape[0], *x.shape[1:])) if i in grown else x
        for i, x in enumerate(row.inputs)
    )
    return replace(row, inputs=inputs)


def costs(row: Row, timer: timing.DeviceTimer) -> tuple[float, int]:
    """Device time and peak memory, with the backward pass where the row has one."""
    torch.cuda.empty_cache()  # a capture cannot free what earlier rows left cached
    calls = timing.Rotation(row, row.backward).calls(row.ours, row.backward)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    calls[0]()
    peak = torch.cuda.max_memory_allocated() - before + sum(x.bytes for x in row.inputs)
    return timer(calls), peak


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    workloads.add_row_options(parser)
    rows = workloads.chosen_rows(parser, parser.parse_args())
    print(f"On {torch.cuda.get_device_name()}, at {TIMES} times the size:")
    print(f"{'':48}{'time':>8}{'memory':>8}")
    for row in rows:
        timer = timing.DeviceTimer(milliseconds=2)  # a new one gives back the last row's memory
        small, large = costs(row, timer), costs(enlarged(row), timer)
        print(f"{row!s:48}{large[0] / small[0]:8.1f}{large[1] / small[1]:8.1f}", flush=True)


if __name__ == "__main__":
    main()
