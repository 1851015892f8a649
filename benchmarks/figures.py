"""Writes the README's chart and docs/results.md from the runs in benchmarks/results/."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import chart, report
from benchmarks.report import CONTENDERS, Measurement, Run

ROOT = Path(__file__).parents[1]
WEAK = 0.85  # a drawn case under this speed-up is listed
# Where cuBLAS is weak: patterns of op/name.
KINDS = {
    "fp32 `F.linear` under `enable()`": r"addmm/linear-[^+]*",
    'The same, `"fast"`': r"addmm/linear-.*\+fast",
    "bf16 `x @ x.mT` under `enable()`": r"mm/gram-[^+]*(?<!fp32)",
    "fp32 `x @ x.mT` under `enable()`": r"mm/gram-.*fp32",
    "Attention over odd lengths": r"bmm/odd-.*",
}


def _table(title: str, caption: str, header: str, rows: Iterable[Sequence[object]]) -> str:
    rule = "| ---" + " | ---:" * header.count("|") + " |"
    lines = (f"| {' | '.join(map(str, row))} |" for row in rows)
    table = "\n".join((f"| {header} |", rule, *lines))
    return "\n\n".join(filter(None, (title, caption, table)))


def _each(figures: Mapping[str, float], unit: float = 1) -> list[str]:
    return [f"{figures[name] / unit:.1f}" if name in figures else "" for name in CONTENDERS]


def _means(run: Run) -> Iterator[list[str]]:
    both = [report.by_operator(run.counted, backward) for backward in (False, True)]
    for op in both[0]:
        cells = [f"`{op}`"]
        for group in (groups.get(op) for groups in both):
            if group:
                means = (report.mean_speed_up(group, name) for name in ("gems", "compile"))
                cells += [f"{x:.2f}" for x in (*means, report.mean_lead(group))]
            else:
                cells += [""] * 3
        yield cells


def _shares(run: Run) -> Iterator[list[str]]:
    for label, backward in ("Forward", False), ("With backward", True):
        shares = run.limits.mean_shares([x for x in run.counted if x.backward == backward])
        yield [label, *(f"{shares[name]:.0%}" for name in CONTENDERS)]


def _times(run: Run, op: str) -> Iterator[list[str]]:
    for x in (x for x in run.results if x.op == op and not re.search(r"\+|host-cost", x.name)):
        share, extra = f"{run.limits.share(x):.0%}", _each(x.extra_bytes, 2**20)
        label = x.name + ", with backward" * x.backward
        yield [label, *_each(x.device_us), share, " / ".join(_each(x.wall_us)), " / ".join(extra)]


def _kinds(run: Run) -> Iterator[list[object]]:
    for (kind, pattern), backward in itertools.product(KINDS.items(), (False, True)):
        own = (x for x in run.results if re.fullmatch(pattern, f"{x.op}/{x.name}"))
        if group := [x for x in own if x.backward == backward]:
            gains = report.mean_speed_up(group), min(x.speed_up() for x in group)
            share = statistics.mean(map(run.limits.share, group))
            label = kind + ", with backward" * backward
            yield [label, len(group), *(f"{x:.2f}" for x in gains), f"{share:.0%}"]


def _spread(results: Sequence[Measurement]) -> Iterator[list[object]]:
    for backward in (False, True):
        for op, group in report.by_operator(results, backward).items():
            gains = [x.speed_up() for x in group]
            figures = (f"{x:.2f}" for x in (report.mean_speed_up(group), min(gains)))
            label = f"`{op}`" + ", with backward" * backward
            yield [label, len(group), *figures, sum(gain < WEAK for gain in gains)]


def _sections(run: Run, drawn: Run) -> Iterator[str]:
    yield (
        f"# Results\n\nOn an {run.gpu} with torch {run.torch}. The card {run.limits}.\n"
        "[Performance](performance.md) has the method. `make figures` writes this page from"
        " `benchmarks/results/`."
    )
    yield _table(
        "## Means",
        "Geometric means of device time: the speed-up over eager, and gems' lead over whichever of"
        " eager and\n`torch.compile` is faster on each row.",
        "Operator | gems | `torch.compile` | Lead | With backward: gems | `torch.compile` | Lead",
        _means(run),
    )
    caption = f"The mean share of the limit, on the rows where it is {report.LONG_US} µs or more:"
    yield _table("", caption, "Rows | gems | eager | `torch.compile`", _shares(run))

    header = "Rows | Count | Geometric mean over eager | Lowest | Mean share of the limit"
    yield _table("## Where cuBLAS is weak", "", header, _kinds(run))

    yield "## Rows\n\nWall time and extra memory are given as gems / eager / `torch.compile`."
    header = "Row | Device µs: gems | eager | `torch.compile` | Of the limit | Wall µs | Extra MiB"
    yield from (_table(f"### {op}", "", header, _times(run, op)) for op in run.operators)
    tiny = [x for x in run.results if x.name == "host-cost" and not x.backward]
    yield _table(
        "## Host cost",
        "Wall time of a call on a few hundred elements at most, from Python.",
        "Operator | gems, µs | eager, µs",
        ([f"`{x.op}`", *_each(x.wall_us)[:2]] for x in tiny),
    )

    header = f"Operator | Cases | Geometric mean | Lowest | Under {WEAK}"
    yield _table(
        "## Odd sizes and flipped matrices",
        "Speed-up over eager on the same rows with even sizes reduced by one, and with `mv`'s"
        " matrix stored\nthe other way round.",
        header,
        _spread([x for x in run.results if x.name.endswith(("+odd", "+flipped"))]),
    )
    caption = f"Speed-up over eager on the cases of seed {drawn.seed}, which no tuning has seen."
    yield _table("## Drawn cases", caption, header, _spread(drawn.results))
    if weak := [x for x in drawn.results if x.speed_up() < WEAK]:
        yield _table(
            "",
            f"The cases under {WEAK}. Strides follow a slash.",
            "Case | gems, µs | eager, µs",
            (
                [f"`{x.op} {x.arguments}`{', with backward' * x.backward}", *_each(x.device_us)[:2]]
                for x in weak
            ),
        )


def files() -> dict[Path, str]:
    names = ("h200.json", "h200-drawn.json")
    run, drawn = (Run.from_json((ROOT / "benchmarks/results" / x).read_text()) for x in names)
    page = "\n\n".join(_sections(run, drawn)) + "\n"
    return {ROOT / "docs/results.md": page, ROOT / "docs/speed.svg": chart.draw(run)}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
