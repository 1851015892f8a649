"""A profile's text, which csrc/runtime/profile_format.cpp reads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from gems import _C

VERSION = 1
DEFAULT = "default"

Rates = Mapping[str, Sequence[float]]  # by name, in the order of _C.TERMS


def text(gpu: _C.Facts, rates: Rates) -> str:
    head = [
        f"gems-profile {VERSION}",
        f"gpu {gpu.name}",
        f"arch {gpu.arch}",
        f"megahertz {gpu.megahertz:.0f}",
        f"gigabytes_per_second {gpu.gigabytes_per_second:.0f}",
        f"l2_bytes {gpu.l2_bytes:.0f}",
        " ".join(["terms", *_C.TERMS]),
    ]
    lines = (" ".join([name, *(f"{x:.3g}" for x in rates[name])]) for name in sorted(rates))
    return "\n".join([*head, *lines, "end", ""])


def fallbacks(name: str) -> list[str]:
    """The entries that may price a name, from its own to the default."""
    words = name.split("_")
    own = ["_".join(words[:count]) for count in range(len(words), 0, -1)]
    return own if name == DEFAULT else [*own, DEFAULT]


def look_up(rates: Rates, name: str) -> Sequence[float]:
    return next(rates[entry] for entry in fallbacks(name) if entry in rates)


@contextlib.contextmanager
def in_force(profile: str, gpu: _C.Facts) -> Iterator[None]:
    """Prices every call by that text, as on that GPU."""
    _C.force_profile(profile, gpu)
    try:
        yield
    finally:
        _C.force_profile()
