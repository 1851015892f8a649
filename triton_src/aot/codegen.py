"""The C++ for declared kernels: an argument struct, guards, a variant table, embedded cubins."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence

from aot.compiler import Cubin
from aot.declaration import MAX_DIMS, NARROW_LIMIT, WORDS, Kernel, Variant

BANNER = "// Generated from triton_src/kernels. Do not edit."


def _type_name(kernel: Kernel) -> str:
    return kernel.name.title().replace("_", "")


def _file(includes: Sequence[str], body: Sequence[str]) -> str:
    lines = [BANNER, *includes, "", "namespace gems::kernels {", "", *body, "}  // namespace", ""]
    return "\n".join(lines)


def _struct(kernel: Kernel) -> Iterator[str]:
    name = _type_name(kernel)
    words = sum(WORDS[parameter.kind] for parameter in kernel.parameters)
    yield f"struct {name} {{"
    yield "  struct Args {"
    yield from (f"    runtime::{p.kind} {p.name}{{}};" for p in kernel.parameters)
    yield "  };"
    yield f"  static_assert(sizeof(Args) == {words} * sizeof(int64_t));"
    yield "  struct Config {"
    yield from (f"    int64_t {constant.lower()};" for constant in kernel.constants)
    yield "  };"
    yield f"  static const c10::ArrayRef<runtime::Variant<{name}>> variants;"
    yield "};\n"


def header(kernels: Sequence[Kernel]) -> str:
    body = [line for kernel in kernels for line in _struct(kernel)]
    return _file(["#pragma once", '#include "runtime/kernel.h"'], body)


def guards(kernel: Kernel, variant: Variant) -> Iterator[str]:
    """C++ conditions on `args`, one for each thing that the variant was compiled to assume."""
    for leaf in kernel.leaves(variant):
        value = f"args.{leaf.name}"
        if leaf.dtype:
            types = ", ".join(f"c10::ScalarType::{name}" for name in leaf.dtype.scalar_types)
            yield f"{value}.holds({{{types}}})"
            if variant.narrow and leaf.name not in kernel.far:
                yield f"{value}.span < {NARROW_LIMIT}"
            value += ".address"
        if leaf.name in variant.equal:
            yield f"{value} == {variant.equal[leaf.name]}"
        elif leaf.type == "i32":
            yield f"{value} < {NARROW_LIMIT}"
        if leaf.name in variant.multiples:
            yield f"{value} % {variant.multiples[leaf.name]} == 0"
    for name, rank in variant.ranks.items():
        if rank < MAX_DIMS:
            yield f"args.{name}[{rank}].size == 0"


def _variant_data(kernel: Kernel, variant: Variant, cubins: Sequence[Cubin]) -> Iterator[str]:
    symbol = kernel.symbol(variant)
    for cubin in cubins:
        image = f"{symbol}_sm{cubin.arch}"
        directives = [".pushsection .rodata", ".balign 64", f".globl {image}", f".hidden {image}"]
        directives += [f"{image}:", f".incbin {json.dumps(cubin.path, ensure_ascii=False)}"]
        assembly = "\n".join([*directives, ".popsection"])
        yield f"asm({json.dumps(assembly, ensure_ascii=False)});"
        yield f'extern "C" const unsigned char {image}[];'
    yield f"static const runtime::Cubin {symbol}_cubins[] = {{"
    for cubin in cubins:
        facts = (
            f"{cubin.arch}, {cubin.min_driver}, {cubin.shared_bytes}, {str(cubin.waits).lower()}"
        )
        yield f"    {{{symbol}_sm{cubin.arch}, {facts}}},"
    yield "};"
    words = ", ".join(str(leaf.word) for leaf in kernel.passed(variant))
    yield f"static constexpr uint16_t {symbol}_words[] = {{{words}}};"
    yield f"static bool {symbol}_accepts(const {_type_name(kernel)}::Args& args) {{"
    yield "  return " + " &&\n         ".join(guards(kernel, variant)) + ";"
    yield "}\n"


def _table(kernel: Kernel) -> Iterator[str]:
    name = _type_name(kernel)
    yield f"static const runtime::Variant<{name}> {kernel.name}_variants[] = {{"
    for variant in kernel.variants:
        symbol = kernel.symbol(variant)
        program = f'"{symbol}", {variant.warps}, {symbol}_words, {symbol}_cubins'
        config = ", ".join(str(int(variant.constants[constant])) for constant in kernel.constants)
        narrow = str(variant.narrow).lower()
        yield f"    {{{{{program}}}, {{{config}}}, {narrow}, {symbol}_accepts}},"
    yield "};"
    table = f"c10::ArrayRef<runtime::Variant<{name}>>"
    yield f"const {table} {name}::variants{{{kernel.name}_variants}};\n"


def source(module: str, kernels: Sequence[Kernel], cubins: Mapping[str, Sequence[Cubin]]) -> str:
    """`cubins` holds each symbol's, one per architecture."""
    body: list[str] = []
    for kernel in kernels:
        for variant in kernel.variants:
            body += _variant_data(kernel, variant, cubins[kernel.symbol(variant)])
        body += _table(kernel)
    return _file([f'#include "kernels/{module}.h"'], body)


def catalogue(modules: Mapping[str, Sequence[Kernel]], archs: Sequence[int]) -> str:
    """Defines what runtime/kernel.h declares about the build as a whole."""
    kernels = [kernel for module in modules.values() for kernel in module]
    body = [
        f"static constexpr int archs[] = {{{', '.join(map(str, archs))}}};",
        "c10::ArrayRef<int> built_archs() { return archs; }\n",
        "std::vector<const runtime::Program*> all_programs() {",
        "  std::vector<const runtime::Program*> programs;",
        *(
            f"  for (const auto& each : {_type_name(kernel)}::variants) programs.push_back(&each);"
            for kernel in kernels
        ),
        "  return programs;",
        "}\n",
    ]
    return _file([f'#include "kernels/{module}.h"' for module in modules], body)
