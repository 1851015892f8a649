"""The ahead-of-time compiler, and the choice of architectures and of torch."""

import importlib.util
import re
import shutil

import pytest
import torch

import build_backend
import find_torch
from aot import archs
from support.processes import ROOT, cmake, python

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

KERNEL = """
from __future__ import annotations
import triton
import triton.language as tl
from aot.declaration import Kernel, Variant
from aot.parameters import Index, Pointer
from aot.dtypes import F32

@triton.jit
def fill(out: Pointer, count: Index, step: Index, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i * step, 1.0, i < count)

KERNELS = [Kernel(fill, [
    Variant("fast", {"out": F32}, {"BLOCK": 512}, 4,
            multiples={"out": 16}, equal={"step": 1}, narrow=True),
    Variant("general", {"out": F32}, {"BLOCK": 128}, 4),
])]
"""


@pytest.mark.parametrize(
    "request_, expected",
    [
        *((spelling, [90]) for spelling in ("9.0", "90", "sm_90", "9.0a", "sm_90a", "compute_90")),
        ("9.0;8.0", [80, 90]),
        ("8.6, 8.9 sm_90a", [80, 90]),
        ("120;10.0;", [100, 120]),
        ("10.3 12.1", [103, 121]),
    ],
)
def test_architectures(request_, expected, capsys):
    assert archs.resolve(request_) == expected
    assert not capsys.readouterr().err


def test_asking_for_ptx_gets_a_note(capsys):
    assert archs.resolve("8.0 9.0+PTX") == [80, 90]
    assert "ships no PTX" in capsys.readouterr().err


@pytest.mark.parametrize("word", ["7.5", "9", "hopper", "9.0.0", "11.0", "+PTX"])
def test_bad_architectures(word):
    message = f"GEMS_ARCHS: cannot build for '{word}'; choose among 8.0"
    with pytest.raises(ValueError, match=re.escape(message)):
        archs.resolve(f"8.0;{word}")


@pytest.mark.parametrize(
    "visible, expected",
    [([89, 103, 75], [80, 103]), ([], [80, 90, 100, 120]), ([75], [80, 90, 100, 120])],
)
def test_default_architectures(visible, expected, monkeypatch):
    monkeypatch.setattr(archs, "_visible_capabilities", lambda: visible)
    assert archs.resolve(" ") == expected


@pytest.mark.parametrize(
    "variables, message",
    [
        ({"CXX": "no-such-compiler"}, "Install g++ 11 or newer, or set CXX"),
        ({"GEMS_ARCHS": "9,0"}, "cannot build for '9'; choose among 8.0, 9.0"),
    ],
)
def test_a_build_that_cannot_start_says_what_to_do(variables, message, tmp_path):
    done = cmake("-S", ROOT, "-B", tmp_path, check=False, **variables)
    assert done.returncode and message in " ".join(done.stderr.split())


def test_an_isolated_build_finds_the_installed_torch(tmp_path, monkeypatch):
    """pip hides the installed packages with a sitecustomize module on PYTHONPATH."""
    hide = "import sys; sys.path[:] = [p for p in sys.path if '-packages' not in p]"
    (tmp_path / "sitecustomize.py").write_text(hide)
    assert python("-c", "import torch", path=[tmp_path], check=False).returncode
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    assert find_torch.require_torch().root == torch.__path__[0]
    (requirement,) = build_backend.get_requires_for_build_wheel()
    assert requirement.startswith("triton")


@pytest.mark.parametrize(
    "requirement, expected",
    [
        ('triton==3.6.0; platform_system == "Linux"', "triton==3.6.0"),
        ("triton==3.7.0+git1a2b", None),
    ],
)
def test_the_triton_that_a_torch_pins(requirement, expected):
    assert find_torch.Torch("", "2.11.0", ["sympy", requirement]).triton == expected


@needs_triton
def test_only_what_changed_is_rebuilt_and_guards_follow_hints(tmp_path):
    shutil.copytree(ROOT / "triton_src" / "aot", tmp_path / "aot")
    (tmp_path / "gems_kernels").mkdir()
    (tmp_path / "gems_kernels" / "__init__.py").touch()
    header, source = (tmp_path / "out" / "kernels" / f"fill.{end}" for end in ("h", "cpp"))

    def build(text, check=True):
        (tmp_path / "gems_kernels" / "fill.py").write_text(text)
        arguments = ("-B", "-m", "aot", "--archs", "80", "90", "--output", "out")
        return python(*arguments, cwd=tmp_path, check=check)

    assert "4 to compile" in build(KERNEL).stdout
    for guard in (
        "out.address % 16 == 0",
        "step == 1",
        "count < 1073741824",
        "out.span < 1073741824",
    ):
        assert source.read_text().count(f"args.{guard}") == 1
    written = header.stat().st_mtime_ns
    assert "0 to compile" in build(KERNEL).stdout
    assert "2 to compile" in build(KERNEL.replace("128", "256")).stdout
    assert "4 to compile" in build(KERNEL.replace("1.0", "2.0")).stdout
    assert header.stat().st_mtime_ns == written
    assert len(list(tmp_path.glob("out/cubins/*.cubin"))) == 4
    product = "j = tl.arange(0, 16); x = tl.load(out + j[:, None] + step * tl.arange(0, 2048)); "
    product += "i = tl.dot(x, tl.trans(x + 1)).to(tl.int32)"
    too_large = build(KERNEL.replace("i = tl.arange(0, BLOCK)", product), check=False)
    assert re.search(r"gems_fill_\w+\.sm_.*: needs \d+ bytes of shared memory", too_large.stderr)
    mistyped = build(KERNEL.replace('{"step": 1}', '{"stride": 1}'), check=False)
    assert "gems_fill_fast: hints on unknown ['stride']" in mistyped.stderr


@needs_triton
def test_vector_variants_make_16_byte_accesses():
    """A lost hint changes no result, but costs most of the speed."""
    script = r"""
import re
from aot.compiler import compile_variant
from aot.declaration import declared_kernels

checked = 0
for kernel in sum(declared_kernels().values(), []):
    for variant in kernel.variants:
        vector = variant.constants.get("VECTOR") or variant.constants.get("OUT_VECTOR")
        if re.match("bf16(?!_[nt]t|_tn|.*tma)", variant.name) and vector == 8:
            reads = kernel.name in ("kron_backward", "kron_linear_backward", "mv")
            access = "ld" if reads else "st"
            ptx = compile_variant(kernel, variant, 90).asm["ptx"]
            assert re.search(access + r"\.global\.v4\.b32", ptx), kernel.symbol(variant)
            checked += 1
assert checked
"""
    python("-c", script, cwd=ROOT / "triton_src")
