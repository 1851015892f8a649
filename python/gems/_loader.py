"""Loads libgems.so, after checking that it was built for the torch in this process."""

from __future__ import annotations

import re
from pathlib import Path

import torch

control = 0  # the address of the functions behind gems._C; see csrc/control/table.h


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _is_release(version: str) -> bool:
    """Nightlies and NVIDIA's builds bear the next minor's number, and need not have its ABI."""
    return not re.match(r"[\d.]+(a|dev)", version)


def _serves(built: str, running: str) -> bool:
    return _minor(built) == _minor(running) and (_is_release(running) or not _is_release(built))


def _refusal(built: list[str]) -> ImportError:
    oldest, newest = _minor(built[0]), _minor(built[-1])
    kind = "" if _is_release(torch.__version__) else ", a pre-release with an ABI of its own"
    return ImportError(
        f"gems was built for torch {oldest if oldest == newest else f'{oldest} to {newest}'}, but "
        f"this is torch {torch.__version__}{kind}. To build gems for it, run in gems' source "
        "folder `pip install --force-reinstall --no-deps --no-cache-dir .` or `uv pip install "
        f"--reinstall-package torch-gems .`. To change torch, run `pip install torch=={built[-1]}`"
    )


def load() -> str:
    """Registers the operators, and returns gems' version."""
    global control
    try:
        from gems._build import TORCH_VERSIONS, VERSION
    except ImportError:
        raise ImportError(
            "gems is not built: run `make build` or `pip install .` in its source folder"
        ) from None
    # Loading would fail on some missing symbol, or succeed and crash later.
    if not any(_serves(built, torch.__version__) for built in TORCH_VERSIONS):
        raise _refusal(TORCH_VERSIONS)
    torch.ops.load_library(str(Path(__file__).parent / "lib" / "libgems.so"))
    if not hasattr(torch.ops.gems, "_control"):  # csrc/chooser has printed what this torch lacks
        raise _refusal(TORCH_VERSIONS)
    with torch._C._DisableTorchDispatch():
        control = torch.ops.gems._control()
    return f"{VERSION}+torch{_minor(torch.__version__)}"
