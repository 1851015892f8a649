"""Fits the built-in profiles to the sweeps in benchmarks/sweeps/. It needs no GPU."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.idle import idle
from benchmarks.sweep import OTHER_WEIGHT
from gems import _C
from gems._tuning import profiles
from gems._tuning.fit import fit
from gems._tuning.records import Record, Sweep
from gems._tuning.regret import Regret, costs

ROOT = Path(__file__).parents[1]
# Each sweep, and the one whose rates its fit starts from.
STARTS = {"h200": None, "h100": "h200", "sm80": "h200"}
MULTIPROCESSORS = 132  # of the GPUs that were swept
# The shared memory, warps and programs of each. The sm_80 code was planned as for an 8.6.
CAPACITIES = {90: (227 << 10, 64, 32), 80: (99 << 10, 48, 16)}
# Where the first fit starts: what Hopper's specifications suggest for each of _C.TERMS.
NOMINAL = [1, 2.2e-7, 2.2e-7, 1e-7, 0.02, 0.02, 4e-6, 1e-5, 3e-6, 5e-4, 1.2e-3, 0.4, 0.25, 3e-3]
# Short fits follow the first. Each gives more weight to the calls that are still misjudged.
# More rounds, or more weight, trade one row for another and then fit the other calls worse.
ROUNDS, ROUND_ITERATIONS, EMPHASIS = 2, 120, 2
MOST_ROW_REGRET, MOST_SLOWDOWN = 1.025, 1.1


def load(name: str) -> Sweep:
    return Sweep.load(ROOT / "benchmarks" / "sweeps" / f"{name}.json.xz")


def profile_path(name: str) -> Path:
    return ROOT / "profiles" / f"{name}.profile"


@contextlib.contextmanager
def replaying(sweep: Sweep, profile: str) -> Iterator[None]:
    """Plans calls on CPU tensors as for the GPU that was swept."""
    _C.set_hook(lambda launch: None, MULTIPROCESSORS, sweep.gpu.arch, *CAPACITIES[sweep.gpu.arch])
    try:
        with profiles.in_force(profile, sweep.gpu):
            yield
    finally:
        _C.set_hook(None)


def _emphasised(record: Record) -> Record:
    regret = Regret.of([record], "cpu")
    loses = record.weight > OTHER_WEIGHT and any(x > MOST_ROW_REGRET for x in regret.direct)
    is_slowed = any(x > MOST_SLOWDOWN for x in regret.routed)
    return replace(record, weight=EMPHASIS * record.weight) if loses or is_slowed else record


def fitted(sweep: Sweep, profile: str) -> str:
    records = sweep.fitted
    with replaying(sweep, profile):
        profile = profiles.text(sweep.gpu, fit(records, _C.profile(-1).rates, "cpu"))
    for _ in range(ROUNDS):
        with replaying(sweep, profile):
            records = [*map(_emphasised, records)]
            rates = fit(records, _C.profile(-1).rates, "cpu", ROUND_ITERATIONS)
        profile = profiles.text(sweep.gpu, rates)
    return profile


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.refit", description=__doc__).parse_args()
    texts: dict[str | None, str] = {}
    on_hopper = []
    for name, start in STARTS.items():
        sweep = load(name)
        first = texts.get(start) or profiles.text(sweep.gpu, {profiles.DEFAULT: NOMINAL})
        with replaying(sweep, first):
            before = Regret.of(sweep.held_out, "cpu")
        texts[name] = fitted(sweep, first)
        profile_path(name).write_text(texts[name])
        with replaying(sweep, texts[name]):
            after = Regret.of(sweep.held_out, "cpu")
            if sweep.gpu.arch == 90:
                compared = (x for x in sweep.fitted + sweep.held_out if not x.contest)
                on_hopper += [costs(x, x.choice("cpu")) for x in compared]
        print(f"{name}, on {len(sweep.held_out)} calls that were not fitted")
        print(f"with {start or 'nominal'} rates:\n{before}\nwith its own:\n{after}")
    print("Variants that never win on Hopper:", *idle(on_hopper, _C.symbols(90)) or ["none"])


if __name__ == "__main__":
    main()
