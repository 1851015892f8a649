"""setuptools' build backend, with build requirements that depend on the installed torch."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

import find_triton
from find_torch import OLDEST, Torch, find_torch, is_isolated_by_uv, torch_of_the_build

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_HIDDEN_BY_UV = """\
gems is compiled against the torch that it will run with, and uv does not tell a build which.

In a uv project, add this to pyproject.toml:

    [tool.uv.extra-build-dependencies]
    torch-gems = [{ requirement = "torch", match-runtime = true }]

With `uv pip`, install torch first and activate its environment. Leave out --upgrade and
--reinstall, which would change torch: `--reinstall-package torch-gems` builds gems again. With
--system or --python, run these instead, each with that option:

    uv pip install setuptools pybind11 cmake ninja pip
    uv pip install --no-build-isolation .
"""
_CHOOSING_AN_ENVIRONMENT = {"--system", "--python", "-p"}
_CHANGING_TORCH = {"torch", "--upgrade", "-U", "--reinstall", "--force-reinstall"}


def _uv_keeps(installed: Torch | None) -> bool:
    """Whether gems will run with the active environment's torch. uv resolves before it builds, so
    only its command line can tell."""
    command = Path(f"/proc/{os.getppid()}/cmdline").read_bytes()
    words = {word.partition("=")[0] for word in os.fsdecode(command).split("\0")}
    if "pip" not in words:  # a project has its lock; `uv build` makes a wheel that names its torch
        return "build" in words
    risks = _CHOOSING_AN_ENVIRONMENT | (set() if "--no-deps" in words else _CHANGING_TORCH)
    return installed is not None and not words & risks


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """An installed torch is used where it lies. Only where there is none is one fetched."""
    triton = find_triton.wanted()
    # Each torch requires a Triton of its own. So beside one, pip fetches ours later, apart.
    if torch_of_the_build():
        return ["pip"]
    installed = find_torch()
    if is_isolated_by_uv() and not _uv_keeps(installed):
        sys.exit(_HIDDEN_BY_UV)
    if installed:
        return [f"triton=={triton}"] if isinstance(triton, str) else []
    return [f"torch>={OLDEST[0]}.{OLDEST[1]}", "pip"]


get_requires_for_build_editable = get_requires_for_build_wheel
