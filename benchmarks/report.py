"""The benchmark's figures as a table, as means and as JSON."""

from __future__ import annotations

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

CONTENDERS = ("gems", "eager", "compile")


@dataclass(frozen=True)
class Measurement:
    op: str
    name: str
    listed: bool
    backward: bool
    bytes: int  # the least that the call must move
    operations: int  # of matrix products, as in bf16
    result_bytes: int
    extra_bytes: dict[str, int]  # the peak allocation beyond the results
    device_us: dict[str, float]
    wall_us: dict[str, float]

    def speed_up(self, contender: str = "gems") -> float:
        return self.device_us["eager"] / self.device_us[contender]


@dataclass(frozen=True)
class Limits:
    fill_bytes_per_us: int
    matrix_operations_per_us: int

    def __str__(self) -> str:
        memory, matrix = self.fill_bytes_per_us / 1e6, self.matrix_operations_per_us / 1e6
        return f"fills memory at {memory:.2f} TB/s, multiplies bf16 at {matrix:.0f} TFLOP/s"

    def share(self, result: Measurement) -> float:
        """How much of gems' time the nearer limit accounts for."""
        memory = result.bytes / self.fill_bytes_per_us
        matrix = result.operations / self.matrix_operations_per_us
        return max(memory, matrix) / result.device_us["gems"]


def _columns(times: Mapping[str, float]) -> str:
    return "".join(f"{times[name]:8.1f}" if name in times else f"{'-':>8}" for name in CONTENDERS)


_NAMES = "".join(f"{name:>8}" for name in CONTENDERS)
HEADER = (
    f"{'':48}{'device time, us':>24}{'':14}{'wall time, us':>24}{'extra memory, MiB':>24}\n"
    f"{'':48}{_NAMES}{'gain':>7}{'limit':>7}{_NAMES}{_NAMES}"
)


def line(result: Measurement, limits: Limits) -> str:
    label = f"{result.op}/{result.name}{' +backward' if result.backward else ''}"
    device = f"{_columns(result.device_us)}{result.speed_up():7.2f}{limits.share(result):7.0%}"
    extra = {name: size / 2**20 for name, size in result.extra_bytes.items()}
    return f"{label:48}{device}{_columns(result.wall_us)}{_columns(extra)}"


def summary(results: Sequence[Measurement]) -> str:
    lines = ["device time, speed-up over eager: geometric mean of the listed rows"]
    for op, backward in sorted({(r.op, r.backward) for r in results if r.listed}):
        group = [r for r in results if (r.op, r.backward) == (op, backward)]
        listed = [r for r in group if r.listed]
        means = ", ".join(
            f"{name} {statistics.geometric_mean(r.speed_up(name) for r in listed):.2f}"
            for name in listed[0].device_us
            if name != "eager"
        )
        worst = min(group, key=Measurement.speed_up)
        label = f"{op}{' +backward' if backward else ''}"
        lines.append(
            f"  {label:23}{means}; lowest of all rows {worst.speed_up():.2f} ({worst.name})"
        )
    return "\n".join(lines)


def as_json(run: Mapping[str, object], results: Sequence[Measurement]) -> str:
    """One measurement a line, so that two runs diff well."""
    rows = ",\n".join(json.dumps(asdict(result)) for result in results)
    return f'{{"run": {json.dumps(run)},\n"rows": [\n{rows}\n]}}\n'
