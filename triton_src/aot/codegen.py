"""The C++ for declared kernels: an argument struct, guards, a variant table, embedded cubins."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from aot.cubins import Cubin
from aot.declaration import INDEX32_LIMIT, Kernel, Leaf, Variant
from aot.dtypes import TF32
from aot.parameters import DESCRIPTOR_RANK, MAX_DIMS, POINTER_WORDS, WORDS

BANNER = "// Generated from triton_src/gems_kernels. Do not edit."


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
            if leaf.is_descriptor:
                yield f"{value}.encodable()"
                value += ".data"
            yield f"{value}.holds({{{types}}})"
            if leaf.span:
                yield f"args.{leaf.span[0]} < {INDEX32_LIMIT}"
            value += ".address"
        if leaf.name in variant.equal:
            yield f"{value} == {variant.equal[leaf.name]}"
        elif leaf.type == "i32":
            yield f"{value} < {INDEX32_LIMIT}"
        if leaf.name in variant.multiples:
            yield f"{value} % {variant.multiples[leaf.name]} == 0"
    for name, rank in variant.ranks.items():
        if rank < MAX_DIMS:
            yield f"args.{name}[{rank}].size == 0"
    for name in kernel.absent(variant):
        if name not in variant.unused:
            yield f"args.{name}.data.address == 0"


def _words(kernel: Kernel, variant: Variant) -> tuple[list[int], list[tuple[int, Leaf]]]:
    """The word behind each of the cubin's parameters, and which parameters are descriptors."""
    words: list[int] = []
    descriptors = []
    for leaf in kernel.passed(variant):
        words.append(leaf.word)
        if leaf.is_descriptor:
            descriptors.append((len(words) - 1, leaf))
            words += (leaf.word + POINTER_WORDS + i for i in range(2 * DESCRIPTOR_RANK))
    return words, descriptors


def _braced(values: Iterable[object]) -> str:
    words = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
    return "{" + ", ".join(words) + "}"


def _image(symbol: str, cubin: Cubin) -> str:
    return f"{symbol}_sm{cubin.arch}"


def images(cubins: Mapping[str, Mapping[Path, Cubin]]) -> str:
    """Embeds the cubins. It needs no torch, so a library for several holds it once."""
    lines = [BANNER]
    for symbol, files in sorted(cubins.items()):
        for path, cubin in files.items():
            name, file = _image(symbol, cubin), json.dumps(str(path), ensure_ascii=False)
            directives = [".pushsection .rodata", ".balign 64", f".globl {name}", f".hidden {name}"]
            assembly = "\n".join([*directives, f"{name}:", f".incbin {file}", ".popsection"])
            lines.append(f"asm({json.dumps(assembly, ensure_ascii=False)});")
    return "\n".join([*lines, ""])


def _variant_data(kernel: Kernel, variant: Variant, cubins: Mapping[Path, Cubin]) -> Iterator[str]:
    symbol = kernel.symbol(variant)
    words, descriptors = _words(kernel, variant)
    for cubin in cubins.values():
        image = _image(symbol, cubin)
        yield f'extern "C" const unsigned char {image}[];'
        if cubin.boxes:
            pairs = zip(descriptors, cubin.boxes, strict=True)
            boxes = (
                _braced([at, _braced(box.sizes), box.swizzle, leaf.dtype == TF32])
                for (at, leaf), box in pairs
            )
            yield f"static constexpr runtime::Box {image}_boxes[] = {_braced(boxes)};"
    yield f"static const runtime::Cubin {symbol}_cubins[] = {{"
    for cubin in cubins.values():
        image = _image(symbol, cubin)
        facts = [cubin.arch, cubin.min_driver, cubin.shared_bytes, cubin.registers, cubin.waits]
        yield f"    {_braced([image, *facts, f'{image}_boxes' if cubin.boxes else '{}'])},"
    yield "};"
    yield f"static constexpr uint16_t {symbol}_words[] = {_braced(words)};"
    yield f"static bool {symbol}_accepts(const {_type_name(kernel)}::Args& args) {{"
    yield "  return " + " &&\n         ".join(guards(kernel, variant)) + ";"
    yield "}\n"


def _table(kernel: Kernel, variants: Sequence[Variant]) -> Iterator[str]:
    name = _type_name(kernel)
    if variants:
        yield f"static const runtime::Variant<{name}> {kernel.name}_variants[] = {{"
        for variant in variants:
            symbol = kernel.symbol(variant)
            program = [f'"{symbol}"', variant.warps, f"{symbol}_words", f"{symbol}_cubins"]
            config = (int(variant.constants[constant]) for constant in kernel.constants)
            entry = [_braced(program), _braced(config), variant.index32, f"{symbol}_accepts"]
            yield f"    {_braced(entry)},"
        yield "};"
    entries = f"{kernel.name}_variants" if variants else ""
    yield f"const c10::ArrayRef<runtime::Variant<{name}>> {name}::variants{{{entries}}};\n"


def source(
    module: str, kernels: Sequence[Kernel], cubins: Mapping[str, Mapping[Path, Cubin]]
) -> str:
    """`cubins` holds each symbol's, by their files. A variant with none is left out."""
    body: list[str] = []
    for kernel in kernels:
        built = [variant for variant in kernel.variants if kernel.symbol(variant) in cubins]
        for variant in built:
            body += _variant_data(kernel, variant, cubins[kernel.symbol(variant)])
        body += _table(kernel, built)
    return _file([f'#include "kernels/{module}.h"'], body)


def catalogue(
    modules: Mapping[str, Sequence[Kernel]], archs: Sequence[int], host: int | None, triton: str
) -> str:
    """Defines what runtime/kernel.h declares about the build as a whole."""
    kernels = [kernel for module in modules.values() for kernel in module]
    body = [
        f"static_assert(runtime::kIndex32Limit == {INDEX32_LIMIT});",
        f"static constexpr int archs[] = {{{', '.join(map(str, archs))}}};",
        "c10::ArrayRef<int> built_archs() { return archs; }",
        f"const char* triton_version() {{ return {json.dumps(triton)}; }}",
        f"int host_arch() {{ return {host or 0}; }}\n",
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
