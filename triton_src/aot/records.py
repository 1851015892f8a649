"""The folder of built cubins. Each has a record beside it, named for all that went into it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from triton.runtime.cache import triton_key

from aot import assembler, compiler
from aot.declaration import Kernel, Variant


@dataclass(frozen=True)
class Box:
    """How the compiler wants a Descriptor encoded."""

    sizes: list[int]  # outermost first
    swizzle: int  # a CUtensorMapSwizzle


@dataclass(frozen=True)
class Cubin:
    path: str
    arch: int
    shared_bytes: int
    registers: int  # of a thread
    min_driver: int  # as cuDriverGetVersion counts: 12000 is CUDA 12.0
    waits: bool  # it waits for the stream's earlier work itself, so it may be launched early
    boxes: list[Box]  # one for each descriptor, in order


@cache
def _tools(ptx_arch: int) -> str:
    """A digest of every program that stands between Triton's IR and a record."""
    digest = hashlib.sha256(triton_key().encode())
    for path in (assembler.ptxas(ptx_arch), compiler.__file__, assembler.__file__, __file__):
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def fingerprint(kernel: Kernel, variant: Variant, ptx_arch: int) -> str:
    """Changes with everything that the variant's cubins depend on, and not with a comment."""
    inputs = compiler.describe(kernel, variant, ptx_arch) + _tools(ptx_arch)
    return hashlib.sha256(inputs.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Folder:
    path: Path
    host: int | None  # for tests: the GPU that the cubins are assembled for

    def _name(self, arch: int) -> str:
        return f"sm_{arch}" + (f"_on_{self.host}" if self.host else "")

    def record(self, symbol: str, arch: int, fingerprint: str) -> Path:
        return self.path / f"{symbol}.{self._name(arch)}.{fingerprint}.json"

    def prune(self, archs: Collection[int], current: Collection[Path]) -> None:
        """Deletes outdated builds. Other architectures' stay, for when they are wanted again."""
        stems = {record.stem for record in current}
        for arch in archs:
            for path in self.path.glob(f"*.{self._name(arch)}.*"):
                if path.stem not in stems:
                    path.unlink()


def build(
    kernel: Kernel, variant: Variant, ptx_arch: int, records: Mapping[int, Path], host: int | None
) -> None:
    """Compiles the variant once, and assembles its PTX for each architecture in `records`."""
    compiled = compiler.compile_variant(kernel, variant, ptx_arch)
    metadata, waits = compiled.metadata, "griddepcontrol.wait" in compiled.asm["ptx"]
    described = metadata.tensordesc_meta or []
    boxes = [Box(list(each["block_size"]), each["swizzle"]) for each in described]
    for arch, record in records.items():
        image = record.with_suffix(".cubin")
        assembler.assemble(compiled, arch, host, image)
        resources = (metadata.shared, assembler.checked_registers(image, arch, metadata))
        cubin = Cubin(image.name, arch, *resources, assembler.min_driver(arch), waits, boxes)
        # The record appears last and whole, so an interrupted build leaves nothing that looks done.
        draft = record.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(cubin)))
        draft.replace(record)


def load(record: Path) -> Cubin:
    fields = json.loads(record.read_text())
    fields["path"] = str(record.with_name(fields["path"]))
    fields["boxes"] = [Box(**box) for box in fields["boxes"]]
    return Cubin(**fields)
