"""Fits the built-in profiles to the sweeps in benchmarks/sweeps/. It needs no GPU."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from gems import _C
from gems._tuning import profiles, regret
from gems._tuning.fit import fit
from gems._tuning.records import Sweep

ROOT = Path(__file__).parents[1]
# Each sweep, and the one whose rates its fit starts from.
STARTS = {"h200": None, "h100": "h200", "sm80": "h200"}
MULTIPROCESSORS = 132  # of the GPUs that were swept
# The shared memory, warps and programs of one: an 8.6's for the sm_80 code, as csrc/runtime/target.cpp has it.
CAPACITIES = {90: (227 << 10, 64, 32), 80: (99 << 10, 48, 16)}
# Where the first fit starts: what Hopper's specifications suggest for each of _C.TERMS.
NOMINAL = [1, 2.2e-7, 2.2e-7, 1e-7, 0.02, 0.02, 4e-6, 1e-5, 3e-6, 5e-4, 1.2e-3, 0.4, 0.25, 3e-3]
GAIN = 1.05  # by which a variant must win somewhere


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


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.refit", description=__doc__).parse_args()
    fitted: dict[str | None, profiles.Rates] = {None: {profiles.DEFAULT: NOMINAL}}
    for name, start in STARTS.items():
        sweep = load(name)
        with replaying(sweep, profiles.text(sweep.gpu, fitted[start])):
            fitted[name] = fit(sweep.fitted, fitted[start], "cpu")
        profile_path(name).write_text(profile := profiles.text(sweep.gpu, fitted[name]))
        with replaying(sweep, profile):
            print(
                f"{name}, on the calls that were held out:\n{regret.Regret.of(sweep.held_out, 'cpu')}"
            )


if __name__ == "__main__":
    main()
