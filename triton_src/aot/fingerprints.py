"""Digests of all that a cubin depends on, which name it in the cache.

A variant's is of the IR that the compiler is given, so no comment or other variant changes it.
Making that IR takes a tenth of a compilation, so the cache also remembers a module's fingerprints
under a digest of its source.
"""

from __future__ import annotations

import ast
import hashlib
from functools import cache
from pathlib import Path

from triton.runtime.cache import triton_key

from aot import assembler, compiler, cubins, sources
from aot.declaration import Kernel, Variant


def _digest(*parts: str | bytes) -> str:
    digests = (hashlib.sha256(x.encode() if isinstance(x, str) else x).digest() for x in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


@cache
def _tools(ptx_arch: int) -> str:
    """Every program that stands between Triton's IR and a cubin. Ours count without comments."""
    ours = (compiler.__file__, assembler.__file__, cubins.__file__)
    code = (ast.unparse(ast.parse(Path(file).read_bytes())) for file in ours)
    return _digest(triton_key(), assembler.ptxas(ptx_arch).read_bytes(), *code)


def of_variant(kernel: Kernel, variant: Variant, ptx_arch: int) -> str:
    return _digest(_tools(ptx_arch), compiler.describe(kernel, variant, ptx_arch))


def of_module(module: str, ptx_arch: int) -> str:
    """While this stays the same, so do the fingerprints of the module's variants."""
    return _digest(_tools(ptx_arch), *sources.imported_by(__name__, f"gems_kernels.{module}"))
