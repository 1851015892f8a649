"""The ahead-of-time compiler: what it makes of the kernels."""

import importlib.util
import re
from pathlib import Path

import pytest

from find_triton import PINNED
from support.aot_project import KERNEL, Project
from support.processes import ROOT, python, run

if not importlib.util.find_spec("triton"):
    pytest.skip("needs Triton", allow_module_level=True)

import triton

TOOLS = Path(triton.__path__[0]) / "backends" / "nvidia" / "bin"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_guards_follow_hints(project):
    project.build()
    source = (project.out / "kernels" / "fill.cpp").read_text()
    guards = ("out.address % 16 == 0", "step == 1", "count < 1073741824", "out.span < 1073741824")
    for guard in guards:
        assert source.count(f"args.{guard}") == 1
    mistyped = project.build(KERNEL.replace('{"step": 1}', '{"stride": 1}'), check=False)
    assert "gems_fill_fast: hints on unknown ['stride']" in mistyped.stderr


def test_neither_the_folder_nor_the_users_variables_change_a_cubin(project, tmp_path):
    (ptxas := tmp_path / "ptxas").write_text("#!/bin/sh\necho release 99.0\n")
    ptxas.chmod(0o755)
    variables = {"TRITON_PTXAS_PATH": ptxas, "TRITON_PTXAS_BLACKWELL_PATH": ptxas}
    variables |= {"TRITON_INTERPRET": 1, "DISABLE_PTXAS_OPT": 1, "TRITON_OVERRIDE_ARCH": "sm86"}
    other, archs = Project(tmp_path / "other"), (80, 90, 120)
    project.build(archs=archs)
    other.build(archs=archs, **variables)
    assert len(project.cubins()) == 6 and other.cubins() == project.cubins()


@pytest.mark.thorough
def test_the_scalar_gradient_assembles_the_same_each_time(tmp_path):
    """Out of uniform registers, ptxas gives one of two cubins, as its heap's addresses fall."""
    script = r"""
from aot.build import VARIANTS
from aot.compiler import compile_variant

symbol = "gems_kron_linear_backward_f16_128x128x128_scalar_single"
print(compile_variant(*VARIANTS[symbol], 90).asm["ptx"])
"""
    source, image = tmp_path / "kernel.ptx", tmp_path / "kernel.cubin"
    source.write_text(python("-c", script, cwd=ROOT / "triton_src").stdout)
    images = set()
    for _ in range(8):
        run(TOOLS / "ptxas", "-arch=sm_90a", source, "-o", image)
        images.add(image.read_bytes())
    assert len(images) == 1


def test_every_gpu_but_hopper_gets_amperes_ptx(project):
    """Dependent launch would be in any PTX made for Blackwell itself."""
    kernel = KERNEL.replace("tl.constexpr):", "tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr):")
    kernel = kernel.replace("    i =", "    if DEPENDENT_LAUNCH: tl.extra.cuda.gdc_wait()\n    i =")
    progress = project.build(kernel, archs=(80, 87, 90, 100, 120)).stdout
    assert progress.count(" sm_80 sm_87 sm_100 sm_120\n") == progress.count(" sm_90\n") == 2
    source = (project.out / "kernels" / "fill.cpp").read_text()
    rows = re.findall(r"\{(\w+)_sm\d+, (\d+), (\d+), \d+, \d+, (\w+),", source)
    assert len(rows) == 10
    for symbol, arch, min_driver, waits in rows:
        assert waits == ("true" if arch == "90" else "false")
        (image,) = project.out.glob(f"images/{symbol}.sm_{arch}.*")
        listing = run(TOOLS / "cuobjdump", "--list-elf", image).stdout
        assert re.search(r"sm_(\d+)a?\.cubin$", listing.strip())[1] == arch
        assert min_driver == "12000" or triton.__version__ != PINNED


def test_a_kernel_that_does_not_fit_is_refused(project):
    product = "j = tl.arange(0, 16); x = tl.load(out + j[:, None] + step * tl.arange(0, 2048)); "
    product += "i = tl.dot(x, tl.trans(x + 1)).to(tl.int32)"
    kernel = KERNEL.replace("i = tl.arange(0, BLOCK)", product)
    too_large = project.build(kernel, archs=[80], check=False)
    assert re.search(r"gems_fill_\w+\.sm_.*: needs \d+ bytes of shared memory", too_large.stderr)


@pytest.mark.skipif(triton.__version__ != PINNED, reason="later releases prefer the last axis")
def test_lanes_run_along_the_rows_with_no_hint():
    """Across the rows the results would be the same, and several times slower."""
    script = r"""
import re
from aot.build import VARIANTS
from aot.compiler import compile_variant

for symbol, transposed in [
    ("gems_kron_tiled_bf16_4x512_scalar", "512x4"),
    ("gems_gather_b32_i64_2048x2_rank2", "2x2048"),
]:
    code = compile_variant(*VARIANTS[symbol], 90).asm["ttgir"]
    assert "convert_layout" not in code, symbol
    layouts = set(re.findall(rf"tt\.(?:load|store) .*<{transposed}x!tt\.ptr<\w+>, (#\w+)>", code))
    assert len(layouts) == 1, symbol
    assert re.search(rf"{layouts.pop()} = .*order = \[0, 1\]", code), symbol
"""
    python("-c", script, cwd=ROOT / "triton_src")


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.thorough)])
def test_vector_variants_make_16_byte_accesses(step):
    """A lost hint changes no result, but costs most of the speed. Each kernel has a turn."""
    script = rf"""
import re
from aot.compiler import compile_variant
from aot.declaration import declared_kernels

def has_vectors(variant):
    vector = variant.constants.get("VECTOR") or variant.constants.get("OUT_VECTOR")
    return re.match("bf16(?!_[nt]t|_tn|.*tma)", variant.name) and vector == 8

checked = 0
for kernel in sum(declared_kernels().values(), []):
    for variant in [*filter(has_vectors, kernel.variants)][::{step}]:
        reads = kernel.name in ("kron_backward", "kron_linear_backward", "mv")
        access = "ld" if reads else "st"
        ptx = compile_variant(kernel, variant, 90).asm["ptx"]
        assert re.search(access + r"\.global\.v4\.b32", ptx), kernel.symbol(variant)
        checked += 1
assert checked
"""
    python("-c", script, cwd=ROOT / "triton_src")
