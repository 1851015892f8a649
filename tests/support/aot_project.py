"""A copy of the ahead-of-time compiler with one small kernel, and a home folder of its own."""

import re
import shutil

from support.processes import ROOT, python

KERNEL = """
from __future__ import annotations
import triton
import triton.language as tl
from aot.declaration import Kernel, Variant
from aot.parameters import Index, Pointer
from aot.dtypes import F32
from gems_kernels.common import helpers

@triton.jit
def fill(out: Pointer, count: Index, step: Index, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i * step, helpers.scaled(1.0) + helpers.SHIFT, i < count)

KERNELS = [Kernel(fill, [
    Variant("fast", {"out": F32}, {"BLOCK": 512}, 4,
            multiples={"out": 16}, equal={"step": 1}, index32=True),
    Variant("general", {"out": F32}, {"BLOCK": 128}, 4),
])]
"""
HELPERS = """
import triton
import triton.language as tl

SHIFT = tl.constexpr(3)

@triton.jit
def scaled(x):
    return 7 * x
"""


class Project:
    def __init__(self, folder, home=None):
        self.folder, self.out, self.home = folder, folder / "out", home or folder / "home"
        self.cache = self.home / ".cache" / "gems" / "cubins"
        shutil.copytree(ROOT / "triton_src" / "aot", folder / "aot")
        (folder / "gems_kernels" / "common").mkdir(parents=True)
        for package in ("gems_kernels", "gems_kernels/common"):
            (folder / package / "__init__.py").touch()

    def build(self, kernel=KERNEL, helpers=HELPERS, archs=(90,), arguments=(), **options):
        (self.folder / "gems_kernels" / "fill.py").write_text(kernel)
        (self.folder / "gems_kernels" / "common" / "helpers.py").write_text(helpers)
        options = {"HOME": self.home, "XDG_CACHE_HOME": "", "MAX_JOBS": 1} | options
        command = ("-B", "-m", "aot", "--archs", *archs, "--output", "out", *arguments)
        return python(*command, cwd=self.folder, **options)

    def work(self, *source, **options):
        """How many variants a build reads, and how many cubins it compiles."""
        report = self.build(*source, **options).stdout
        return tuple(map(int, re.findall(r"(\d+) (?:variants to read|to compile)", report)))

    def cubins(self):
        return {path.name: path.read_bytes() for path in self.out.glob("images/*")}
