"""GEMS_LOG's line for each rewrite."""

from __future__ import annotations

import os
import sys

from torch import Tensor


def describe(op: str, *arguments: Tensor | str) -> str:
    def text(x: Tensor | str) -> str:
        return x if isinstance(x, str) else f"{str(x.dtype).removeprefix('torch.')}{[*x.shape]}"

    return f"{op}({', '.join(map(text, arguments))})"


def log(call: str, outcome: str) -> None:
    if os.environ.get("GEMS_LOG", "") not in ("", "0"):
        print(f"[gems] compile: {call} -> {outcome}", file=sys.stderr)
