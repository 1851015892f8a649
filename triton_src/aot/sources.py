"""The text of the kernels and of this package, as it was when the build began."""

from __future__ import annotations

import modulefinder
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[1]


def _read() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in _ROOT.rglob("[!.]*.py")}  # not editors' lock files


_TEXTS = _read()


def imported_by(*modules: str) -> list[bytes]:
    """The modules' own text, and that of all that they import from here."""
    finder = modulefinder.ModuleFinder([str(_ROOT)])
    for module in modules:
        finder.import_hook(module)
    files = (vars(found)["__file__"] for _, found in sorted(finder.modules.items()))
    return [_TEXTS[Path(file)] for file in files if file]


def check_unchanged() -> None:
    """Triton reads a kernel's file again as it compiles, so an edit now would poison the cache."""
    if _read() != _TEXTS:
        sys.exit(f"gems: a file in {_ROOT} changed during the build. Build again.")
