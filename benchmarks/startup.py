"""What the import and each operator's first call cost. Prints JSON; needs a process of its own."""

from __future__ import annotations

import importlib
import json
import time
from collections.abc import Callable
from functools import partial

import torch


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    times = {"import": milliseconds(partial(importlib.import_module, "gems"))}
    for row in importlib.import_module("benchmarks.workloads").HOST_COST:
        inputs = row.make()
        torch.cuda.synchronize()
        times[f"first {row.op}"] = milliseconds(partial(row.ours, *inputs))
    print(json.dumps(times))


if __name__ == "__main__":
    main()
