"""One variant, one architecture: Triton source to a checked cubin, with no GPU and no toolkit."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource

from aot.archs import SHARED_MEMORY
from aot.declaration import DEPENDENT_LAUNCH, Kernel, Leaf, Variant

SCRATCH_POINTERS = 2  # Triton appends these to the declared parameters
FIRST_ARCH_WITH_DEPENDENT_LAUNCH = 90


@dataclass(frozen=True)
class Cubin:
    path: str
    arch: int
    shared_bytes: int
    min_driver: int  # as cuDriverGetVersion counts: 12000 is CUDA 12.0
    waits: bool  # it waits for the stream's earlier work itself, so it may be launched early


def _multiple(variant: Variant, leaf: Leaf) -> int:
    return variant.multiples.get(leaf.name, leaf.dtype.size if leaf.dtype else 1)


def _source(kernel: Kernel, variant: Variant, arch: int) -> ASTSource:
    leaves = list(kernel.leaves(variant))
    named = dict(variant.constants)
    if DEPENDENT_LAUNCH in kernel.annotations:
        named[DEPENDENT_LAUNCH] = arch >= FIRST_ARCH_WITH_DEPENDENT_LAUNCH
    fixed = {leaf.path: variant.equal[leaf.name] for leaf in leaves if leaf.name in variant.equal}
    types = {leaf.path: "constexpr" if leaf.path in fixed else leaf.type for leaf in leaves}
    signature = kernel.nest(types) | dict.fromkeys(named, "constexpr")
    attributes = {
        leaf.path: [["tt.divisibility", multiple]]
        for leaf in kernel.passed(variant)
        if (multiple := _multiple(variant, leaf)) > 1
    }
    constants: dict[Any, int] = {**fixed}
    constants.update(named)
    # `repr` names the symbol; a function object of its own keeps that from the other variants.
    function = triton.jit(kernel.function.fn, repr=lambda _: kernel.symbol(variant))
    return ASTSource(function, signature, constants, attributes)


def _check(kernel: Kernel, variant: Variant, arch: int, compiled: Any) -> None:
    """Holds the compiler's output to what the launcher will assume."""
    where = f"{kernel.symbol(variant)} for sm_{arch}"
    entry = re.search(r"\.entry (\w+)\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    if not entry or entry[1] != kernel.symbol(variant):
        raise RuntimeError(f"{where}: the PTX has no entry of that name")
    found = [int(bits) for bits in re.findall(r"\.param \.[a-z](\d+)", entry[2])]
    expected = [32 if leaf.type == "i32" else 64 for leaf in kernel.passed(variant)]
    expected += [64] * SCRATCH_POINTERS
    if found != expected:
        raise RuntimeError(f"{where}: the PTX takes parameters of {found} bits, not {expected}")
    metadata = compiled.metadata
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        raise RuntimeError(f"{where}: needs scratch memory, which the launcher does not provide")
    if metadata.num_warps != variant.warps:
        raise RuntimeError(f"{where}: has {metadata.num_warps} warps, not {variant.warps}")
    if metadata.shared > SHARED_MEMORY[arch]:
        raise RuntimeError(f"{where}: needs {metadata.shared} bytes of shared memory")


def compile_variant(kernel: Kernel, variant: Variant, arch: int) -> Any:
    """Triton's compiled kernel, whose `asm` holds the cubin and each stage before it."""
    with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope():
        triton.knobs.cache.dir = cache
        triton.knobs.compilation.disable_line_info = True  # nearly half of a cubin
        compiled = triton.compile(
            _source(kernel, variant, arch),
            target=GPUTarget("cuda", arch, 32),
            options={"num_warps": variant.warps, "maxnreg": variant.registers},
        )
    _check(kernel, variant, arch, compiled)
    return compiled


def record_path(kernel: Kernel, variant: Variant, arch: int, folder: Path) -> Path:
    """Where a build is recorded. The name changes with everything that the cubin depends on."""
    tools = [
        Path(__file__).with_name(name).read_text() for name in ("compiler.py", "declaration.py")
    ]
    inputs = (kernel.function.cache_key, variant, triton.__version__, tools)
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return folder / f"{kernel.symbol(variant)}.sm_{arch}.{digest}.json"


def build(kernel: Kernel, variant: Variant, arch: int, record: Path) -> None:
    compiled = compile_variant(kernel, variant, arch)
    image = record.with_suffix(".cubin")
    image.write_bytes(compiled.asm["cubin"])
    toolkit_major = int(get_ptxas(arch).version.split(".")[0])
    waits = "griddepcontrol.wait" in compiled.asm["ptx"]
    cubin = Cubin(image.name, arch, compiled.metadata.shared, 1000 * toolkit_major, waits)
    # The record appears last and whole, so an interrupted build leaves nothing that looks done.
    draft = record.with_suffix(".draft")
    draft.write_text(json.dumps(asdict(cubin)))
    draft.replace(record)


def load(record: Path) -> Cubin:
    fields = json.loads(record.read_text())
    return Cubin(**fields | {"path": str(record.with_name(fields["path"]))})
