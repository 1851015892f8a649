"""The choice of architectures and of torch, and a build that cannot start."""

import re
import shutil

import pytest
import torch

import find_torch
from aot import archs
from support.processes import ROOT, cmake, python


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
    ],
)
def test_architectures(request_, expected, capsys):
    assert archs.resolve(request_) == expected
    assert not capsys.readouterr().err


def test_asking_for_ptx_gets_a_note(capsys):
    assert archs.resolve("8.0 9.0+PTX") == [80, 90]
    assert "ships no PTX" in capsys.readouterr().err


@pytest.mark.parametrize("word", ["7.5", "9", "hopper", "9.0.0", "10.1", "11.0", "+PTX"])
def test_bad_architectures(word):
    message = f"GEMS_ARCHS: cannot build for '{word}'; choose among 8.0"
    with pytest.raises(ValueError, match=re.escape(message)):
        archs.resolve(f"8.0;{word}")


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
    assert archs.resolve(" ") == expected


@pytest.mark.parametrize(
    "variables, message",
    [
        ({"CXX": "no-such-compiler"}, "Install g++ 11 or newer, or set CXX"),
        ({"GEMS_ARCHS": "9,0"}, "cannot build for '9'; choose among 8.0, 8.7, 9.0"),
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
    assert find_torch.require_torch().root == torch.__path__[0]
