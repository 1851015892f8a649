"""Times every variant whose guards hold on a row, beside the plan's own choice."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from benchmarks import timing, workloads
from benchmarks.rows import Row
from gems import _C
from gems._variants import variants

# A variant this many times slower than the best so far is not tried with other splits.
HOPELESS = 3
LONG_US = 200


@dataclass(frozen=True)
class Trial:
    symbol: str
    grid: list[int]
    programs_per_sm: int  # 0 where the plan decided
    device_us: float


@contextmanager
def forced(symbol: str, programs_per_sm: int = 0) -> Iterator[None]:
    _C.force(symbol, programs_per_sm)
    try:
        yield
    finally:
        _C.force()


def backward_steps(
    row: Row, inputs: Sequence[torch.Tensor], grad: torch.Tensor
) -> dict[str, timing.Call]:
    """The calls of a backward pass, by name. Other operators' are left to the rows of those."""
    ops = torch.ops.gems
    a, b = inputs[-2:]
    if row.op in ("kron", "outer"):
        a = a[:, None] if row.op == "outer" else a
        return {"backward": partial(ops._kron_backward, grad, a, b, a.shape, b.shape)}
    if row.op == "gather":
        return {"backward": partial(ops.gather_backward, grad, a, row.kwargs["dim"], b, False)}
    if row.op == "kron_linear":
        wanted = list(range(1, len(inputs)))
        return {"backward": partial(ops._kron_linear_backward, grad, inputs[0], inputs[1:], wanted)}
    if row.op not in ("bmm", "baddbmm"):
        return {}
    # A column-major operand's gradient is computed as its transpose.
    first = (b, grad.mT) if a.stride(1) == 1 else (grad, b.mT)
    second = (grad.mT, a) if b.stride(1) == 1 else (a.mT, grad)
    return {
        "first gradient": partial(ops.bmm, *first),
        "second gradient": partial(ops.bmm, *second),
    }


def jobs(row: Row) -> dict[str, list[timing.Call]]:
    """The forward call and each step of the backward pass, on every set of tensors."""
    rotation = timing.Rotation(row, row.backward)
    found: dict[str, list[timing.Call]] = {
        str(row): [partial(row.ours, *x) for x in rotation.inputs]
    }
    for inputs, grad in zip(rotation.inputs, rotation.grads, strict=False):
        for name, call in backward_steps(row, inputs, grad).items():
            found.setdefault(f"{row} {name}", []).append(call)
    return found


def _is_hopeless(symbol: str, planned_us: float) -> bool:
    """A lane for each element of a large product would take seconds."""
    return variants()[symbol].kernel == "matmul_tiny" and planned_us > LONG_US


def sweep(
    calls: Sequence[timing.Call], timer: timing.DeviceTimer, splits: Sequence[int]
) -> list[Trial]:
    """The plan's choice, then every other distinct list of launches."""
    planned = _C.rehearse(calls[0])
    trials = [Trial(planned[0].symbol, planned[0].grid, 0, timer(calls))]
    seen = [[(x.symbol, x.grid) for x in planned]]
    for symbol in (x for x in _C.symbols() if not _is_hopeless(x, trials[0].device_us)):
        for programs_per_sm in (0, *splits):
            with forced(symbol, programs_per_sm):
                launches = [(x.symbol, x.grid) for x in _C.rehearse(calls[0])]
                if symbol not in dict(launches):
                    break
                if launches in seen:
                    continue
                seen.append(launches)
                trials.append(Trial(symbol, dict(launches)[symbol], programs_per_sm, timer(calls)))
            if trials[-1].device_us > HOPELESS * min(trial.device_us for trial in trials):
                break
    return trials


def run(rows: Sequence[Row], splits: Sequence[int], top: int) -> dict[str, list[Trial]]:
    timer = timing.DeviceTimer(milliseconds=1)
    results = {}
    for row in rows:
        for label, calls in jobs(row).items():
            trials = results[label] = sweep(calls, timer, splits)
            print(f"{label}: planned {trials[0].symbol}, {trials[0].device_us:.1f} us", flush=True)
            for trial in sorted(trials, key=lambda trial: trial.device_us)[:top]:
                print(f"{trial.device_us:10.1f}  {trial.symbol}, grid {trial.grid}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    workloads.add_row_options(parser)
    parser.add_argument(
        "--splits", type=int, nargs="*", default=[1, 2, 4, 8, 16, 32], metavar="N",
        help="programs per multiprocessor to try, for kernels that split a loop",
    )  # fmt: skip
    parser.add_argument("--top", type=int, default=5, help="how many trials to print for a row")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write every trial")
    options = parser.parse_args()
    rows = workloads.chosen_rows(parser, options)
    results = run(rows, options.splits, options.top)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(results, default=asdict))


if __name__ == "__main__":
    main()
