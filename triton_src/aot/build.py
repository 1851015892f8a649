"""Compiles every declared variant that the cache lacks, and writes the C++ that embeds them."""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple, TypeVar

import triton

from aot import codegen, cubins, fingerprints, manifest, sources
from aot.archs import SUPPORTED, ptx_arch
from aot.cache import Cache, default_folder
from aot.cubins import Cubin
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


def _fingerprint(unit: Unit) -> str:
    return fingerprints.of_variant(*VARIANTS[unit.symbol], unit.ptx_arch)


def _build(unit: Unit, archs: list[int], host: int | None) -> list[Cubin]:
    return cubins.build(*VARIANTS[unit.symbol], unit.ptx_arch, archs, host)


def _in_parallel(
    function: Callable[..., Result], arguments: Mapping[Unit, tuple[object, ...]]
) -> Iterator[tuple[Unit, Result]]:
    """`function(unit, *arguments[unit])` for each unit, in the order that they finish."""
    workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        jobs = {pool.submit(function, unit, *rest): unit for unit, rest in arguments.items()}
        try:
            for job in as_completed(jobs):
                sources.check_unchanged()
                unit = jobs[job]
                if error := job.exception():
                    raise RuntimeError(
                        f"cannot compile {unit.symbol} for sm_{unit.ptx_arch}"
                    ) from error
                yield unit, job.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _fingerprints(archs: list[int], cache: Cache) -> dict[Unit, str]:
    groups: dict[str, list[Unit]] = {}  # a module's units for one PTX, by their entry in the cache
    for module, kernels in MODULES.items():
        for ptx in sorted(set(map(ptx_arch, archs))):
            groups[f"{module}.sm_{ptx}.{fingerprints.of_module(module, ptx)}"] = [
                Unit(kernel.symbol(variant), ptx)
                for kernel in kernels
                for variant in kernel.variants
                if ptx in variant.archs
            ]
    known: dict[Unit, str] = {}
    changed = {}
    for name, units in groups.items():
        entry = json.loads(cache.get(name) or "{}")
        if all(unit.symbol in entry for unit in units):
            known |= {unit: entry[unit.symbol] for unit in units}
        else:
            changed[name] = units
    unread = [unit for units in changed.values() for unit in units]
    print(f"Triton {triton.__version__}: {len(unread)} variants to read", flush=True)
    known.update(_in_parallel(_fingerprint, dict.fromkeys(unread, ())))
    for name, units in changed.items():
        cache.put(name, json.dumps({unit.symbol: known[unit] for unit in units}).encode())
    return known


def _cubins(archs: list[int], host: int | None, cache: Cache) -> dict[str, dict[int, Cubin]]:
    """Each symbol's, by architecture."""
    known = _fingerprints(archs, cache)

    def entry(unit: Unit, arch: int) -> str:
        return f"{unit.symbol}.sm_{arch}{f'_on_{host}' if host else ''}.{known[unit]}"

    found: dict[str, dict[int, Cubin]] = {unit.symbol: {} for unit in known}
    missing: dict[Unit, list[int]] = {}
    for unit in known:
        for arch in (arch for arch in archs if ptx_arch(arch) == unit.ptx_arch):
            if data := cache.get(entry(unit, arch)):
                found[unit.symbol][arch] = Cubin.from_bytes(data)
            else:
                missing.setdefault(unit, []).append(arch)
    count, cached = (sum(map(len, each.values())) for each in (missing, found))
    print(f"cubins: {count} to compile, {cached} from {cache.folders[0]}", flush=True)
    jobs = {unit: (lacking, host) for unit, lacking in missing.items()}
    for done, (unit, built) in enumerate(_in_parallel(_build, jobs), 1):
        for cubin in built:
            found[unit.symbol][cubin.arch] = cubin
            cache.put(entry(unit, cubin.arch), cubin.as_bytes())
        names = " ".join(f"sm_{cubin.arch}" for cubin in built)
        print(f"[{done}/{len(missing)}] {unit.symbol} {names}", flush=True)
    return found


def _write_if_changed(path: Path, data: bytes) -> None:
    """An untouched file spares the C++ that includes it a recompilation."""
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)


def _write_images(
    found: Mapping[str, Mapping[int, Cubin]], folder: Path
) -> dict[str, dict[Path, Cubin]]:
    """The build's own copies, since another build may trim the cache before they are embedded.

    A name has its contents' digest: the compiler lists no dependency on a file that it embeds.
    """
    images: dict[str, dict[Path, Cubin]] = {symbol: {} for symbol in found}
    for symbol, by_arch in found.items():
        for arch, cubin in sorted(by_arch.items()):
            digest = hashlib.sha256(cubin.image).hexdigest()[:16]
            path = folder / f"{symbol}.sm_{arch}.{digest}.cubin"
            _write_if_changed(path, cubin.image)
            images[symbol][path] = cubin
    for outdated in set(folder.iterdir()).difference(*images.values()):
        outdated.unlink()
    return images


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m aot", description=__doc__)
    parser.add_argument("--archs", type=int, nargs="+", required=True, choices=SUPPORTED)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=default_folder(), help="shared by builds")
    parser.add_argument("--host", type=int, help="for tests: run sm_80's PTX on this newer GPU")
    options = parser.parse_args()
    if options.host and options.archs != [80]:
        parser.error("--host needs --archs 80")
    output = options.output.resolve()
    cache = Cache(*filter(None, [options.cache, output / "cache"]))
    for name in ("images", "kernels"):
        (output / name).mkdir(parents=True, exist_ok=True)

    images = _write_images(_cubins(options.archs, options.host, cache), output / "images")
    cache.trim()
    catalogue = codegen.catalogue(MODULES, options.archs, options.host, triton.__version__)
    built = {symbol: VARIANTS[symbol] for symbol in sorted(images)}
    texts = {
        "catalogue.cpp": catalogue,
        "images.cpp": codegen.images(images),
        "variants.json": manifest.text(built),
    }
    for module, kernels in MODULES.items():
        texts[f"kernels/{module}.h"] = codegen.header(kernels)
        texts[f"kernels/{module}.cpp"] = codegen.source(module, kernels, images)
    for name, text in texts.items():
        _write_if_changed(output / name, text.encode())
