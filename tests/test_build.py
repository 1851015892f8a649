"""The choice of architectures and of torch, and a build that cannot start."""

import re
import shutil

import pytest
import torch

import find_torch
from aot import archs
from support.processes import ROOT, cmake, python

VARIABLES = ("GEMS_ARCHS", "TORCH_CUDA_ARCH_LIST")


@pytest.mark.parametrize(
    "request_, expected",
    [
        *((spelling, [90]) for spelling in ("9.0", "90", "sm_90", "9.0a", "sm_90a", "compute_90")),
        ("9.0;8.0", [80, 90]),
        ("8.6, 8.9 sm_90a", [80, 90]),
        ("120;10.0;", [100, 120]),
        ("10.3 12.1", [100, 120]),
        ("10.0a;sm_103a;12.0f", [100, 120]),
        ("8.7;8.9", [80, 87]),
        ("Ampere;hopper", [80, 90]),
        ("Ada Blackwell Ampere+Tegra", [80, 87, 100, 120]),
        ("Common", [80, 90, 100, 120]),
        ("All", [80, 87, 90, 100, 120]),
    ],
)
@pytest.mark.parametrize("variable", VARIABLES)
def test_architectures(variable, request_, expected, capsys):
    assert archs.resolve({variable: request_}) == expected
    assert not capsys.readouterr().err


@pytest.mark.parametrize("own, expected", [("9.0", [90]), (" ", [80])])
def test_gems_own_variable_comes_first(own, expected):
    assert archs.resolve({"GEMS_ARCHS": own, "TORCH_CUDA_ARCH_LIST": "8.6"}) == expected


def test_asking_for_ptx_gets_a_note(capsys):
    assert archs.resolve({"GEMS_ARCHS": "8.0 9.0+PTX"}) == [80, 90]
    assert "ships no PTX" in capsys.readouterr().err


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize("word", ["7.5", "7.0+PTX", "sm_61", "Turing", "10.1", "11.0a"])
def test_what_gems_cannot_serve_is_skipped_unless_it_is_all(variable, word, capsys):
    assert archs.resolve({variable: f"{word};8.0;8.6;9.0"}) == [80, 90]
    (note,) = capsys.readouterr().err.splitlines()
    assert note.startswith(f"{variable}: skipping '{word}'")
    message = f"{variable}: gems has no kernels for any of '5.2 {word}'; set GEMS_ARCHS"
    with pytest.raises(ValueError, match=re.escape(message)):
        archs.resolve({variable: f"5.2 {word}"})


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize("word", ["9", "Hoper", "9.0.0", "9.5", "12.5", "7.9", "0.9", "+PTX"])
def test_a_typo_is_refused(variable, word):
    message = f"{variable}: '{word}' is not a GPU architecture; choose among 8.0"
    with pytest.raises(ValueError, match=re.escape(message)):
        archs.resolve({variable: f"8.0;{word}"})


@pytest.mark.parametrize(
    "visible, expected",
    [
        ([89, 103, 75], [80, 100]),
        ([87], [87]),
        ([], [80, 90, 100, 120]),
        ([75], [80, 90, 100, 120]),
    ],
)
def test_default_architectures(visible, expected, monkeypatch):
    monkeypatch.setattr(archs, "_visible_capabilities", lambda: visible)
    assert archs.resolve({}) == archs.resolve({"TORCH_CUDA_ARCH_LIST": "Auto"}) == expected


@pytest.mark.parametrize(
    "variables, message",
    [
        ({"CXX": "no-such-compiler"}, "Install g++ 11 or newer, or set CXX"),
        ({"GEMS_ARCHS": "9,0"}, "GEMS_ARCHS: '9' is not a GPU architecture"),
        ({"GEMS_ARCHS": "", "TORCH_CUDA_ARCH_LIST": "7.5"}, "no kernels for any of '7.5'"),
        ({"GEMS_TRITON": "newest"}, "GEMS_TRITON: 'newest' is neither a version"),
    ],
)
def test_a_build_that_cannot_start_says_what_to_do(variables, message, tmp_path):
    done = cmake("-S", ROOT, "-B", tmp_path, check=False, **variables)
    assert done.returncode and message in " ".join(done.stderr.split())


@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
@pytest.mark.parametrize(
    "folder, used", [("ccache", True), ("x" * 300, False)], ids=["good", "bad"]
)
def test_ccache_is_used_where_it_works(folder, used, tmp_path, monkeypatch):
    monkeypatch.delenv("CMAKE_CXX_COMPILER_LAUNCHER", raising=False)
    cmake("-S", ROOT, "-B", tmp_path, "-G", "Ninja", CCACHE_DIR=tmp_path / folder)
    rules = (tmp_path / "build.ninja").read_text()
    assert ("CCACHE_BASEDIR" in rules, "cmake_pch" in rules) == (used, not used)


def test_an_isolated_build_finds_the_installed_torch(tmp_path, monkeypatch):
    """pip hides the installed packages with a sitecustomize module on PYTHONPATH."""
    hide = "import sys; sys.path[:] = [p for p in sys.path if '-packages' not in p]"
    (tmp_path / "sitecustomize.py").write_text(hide)
    assert python("-c", "import torch", path=[tmp_path], check=False).returncode
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    assert find_torch.find_torch().root == torch.__path__[0]
