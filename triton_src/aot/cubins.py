"""A compiled variant for one architecture, with what the launcher must know about it."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from aot import assembler, compiler
from aot.declaration import Kernel, Variant


@dataclass(frozen=True)
class Box:
    """How the compiler wants a Descriptor encoded."""

    sizes: list[int]  # outermost first
    swizzle: int  # a CUtensorMapSwizzle


@dataclass(frozen=True)
class Cubin:
    image: bytes
    arch: int
    shared_bytes: int
    registers: int  # of a thread
    min_driver: int  # as cuDriverGetVersion counts: 12000 is CUDA 12.0
    waits: bool  # it waits for the stream's earlier work itself, so it may be launched early
    boxes: list[Box]  # one for each descriptor, in order

    def as_bytes(self) -> bytes:
        facts = asdict(self)
        image: bytes = facts.pop("image")
        return json.dumps(facts).encode() + b"\n" + image

    @classmethod
    def from_bytes(cls, data: bytes) -> Cubin:
        line, _, image = data.partition(b"\n")
        facts = json.loads(line)
        return cls(image, boxes=[Box(**box) for box in facts.pop("boxes")], **facts)


def build(
    kernel: Kernel, variant: Variant, ptx_arch: int, archs: Iterable[int], host: int | None
) -> list[Cubin]:
    """Compiles the variant once, and assembles its PTX for each of `archs`."""
    compiled = compiler.compile_variant(kernel, variant, ptx_arch)
    metadata, waits = compiled.metadata, "griddepcontrol.wait" in compiled.asm["ptx"]
    described = metadata.tensordesc_meta or []
    boxes = [Box(list(each["block_size"]), each["swizzle"]) for each in described]
    built = []
    with tempfile.TemporaryDirectory() as folder:
        for arch in archs:
            image = Path(folder, f"{kernel.symbol(variant)}.sm_{arch}.cubin")
            assembler.assemble(compiled, arch, host, image)
            resources = (metadata.shared, assembler.checked_registers(image, arch, metadata))
            driver = assembler.min_driver(arch)
            built.append(Cubin(image.read_bytes(), arch, *resources, driver, waits, boxes))
    return built
