"""PTX to a cubin that is seen to fit its GPUs, with the ptxas that Triton brings."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends.nvidia.compiler import get_ptxas

from aot.archs import SHARED_MEMORY, ptx_arch

REGISTERS = 64 * 1024  # of a multiprocessor, on every architecture


def ptxas(arch: int) -> Path:
    """The one that goes with the PTX. Triton keeps a newer one for Blackwell's own."""
    return Path(get_ptxas(ptx_arch(arch)).path)


def min_driver(arch: int) -> int:
    """As cuDriverGetVersion counts. A cubin loads on any driver of its ptxas's major release."""
    return 1000 * int(get_ptxas(ptx_arch(arch)).version.split(".")[0])


def assemble(compiled: Any, arch: int, host: int | None, image: Path) -> None:
    """With a `host`, the cubin is for that newer GPU, so that tests can run arch's PTX there."""
    gpu = host or arch
    if gpu == compiled.metadata.target.arch:
        image.write_bytes(compiled.asm["cubin"])
        return
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
        source.write(compiled.asm["ptx"])
        source.flush()
        subprocess.run([ptxas(arch), f"-arch=sm_{gpu}", source.name, "-o", image], check=True)


def checked_registers(image: Path, arch: int, metadata: Any) -> int:
    """A thread's registers, once the cubin is seen to fit every GPU that runs it."""
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", str(image)]
    found = re.search(r"REG:(\d+).*SHARED:(\d+)", subprocess.check_output(command, text=True))
    if not found:
        raise RuntimeError(f"cuobjdump gives no resources for {image.name}")
    registers, shared = int(found[1]), int(found[2]) + metadata.shared
    reserved = 1024 if arch >= 90 else 0  # for the driver, and counted in what the cubin declares
    if shared > SHARED_MEMORY[arch] + reserved:
        raise RuntimeError(f"{image.name}: needs {shared} bytes of shared memory")
    if registers * metadata.num_warps * 32 > REGISTERS:
        raise RuntimeError(f"{image.name}: {metadata.num_warps} warps need {registers} registers")
    return registers
