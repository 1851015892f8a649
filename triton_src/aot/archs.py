"""Which GPU architectures to build for. As a program, prints them for GEMS_ARCHS."""

from __future__ import annotations

import ctypes
import os
import re
import sys

# Compute capabilities, with the most shared memory in bytes that a block may use on every GPU
# that runs their cubins. sm_80 also serves 8.6 and 8.9, which have 99 KB.
SHARED_MEMORY = {
    arch: 1024 * kilobytes
    for arch, kilobytes in {80: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}.items()
}
SUPPORTED = tuple(SHARED_MEMORY)
USUAL = (80, 90, 100, 120)  # what a build that sees no GPU is for
HOPPER = (90,)  # for variants that need its features, or have shown their worth only there
NOT_HOPPER = tuple(arch for arch in SUPPORTED if arch not in HOPPER)

_SPELLING = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?(?:\+PTX)?", re.IGNORECASE)
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76  # CUdevice_attribute


def dotted(arch: int) -> str:
    return f"{arch // 10}.{arch % 10}"


def _serving(capability: int) -> int:
    """Cubins for 9.0 and later use features of that one architecture; 8.0's run on any 8.x."""
    return 80 if capability // 10 == 8 else capability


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
    arch = _serving(int(match[1] + match[2])) if match else None
    if arch is None or arch not in SUPPORTED:
        choices = ", ".join(map(dotted, SUPPORTED))
        raise ValueError(
            f"GEMS_ARCHS: cannot build for '{word}'; choose among {choices}. "
            "8.0 also serves 8.6 and 8.9, and older GPUs are not supported."
        )
    if word.upper().endswith("+PTX"):
        note = f"GEMS_ARCHS: gems ships no PTX, so '{word}' serves no GPU newer than its own"
        print(note, file=sys.stderr)
    return arch


def resolve(request: str) -> list[int]:
    """The architectures named; with none, the visible GPUs', and failing that the usual ones."""
    if words := re.findall(r"[^\s,;]+", request):
        return sorted({_parse(word) for word in words})
    visible = {_serving(capability) for capability in _visible_capabilities()}
    return sorted(visible.intersection(SUPPORTED) or USUAL)


if __name__ == "__main__":
    try:
        print(";".join(map(str, resolve(os.environ.get("GEMS_ARCHS", "")))))
    except ValueError as error:
        sys.exit(str(error))
