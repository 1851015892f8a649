"""setuptools' build backend, with build requirements that depend on the installed torch."""

from __future__ import annotations

import sys
from typing import Any

from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

import find_triton
from find_torch import OLDEST, find_torch, is_isolated_by_uv, torch_of_the_build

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
gems is compiled against the torch that it will run with, and uv has not let the build see one.

In a uv project, add this to pyproject.toml:

    [tool.uv.extra-build-dependencies]
    torch-gems = [{ requirement = "torch", match-runtime = true }]

With `uv pip`, install torch, activate its environment and try again. Where there is none to
activate, as with --system, run these, each with the options that you gave:

    uv pip install setuptools pybind11 cmake ninja pip
    uv pip install --no-build-isolation .
"""


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """An installed torch is used where it lies. Only where there is none is one fetched."""
    triton = find_triton.wanted()
    # Each torch requires a Triton of its own. So beside one, pip fetches ours later, apart.
    if torch_of_the_build():
        return ["pip"]
    if find_torch():
        return [f"triton=={triton}"] if isinstance(triton, str) else []
    if is_isolated_by_uv():  # it may have locked a torch that is not installed yet
        sys.exit(_HIDDEN_BY_UV)
    return [f"torch>={OLDEST[0]}.{OLDEST[1]}", "pip"]


get_requires_for_build_editable = get_requires_for_build_wheel
