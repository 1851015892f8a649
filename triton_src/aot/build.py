"""Compiles every declared variant that is out of date, and writes the C++ that embeds them."""

from __future__ import annotations

import argparse
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple, TypeVar

import triton

from aot import codegen, records
from aot.archs import SUPPORTED, ptx_arch
from aot.declaration import Kernel, Variant, declared_kernels

MODULES = declared_kernels()
VARIANTS: dict[str, tuple[Kernel, Variant]] = {
    kernel.symbol(variant): (kernel, variant)
    for kernels in MODULES.values()
    for kernel in kernels
    for variant in kernel.variants
}
Result = TypeVar("Result")


class Unit(NamedTuple):
    """One run of Triton, whose PTX may be assembled for several architectures."""

    symbol: str
    ptx_arch: int


Records = dict[Unit, dict[int, Path]]  # by architecture


def _fingerprint(unit: Unit) -> str:
    return records.fingerprint(*VARIANTS[unit.symbol], unit.ptx_arch)


def _build(unit: Unit, missing: dict[int, Path], host: int | None) -> None:
    records.build(*VARIANTS[unit.symbol], unit.ptx_arch, missing, host)


def _in_parallel(
    function: Callable[..., Result], arguments: Mapping[Unit, tuple[object, ...]]
) -> Iterator[tuple[Unit, Result]]:
    """`function(unit, *arguments[unit])` for each unit, in the order that they finish."""
    workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        jobs = {pool.submit(function, unit, *rest): unit for unit, rest in arguments.items()}
        for job in as_completed(jobs):
            unit = jobs[job]
            if error := job.exception():
                pool.shutdown(cancel_futures=True)
                raise RuntimeError(
                    f"cannot compile {unit.symbol} for sm_{unit.ptx_arch}"
                ) from error
            yield unit, job.result()


def _find_records(archs: list[int], folder: records.Folder) -> Records:
    units = [
        Unit(symbol, ptx)
        for symbol, (_, variant) in VARIANTS.items()
        for ptx in variant.archs
        if ptx in map(ptx_arch, archs)
    ]
    fingerprints = dict(_in_parallel(_fingerprint, dict.fromkeys(units, ())))
    return {
        unit: {
            arch: folder.record(unit.symbol, arch, fingerprints[unit])
            for arch in archs
            if ptx_arch(arch) == unit.ptx_arch
        }
        for unit in units
    }


def _build_missing(wanted: Records, host: int | None) -> None:
    missing = {
        unit: lacking
        for unit, paths in wanted.items()
        if (lacking := {arch: path for arch, path in paths.items() if not path.exists()})
    }
    count, total = (sum(map(len, each.values())) for each in (missing, wanted))
    print(f"cubins: {count} to compile, {total - count} up to date", flush=True)
    jobs = {unit: (lacking, host) for unit, lacking in missing.items()}
    for done, (unit, _) in enumerate(_in_parallel(_build, jobs), 1):
        archs = " ".join(f"sm_{arch}" for arch in missing[unit])
        print(f"[{done}/{len(missing)}] {unit.symbol} {archs}", flush=True)


def _write_if_changed(path: Path, text: str) -> None:
    """An untouched file spares the C++ that includes it a recompilation."""
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m aot", description=__doc__)
    parser.add_argument("--archs", type=int, nargs="+", required=True, choices=SUPPORTED)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="a folder of cubins that builds share")
    parser.add_argument("--host", type=int, help="for tests: run sm_80's PTX on this newer GPU")
    options = parser.parse_args()
    if options.host and options.archs != [80]:
        parser.error("--host needs --archs 80")
    folder = records.Folder((options.cache or options.output / "cubins").resolve(), options.host)
    sources = options.output / "kernels"
    for path in (folder.path, sources):
        path.mkdir(parents=True, exist_ok=True)

    print(f"Triton {triton.__version__}: reading {len(VARIANTS)} variants", flush=True)
    wanted = _find_records(options.archs, folder)
    _build_missing(wanted, options.host)
    if not options.cache:
        folder.prune(options.archs, [path for each in wanted.values() for path in each.values()])

    cubins: dict[str, list[records.Cubin]] = {}
    for unit, paths in wanted.items():
        cubins.setdefault(unit.symbol, []).extend(map(records.load, paths.values()))
    for module, kernels in MODULES.items():
        _write_if_changed(sources / f"{module}.h", codegen.header(kernels))
        _write_if_changed(sources / f"{module}.cpp", codegen.source(module, kernels, cubins))
    catalogue = codegen.catalogue(MODULES, options.archs, options.host, triton.__version__)
    _write_if_changed(options.output / "catalogue.cpp", catalogue)
