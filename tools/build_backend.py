"""setuptools' build backend, with build requirements that follow the installed torch."""

from __future__ import annotations

from typing import Any

from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from find_torch import OLDEST, find_torch

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """An installed torch is used where it lies. Only where there is none is one fetched."""
    torch = find_torch()
    if torch is None:
        return [f"torch>={OLDEST[0]}.{OLDEST[1]}", "triton>=3.6"]
    return [torch.triton or "triton>=3.6"]


get_requires_for_build_editable = get_requires_for_build_wheel
