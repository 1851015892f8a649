"""The kernel variants in this build, as triton_src/aot/manifest.py recorded them."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from gems._precision import set_fp32_precision

# By their names in triton_src/aot/dtypes.py. For elements that are only moved, any of that size.
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
_DTYPES |= {"tf32": torch.float32, "c64": torch.complex64, "c128": torch.complex128}
_DTYPES |= {"i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64}
_DTYPES |= {"b8": torch.uint8, "b16": torch.float16, "b32": torch.float32, "b64": torch.float64}
_DTYPES |= {"b128": torch.complex128}


@dataclass(frozen=True)
class Variant:
    symbol: str
    kernel: str
    dtypes: Mapping[str, torch.dtype]  # of each tensor parameter that it uses
    constants: Mapping[str, int]
    ranks: Mapping[str, int]
    index32: bool
    tf32: bool

    @property
    def precision(self) -> str:
        """Of fp32 products: the one under which plans may take it."""
        return "tf32" if self.tf32 else "fast" if self.constants.get("PLANES") == 2 else "exact"

    @property
    def dtype(self) -> torch.dtype:
        """Of its call's result: that of its first tensor, unless it sees only an index."""
        name, first = next(iter(self.dtypes.items()))
        return torch.float32 if name == "index" else first

    @functools.cached_property
    def twins(self) -> Hashable:
        """What it shares with those that differ only in fp16 for bf16, or in the index's dtype."""
        kinds = {
            (x.itemsize, x.is_complex, x.is_floating_point)
            for name, x in self.dtypes.items()
            if name != "index"
        }
        facts = self.constants.items(), self.ranks.items(), self.dtypes, sorted(kinds)
        return self.kernel, self.index32, self.tf32, *map(tuple, facts)


@contextlib.contextmanager
def fp32_precision(name: str) -> Iterator[None]:
    """Sets both PyTorch's and gems' own, for "exact", "fast" or "tf32"."""
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32" if name == "tf32" else "ieee"
    try:
        with set_fp32_precision("fast" if name == "fast" else "exact"):
            yield
    finally:
        settings.fp32_precision = before


@functools.cache
def variants() -> dict[str, Variant]:
    """By symbol."""
    found = {}
    for symbol, facts in json.loads(
        (Path(__file__).parent / "lib/variants.json").read_text()
    ).items():
        names = facts.pop("dtypes")
        dtypes = {parameter: _DTYPES[name] for parameter, name in names.items()}
        found[symbol] = Variant(symbol, dtypes=dtypes, tf32="tf32" in names.values(), **facts)
    return found
