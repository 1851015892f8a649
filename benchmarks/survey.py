"""Times seeded random calls of torch's own functions, with and without gems.enable()."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import gems
from benchmarks import bench, cases, timing
from benchmarks.rows import Row

OPERATORS = ("kron", "outer", "mv", "bmm", "baddbmm", "gather")
SLOWER = 0.9


@dataclass(frozen=True)
class Finding:
    op: str
    call: str
    backward: bool
    route: str  # the first line of gems.explain
    gems_us: float
    eager_us: float

    @property
    def speed_up(self) -> float:
        return self.eager_us / self.gems_us


def route(row: Row, inputs: Sequence[torch.Tensor], direct: bool) -> str:
    op = getattr(torch.ops.gems if direct else torch, row.op)
    if row.op == "gather":
        return gems.explain(op, inputs[0], row.kwargs["dim"], inputs[1])
    return gems.explain(op, *inputs, **row.kwargs)


def measure(row: Row, timer: timing.DeviceTimer, direct: bool) -> Iterator[Finding]:
    rotation = timing.Rotation(row, row.backward)
    for backward in (False, True)[: 1 + row.backward]:
        eager = rotation.calls(row.eager, backward)
        ours = rotation.calls(row.ours, backward) if direct else eager
        want, eager_us = eager[0](), timer(eager)
        with gems.enable(only=() if direct else None):
            got, gems_us = ours[0](), timer(ours)
            taken = route(row, rotation.inputs[0], direct).splitlines()[0]
        if not backward and torch.get_float32_matmul_precision() == "highest":
            bench.check(row, got, want)
        yield Finding(row.op, row.arguments, backward, taken, gems_us, eager_us)


def summary(findings: Sequence[Finding]) -> str:
    lines = [f"{'':20}{'calls':>6}{'on gems':>9}{'mean':>7}{'lowest':>8}{f'< {SLOWER}':>7}"]
    for op, backward in sorted({(x.op, x.backward) for x in findings}):
        group = [x for x in findings if (x.op, x.backward) == (op, backward)]
        gains = [x.speed_up for x in group if x.route.startswith("gems_")]
        figures = gains and (
            f"{statistics.geometric_mean(gains):7.2f}{min(gains):8.2f}"
            f"{sum(gain < SLOWER for gain in gains):7}"
        )
        lines.append(
            f"{op + ' +backward' * backward:20}{len(group):6}{len(gains):9}{figures or ''}"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=OPERATORS, default=OPERATORS)
    parser.add_argument("--count", type=int, default=100, help="calls of each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--direct", action="store_true", help="time torch.ops.gems, which leaves nothing to ATen"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write every finding")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")

    timer = timing.DeviceTimer(milliseconds=1)
    findings = [
        finding
        for op in options.ops
        for row in itertools.islice(cases.draw(op, options.seed), options.count)
        for finding in measure(row, timer, options.direct)
    ]
    print(f"On {torch.cuda.get_device_name()}: speed-up over eager of the calls that ran on gems")
    print(summary(findings))
    for x in sorted(findings, key=lambda x: x.speed_up):
        if x.speed_up < SLOWER and x.route.startswith("gems_"):
            print(f"{x.speed_up:.2f} {x.op}{' +backward' * x.backward} {x.call}: {x.route}")
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(findings, default=asdict))


if __name__ == "__main__":
    main()
