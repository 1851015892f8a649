"""libgems.so and its CMake package, in programs that have no Python.

GEMS_CMAKE_DIR names another package to test, such as one that `cmake --install` wrote.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch

from support import DEVICE, ON_GPU
from support.processes import ROOT, cmake, python, run

pytestmark = pytest.mark.xdist_group("cpp")  # so that the programs are built once
compiles = pytest.mark.thorough  # CI runs these on the installed wheel


@pytest.fixture(scope="module")
def package():
    return Path(
        os.environ.get("GEMS_CMAKE_DIR") or python("-m", "gems", "--cmake-dir").stdout.strip()
    )


@pytest.fixture(scope="module")
def library(package):
    return package.parents[1] / "libgems.so"


def build(source, folder, package):
    cmake("-S", ROOT / source, "-B", folder, f"-Dgems_DIR={package}")
    cmake("--build", folder, "--parallel", 3)
    return folder


@pytest.fixture(scope="module")
def programs(package, tmp_path_factory):
    return build("tests/native", tmp_path_factory.mktemp("native"), package)


def test_the_library_links_neither_python_nor_cuda(library):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", library).stdout)
    assert "libtorch_cpu.so" in needed
    assert not [name for name in needed if "python" in name or "cuda" in name]


def test_only_the_public_api_is_exported(package, library):
    symbols = run("nm", "--dynamic", "--demangle", "--defined-only", library).stdout.splitlines()
    headers = "".join(path.read_text() for path in package.parents[2].glob("include/gems/*.h"))
    declared = re.findall(r"^GEMS_API [^(]* (\w+)\(", headers, re.MULTILINE)
    exported = [re.split(r"[(\[]", line.split(maxsplit=2)[2])[0] for line in symbols]
    assert sorted(exported) == sorted(f"gems::{name}" for name in declared)


@compiles
def test_the_public_api(programs):
    run(programs / "client", DEVICE)


@compiles
def test_the_registrations_survive_as_needed(programs):
    run(programs / "by_name")
    if torch.version.cuda:
        assert "libtorch_cuda.so" in run("ldd", programs / "by_name").stdout


@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied alone"])
def test_dlopen_and_dlclose(library, copied, tmp_path):
    library = shutil.copy(library, tmp_path) if copied else library
    script = f"""
import _ctypes, ctypes, torch
library = ctypes.CDLL({str(library)!r})
library._ZN4gems6enableEv()
_ctypes.dlclose(library._handle)
x = torch.arange(3.0, device={DEVICE!r})
assert torch.ops.gems.outer(x, x).equal(x.outer(x))
"""
    python("-c", script)


@compiles
def test_a_rocm_gpu_gets_a_message(programs):
    assert "NVIDIA GPUs only, and this torch is for ROCm" in run(programs / "rocm").stdout


def test_another_torch_is_refused_with_the_remedy(package, tmp_path):
    header = tmp_path / "torch" / "include" / "torch" / "headeronly" / "version.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 99\n")
    settings = (f"-Dgems_DIR={package}", f"-DGEMS_TORCH_ROOT={tmp_path / 'torch'}")
    configured = cmake("-S", ROOT / "examples" / "cpp", "-B", tmp_path, *settings, check=False)
    ours = package.parents[2] / "include" / "gems" / "version.h"
    compiled = run("c++", "-E", f"-I{header.parents[2]}", ours, check=False)
    for done in (configured, compiled):
        assert done.returncode
        assert re.search("built for torch 2.*rebuild gems", " ".join(done.stderr.split()))


@compiles
def test_the_cost_benchmark_builds(package, tmp_path):
    program = build("benchmarks/cpp", tmp_path, package) / "call_cost"
    done = run(program, check=ON_GPU)
    assert len(done.stdout.splitlines()) == 10 if ON_GPU else "needs a GPU" in done.stderr
