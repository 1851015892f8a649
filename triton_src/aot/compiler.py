"""One variant: Triton source to checked PTX, with no GPU and no toolkit."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from aot.declaration import DEPENDENT_LAUNCH, Kernel, Leaf, Variant
from aot.parameters import DESCRIPTOR_RANK

SCRATCH_POINTERS = 2  # Triton appends these to the declared parameters
FIRST_ARCH_WITH_DEPENDENT_LAUNCH = 90


def _multiple(variant: Variant, leaf: Leaf) -> int:
    natural = leaf.dtype.size if leaf.dtype and not leaf.is_descriptor else 1
    return variant.multiples.get(leaf.name, natural)


def _source(kernel: Kernel, variant: Variant, arch: int) -> ASTSource:
    leaves = list(kernel.leaves(variant))
    named: dict[str, int | None] = {**variant.constants, **dict.fromkeys(kernel.absent(variant))}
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
    constants: dict[Any, int | None] = {**fixed}
    constants.update(named)
    # `repr` names the symbol; a function object of its own keeps that from the other variants.
    function = triton.jit(kernel.function.fn, repr=lambda _: kernel.symbol(variant))
    return ASTSource(function, signature, constants, attributes)


def _bits(leaf: Leaf) -> list[int]:
    """A descriptor is the encoded map, as an array of bytes, then its sizes and strides."""
    if leaf.is_descriptor:
        return [8, *[32] * DESCRIPTOR_RANK, *[64] * DESCRIPTOR_RANK]
    return [32 if leaf.type == "i32" else 64]


def _check(kernel: Kernel, variant: Variant, arch: int, compiled: Any) -> None:
    """Holds the compiler's output to what the launcher will assume."""
    where = f"{kernel.symbol(variant)} for sm_{arch}"
    entry = re.search(r"\.entry (\w+)\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    if not entry or entry[1] != kernel.symbol(variant):
        raise RuntimeError(f"{where}: the PTX has no entry of that name")
    found = [int(bits) for bits in re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+)", entry[2])]
    expected = [bits for leaf in kernel.passed(variant) for bits in _bits(leaf)]
    expected += [64] * SCRATCH_POINTERS
    if found != expected:
        raise RuntimeError(f"{where}: the PTX takes parameters of {found} bits, not {expected}")
    metadata = compiled.metadata
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        raise RuntimeError(f"{where}: needs scratch memory, which the launcher does not provide")
    if metadata.num_warps != variant.warps:
        raise RuntimeError(f"{where}: has {metadata.num_warps} warps, not {variant.warps}")


def _options(kernel: Kernel, variant: Variant) -> dict[str, int | None]:
    return {
        "num_warps": variant.warps,
        "num_stages": variant.stages,
        "maxnreg": variant.registers,
        "debug": kernel.asserts,
        "sanitize_overflow": False,
    }


@contextmanager
def _settings(variant: Variant) -> Iterator[None]:
    """What Triton has no options for."""
    with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope():
        os.environ["DISABLE_MMA_V3"] = str(int(not variant.wgmma))
        os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"  # Triton 3.10 turns it off by default
        triton.knobs.cache.dir = cache
        triton.knobs.compilation.disable_line_info = True  # nearly half of a cubin
        yield


def describe(kernel: Kernel, variant: Variant, arch: int) -> str:
    """All that the compiler is given: the options, and the IR that its front end makes.

    Triton's own key for a function misses a constant that is read as `module.NAME`. The IR has
    every value that reaches the code, however it was spelt, and no comment or line number.
    """
    target, chosen = GPUTarget("cuda", arch, 32), _options(kernel, variant)
    with _settings(variant):
        backend, context = make_backend(target), ir.context()
        options = backend.parse_options(chosen)
        ir.load_dialects(context)
        backend.load_dialects(context)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        module = _source(kernel, variant, arch).make_ir(
            target, options, functions, modules, context
        )
        return f"{target} {chosen} {variant.wgmma}\n{module.str_nodebug()}"


def compile_variant(kernel: Kernel, variant: Variant, arch: int) -> Any:
    """Triton's compiled kernel, whose `asm` holds the cubin and each stage before it."""
    with _settings(variant):
        source, target = _source(kernel, variant, arch), GPUTarget("cuda", arch, 32)
        compiled = triton.compile(source, target, _options(kernel, variant))
    _check(kernel, variant, arch, compiled)
    return compiled
