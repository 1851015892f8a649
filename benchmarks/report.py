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
    result_bytes: int
    extra_bytes: int  # gems' peak allocation beyond its results
    device_us: dict[str, float]
    wall_us: dict[str, float]

    def speed_up(self, contender: str = "gems") -> float:
        return self.device_us["eager"] / self.device_us[contender]


def _columns(times: Mapping[str, float]) -> str:
    return "".join(f"{times[name]:8.1f}" if name in times else f"{'-':>8}" for name in CONTENDERS)


_NAMES = "".join(f"{name:>8}" for name in CONTENDERS)
HEADER = (
    f"{'':48}{'device time, us':>24}{'':14}{'wall time, us':>24}{'extra':>8}\n"
    f"{'':48}{_NAMES}{'gain':>7}{'limit':>7}{_NAMES}{'MiB':>8}"
)


def line(result: Measurement, bytes_per_us: float) -> str:
    label = f"{result.op}/{result.name}{' +backward' if result.backward else ''}"
    share = result.bytes / bytes_per_us / result.device_us["gems"]
    device = f"{_columns(result.device_us)}{result.speed_up():7.2f}{share:7.0%}"
    return f"{label:48}{device}{_columns(result.wall_us)}{result.extra_bytes / 2**20:8.1f}"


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
            f"  {label:16}{means}; lowest of all rows {worst.speed_up():.2f} ({worst.name})"
        )
    return "\n".join(lines)


def as_json(run: Mapping[str, object], results: Sequence[Measurement]) -> str:
    """One measurement a line, so that two runs diff well."""
    rows = ",\n".join(json.dumps(asdict(result)) for result in results)
    return f'{{"run": {json.dumps(run)},\n"rows": [\n{rows}\n]}}\n'
