"""The built variants as JSON, which python/gems/_variants.py reads where there is no Triton."""

from __future__ import annotations

import json
from collections.abc import Mapping

from aot.declaration import Kernel, Variant


def _facts(kernel: Kernel, variant: Variant) -> dict[str, object]:
    present = {parameter.name for parameter in kernel.parameters}.difference(kernel.absent(variant))
    return {
        "kernel": kernel.name,
        "dtypes": {name: dtype.name for name, dtype in variant.dtypes.items() if name in present},
        "constants": {name: int(value) for name, value in variant.constants.items()},
        "ranks": variant.ranks,
        "index32": variant.index32,
    }


def text(variants: Mapping[str, tuple[Kernel, Variant]]) -> str:
    """`variants` is by symbol."""
    return json.dumps({symbol: _facts(*declared) for symbol, declared in variants.items()})
