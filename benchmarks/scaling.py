"""Times each row at its own size and at ten times that, to show that costs grow in proportion."""

from __future__ import annotations

import argparse
import contextlib
import itertools
from dataclasses import replace

import torch

from benchmarks import timing, workloads
from benchmarks.rows import Row
from gems._tuning.timer import DeviceTimer

TIMES = 10


def enlarged(row: Row) -> Row:
    """With ten times the result, from a longer first dimension in as few operands as will do.

    A Gram matrix gets ten times the terms instead.
    """
    if row.is_gram:
        (x,) = row.inputs
        return replace(row, inputs=(x.resized((x.shape[0], TIMES * x.shape[1])),))
    numbers = [i for i, x in enumerate(row.inputs) if x.shape]
    for count in range(1, len(numbers) + 1):
        for grown in itertools.combinations(numbers, count):
            inputs = tuple(
                x.resized((TIMES * x.shape[0], *x.shape[1:])) if i in grown else x
                for i, x in enumerate(row.inputs)
            )
            with contextlib.suppress(RuntimeError):  # the shapes no longer agree
                if (larger := replace(row, inputs=inputs)).result.bytes == TIMES * row.result.bytes:
                    return larger
    raise ValueError(f"{row} does not grow with its operands' first dimensions")


def costs(row: Row, timer: DeviceTimer) -> tuple[float, int]:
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
        timer = DeviceTimer(milliseconds=2)  # a new one gives back the last row's memory
        small, large = costs(row, timer), costs(enlarged(row), timer)
        print(f"{row!s:48}{large[0] / small[0]:8.1f}{large[1] / small[1]:8.1f}", flush=True)


if __name__ == "__main__":
    main()
