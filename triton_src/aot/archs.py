"""Which GPU architectures to build for. As a program, prints them."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Mapping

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

_VARIABLES = ("GEMS_ARCHS", "TORCH_CUDA_ARCH_LIST")  # the first that is set counts
# The names that torch's builds take.
_NAMES: dict[str, tuple[int, ...]] = {
    "kepler": (35,),
    "kepler+tesla": (37,),
    "maxwell": (50, 52),
    "maxwell+tegra": (53,),
    "pascal": (60, 61),
    "volta": (70,),
    "volta+tegra": (72,),
    "turing": (75,),
    "ampere": (80,),
    "ampere+tegra": (87,),
    "ada": (89,),
    "hopper": (90,),
    "blackwell": (100, 120),
    "blackwell+tegra": (110,),
    "rubin": (107,),
    "common": USUAL,
    "all": SUPPORTED,
}
_VISIBLE = ("auto", "native")
# Every architecture that exists. Any other number is a typo.
_REAL = {30, 32, 62, 86, 88, 101, 103, 121}.union(*_NAMES.values())
_CHOICES = "8.0 (which serves 8.6 and 8.9), 8.7, 9.0, 10.0 (10.3) and 12.0 (12.1)"
_SPELLING = re.compile(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?")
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


def _for_this_machine() -> set[int]:
    """The visible GPUs', and failing that the usual ones."""
    return set(map(serving, _visible_capabilities())).intersection(SUPPORTED) or set(USUAL)


def _parse(variable: str, word: str) -> set[int]:
    """Those that would serve what a word names, whether or not gems has them."""
    name = word.lower().removesuffix("+ptx")
    if name in _VISIBLE:
        return _for_this_machine()
    if name in _NAMES:
        return set(map(serving, _NAMES[name]))
    match = _SPELLING.fullmatch(name)
    if match and (capability := int(match[1] + match[2])) in _REAL:
        return {serving(capability)}
    raise ValueError(
        f"{variable}: '{word}' is not a GPU architecture; choose among {_CHOICES}, "
        "or names such as Ampere, Hopper and All"
    )


def resolve(environment: Mapping[str, str]) -> list[int]:
    """The architectures to build. What is asked for and will not be served gets a note."""
    for variable in _VARIABLES:
        if words := re.findall(r"[^\s,;]+", environment.get(variable, "")):
            break
    else:
        return sorted(_for_this_machine())
    served = {word: _parse(variable, word).intersection(SUPPORTED) for word in words}
    if not any(served.values()):
        raise ValueError(
            f"{variable}: gems has no kernels for any of '{environment[variable]}'; "
            f"set GEMS_ARCHS to some of {_CHOICES}"
        )
    for word, archs in served.items():
        if not archs:
            note = f"skipping '{word}', for which gems has no kernels; such a GPU gets PyTorch's"
            print(f"{variable}: {note}", file=sys.stderr)
        elif word.upper().endswith("+PTX"):
            note = f"gems ships no PTX, so '{word}' serves no GPU newer than its own"
            print(f"{variable}: {note}", file=sys.stderr)
    return sorted(set().union(*served.values()))


if __name__ == "__main__":
    try:
        print(";".join(map(str, resolve(os.environ))))
    except ValueError as error:
        sys.exit(str(error))
