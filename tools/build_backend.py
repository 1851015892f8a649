"""setuptools' build backend, with build requirements that depend on the installed torch."""

from __future__ import annotations

from typing import Any

from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

import find_triton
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
    triton = find_triton.wanted()
    if find_torch() is None:
        # Asked for together, Triton's version would choose torch's. So pip fetches it later, apart.
        return [f"torch>={OLDEST[0]}.{OLDEST[1]}", "pip"]
    return [f"triton=={triton}"] if isinstance(triton, str) else []


get_requires_for_build_editable = get_requires_for_build_wheel
