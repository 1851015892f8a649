"""Loads libgems.so, after checking that it was built for the torch in this process."""

from __future__ import annotations

from pathlib import Path

import torch

_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir <the gems source folder>"

control = 0  # the address of the functions behind gems._C; see csrc/control/table.h


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def load() -> str:
    """Registers the operators, and returns gems' version."""
    global control
    try:
        from gems._build import TORCH_VERSION, VERSION
    except ModuleNotFoundError:
        raise ImportError(
            "gems is not built: run `make build` or `pip install .` in its source folder"
        ) from None
    # Loading would fail on some missing symbol, or succeed and crash later.
    if _minor(torch.__version__) != _minor(TORCH_VERSION):
        raise ImportError(
            f"gems was built for torch {_minor(TORCH_VERSION)}, but this is torch "
            f"{torch.__version__}. Install the wheel for this torch, or rebuild: {_REBUILD}"
        )
    torch.ops.load_library(str(Path(__file__).parent / "lib" / "libgems.so"))
    with torch._C._DisableTorchDispatch():
        control = torch.ops.gems._control()
    return f"{VERSION}+torch{_minor(TORCH_VERSION)}"
