"""The benchmark's figures as a table, as means and as JSON."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

CONTENDERS = ("gems", "eager", "compile")
# The order in which operators are shown. Any others follow them.
FIRST = ("kron", "outer", "mv", "mm", "addmm", "bmm", "baddbmm", "gather", "kron_linear")
LONG_US = 20


@dataclass(frozen=True)
class Measurement:
    op: str
    name: str
    arguments: str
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

    def lead(self) -> float:
        """gems' speed-up over the faster of its rivals."""
        rivals = (time for name, time in self.device_us.items() if name != "gems")
        return min(rivals) / self.device_us["gems"]


@dataclass(frozen=True)
class Limits:
    fill_bytes_per_us: int
    matrix_operations_per_us: int

    def __str__(self) -> str:
        memory, matrix = self.fill_bytes_per_us / 1e6, self.matrix_operations_per_us / 1e6
        return f"fills memory at {memory:.2f} TB/s and multiplies bf16 at {matrix:.0f} TFLOP/s"

    def floor(self, result: Measurement) -> float:
        """The microseconds that the nearer limit allows."""
        memory = result.bytes / self.fill_bytes_per_us
        return max(memory, result.operations / self.matrix_operations_per_us)

    def share(self, result: Measurement, contender: str = "gems") -> float:
        return self.floor(result) / result.device_us[contender]

    def mean_shares(self, results: Sequence[Measurement]) -> dict[str, float]:
        """Each contender's, over the rows that are too long for a launch to matter."""
        long = [result for result in results if self.floor(result) >= LONG_US]
        names = long[0].device_us if long else ()
        return {name: statistics.mean(self.share(x, name) for x in long) for name in names}


@dataclass(frozen=True)
class Run:
    gpu: str
    torch: str
    gems: str
    seed: int | None  # of drawn rows
    limits: Limits
    results: Sequence[Measurement]

    def as_json(self) -> str:
        """One measurement a line, so that two runs diff well."""
        fields = asdict(self)
        rows = ",\n".join(map(json.dumps, fields.pop("results")))
        return f'{{"run": {json.dumps(fields)},\n"rows": [\n{rows}\n]}}\n'

    @staticmethod
    def from_json(text: str) -> Run:
        found = json.loads(text)
        fields = found["run"] | {"limits": Limits(**found["run"]["limits"])}
        return Run(**fields, results=[Measurement(**row) for row in found["rows"]])

    @property
    def operators(self) -> list[str]:
        return _operators(self.results)

    @property
    def counted(self) -> list[Measurement]:
        """The rows that means are taken of: the listed ones, or all where they were drawn."""
        return [x for x in self.results if x.listed or self.seed is not None]


def _operators(results: Sequence[Measurement]) -> list[str]:
    found = [result.op for result in results]
    return [op for op in dict.fromkeys([*FIRST, *found]) if op in found]


def by_operator(results: Iterable[Measurement], backward: bool) -> dict[str, list[Measurement]]:
    chosen = [result for result in results if result.backward == backward]
    return {op: [x for x in chosen if x.op == op] for op in _operators(chosen)}


def mean_speed_up(group: Sequence[Measurement], contender: str = "gems") -> float:
    return statistics.geometric_mean(x.speed_up(contender) for x in group)


def mean_lead(group: Sequence[Measurement]) -> float:
    return statistics.geometric_mean(map(Measurement.lead, group))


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


def summary(run: Run) -> str:
    lines = ["device time, as geometric means: speed-up over eager, and lead over the faster rival"]
    for backward in (False, True):
        everything = by_operator(run.results, backward)
        for op, group in by_operator(run.counted, backward).items():
            names = (name for name in group[0].device_us if name != "eager")
            means = ", ".join(f"{name} {mean_speed_up(group, name):.2f}" for name in names)
            worst = min(everything[op], key=Measurement.speed_up)
            lines.append(
                f"  {op + ' +backward' * backward:23}{means}; lead {mean_lead(group):.2f};"
                f" lowest of all rows {worst.speed_up():.2f} ({worst.name})"
            )
    if shares := run.limits.mean_shares([x for x in run.counted if not x.backward]):
        figures = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        lines.append(f"share of the limit, forward, where it is {LONG_US} us or more: {figures}")
    return "\n".join(lines)
