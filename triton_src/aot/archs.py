"""Which GPU architectures to build for. As a program, prints them for GEMS_ARCHS."""

from __future__ import annotations

import ctypes
import os
import re
import sys

# The architectures that cubins are assembled for, with the most shared memory in bytes that a
# block may use on every GPU that runs them. sm_80 also serves 8.6 and 8.9, which have 99 KB.
SHARED_MEMORY = {
    arch: 1024 * kilobytes
    for arch, kilobytes in {80: 99, 87: 163, 90: 227, 100: 227, 120: 99}.items()
}
SUPPORTED = tuple(SHARED_MEMORY)
USUAL = (80, 90, 100, 120)  # what a build that sees no GPU is for
TEGRA = (87, 101)  # these load no other GPU's cubins

# Triton makes PTX for two architectures alone, since the tests can run both on Hopper. A variant's
# `archs` is one of these three.
HOPPER = (90,)  # for variants that need its features, or have shown their worth only there
NOT_HOPPER = (80,)
EVERY_GPU = NOT_HOPPER + HOPPER

_SPELLING = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?(?:\+PTX)?", re.IGNORECASE)
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76  # CUdevice_attribute


def dotted(arch: int) -> str:
    return f"{arch // 10}.{arch % 10}"


def ptx_arch(arch: int) -> int:
    """The architecture of the PTX that `arch`'s cubins are assembled from."""
    return 90 if arch == 90 else 80


def serving(capability: int) -> int:
    """Whose cubins run on a GPU. Only Hopper's are tied to one minor version, by sm_90a."""
    major = capability // 10
    return 10 * major if major in (8, 10, 12) and capability not in TEGRA else capability


def _visible_capabilities() -> list[int]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []

    def attribute(which: int, device: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), which, device)
        return value.value

    devices = range(count.value)
    return [10 * attribute(_MAJOR_ATTRIBUTE, d) + attribute(_MINOR_ATTRIBUTE, d) for d in devices]


def _parse(word: str) -> int:
    match = _SPELLING.fullmatch(word)
    arch = serving(int(match[1] + match[2])) if match else None
    if arch is None or arch not in SUPPORTED:
        choices = ", ".join(map(dotted, SUPPORTED))
        raise ValueError(
            f"GEMS_ARCHS: cannot build for '{word}'; choose among {choices}. "
            "8.0 also serves 8.6 and 8.9, 10.0 serves 10.3, and 12.0 serves 12.1."
        )
    if word.upper().endswith("+PTX"):
        note = f"GEMS_ARCHS: gems ships no PTX, so '{word}' serves no GPU newer than its own"
        print(note, file=sys.stderr)
    return arch


def resolve(request: str) -> list[int]:
    """The architectures named; with none, the visible GPUs', and failing that the usual ones."""
    if words := re.findall(r"[^\s,;]+", request):
        return sorted({_parse(word) for word in words})
    visible = {serving(capability) for capability in _visible_capabilities()}
    return sorted(visible.intersection(SUPPORTED) or USUAL)


if __name__ == "__main__":
    try:
        print(";".join(map(str, resolve(os.environ.get("GEMS_ARCHS", "")))))
    except ValueError as error:
        sys.exit(str(error))
