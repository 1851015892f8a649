"""A library with bindings for several torches starts the right one. Both are toys here."""

import sys

import pytest

import build_wheel
from support.processes import ROOT, run

pytestmark = pytest.mark.xdist_group("chooser")  # so that the library is built once

# Each minor has a function of its own name.
TORCH = """
extern "C" unsigned long aoti_torch_abi_version() { return 2ul << 56 | (MINOR + 0ul) << 48; }
namespace at { int NAME() { return MINOR; } }
"""
BINDING = """
#include <cstdio>
namespace at {
int NAME();
[[gnu::noinline]] inline int& differs() { static int value = 100 * MINOR; return value; }
}
static int started = std::printf("started %d\\n", at::NAME());
namespace gems {
int answer() { return at::differs() + at::NAME(); }
int NAME() { return 1; }
}
"""
HOST = """
#include <dlfcn.h>
#include <cstdio>
#include <exception>
namespace gems { int answer(); }
int main(int, char** arguments) try {
#ifdef LINKED
  std::printf("%d\\n", gems::answer());
#else
  void* library = dlopen("libgems.so", RTLD_NOW);
  std::printf("%d\\n", reinterpret_cast<int (*)()>(dlsym(library, arguments[1]))());
#endif
} catch (const std::exception& error) {
  std::printf("caught: %s\\n", error.what());
}
"""
ANSWER = "_ZN4gems6answerEv"


def compile_(folder, source, output, *options, minor=0, name=None):
    (folder / "toy.cpp").write_text(source)
    macros = (f"-DMINOR={minor}", f"-DNAME={name or f'of_{minor}'}")
    (folder / output).parent.mkdir(parents=True, exist_ok=True)
    run("c++", "-fPIC", "-fno-gnu-unique", *macros, "toy.cpp", "-o", output, *options, cwd=folder)


def join(folder, *bindings, check=True):
    script = ROOT / "tools" / "join_bindings.py"
    arguments = [word for binding in bindings for word in ("--binding", *binding)]
    return run(sys.executable, script, "--output", "joined", *arguments, cwd=folder, check=check)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chooser")
    for torch, minor, name in [(11, 11, None), (12, 12, None), (13, 13, None), ("odd", 12, "x")]:
        compile_(folder, TORCH, f"{torch}/lib/libtorch_cpu.so", "-shared", minor=minor, name=name)
        (folder / f"{torch}/lib/libc10.so").symlink_to("libtorch_cpu.so")
    for minor in (11, 12):
        compile_(folder, BINDING, f"{minor}.o", "-c", minor=minor)
    join(folder, ("2.11", 11, "11.o"), ("2.12", 12, "12.o"))
    sources = (ROOT / "csrc" / "chooser" / "choose.cpp", *(folder / "joined").iterdir())
    exports = f"-Wl,--no-undefined,--version-script={ROOT / 'cmake' / 'exports.map'}"
    options = ("-std=c++20", "-shared", f"-I{ROOT / 'csrc'}", "-L11/lib", "-ltorch_cpu", "-ldl")
    compile_(folder, "", "libgems.so", *sources, exports, *options)
    compile_(folder, HOST, "loads", "-ldl")
    compile_(folder, HOST, "links", "-DLINKED", "-L.", "-lgems", "-Wl,-z,now,-rpath-link,11/lib")
    return folder


def host(folder, program, torch, symbol=ANSWER):
    return run(folder / program, symbol, LD_LIBRARY_PATH=f"{folder}:{folder}/{torch}/lib")


@pytest.mark.parametrize("program", ["links", "loads"])
@pytest.mark.parametrize("minor", [11, 12])
def test_only_the_torchs_own_binding_runs(folder, program, minor):
    done = host(folder, program, minor)
    assert (done.stdout, done.stderr) == (f"started {minor}\n{101 * minor}\n", "")


@pytest.mark.parametrize("program", ["links", "loads"])
@pytest.mark.parametrize("torch, found", [(13, "2.13."), ("odd", "2.12 without _ZN2at5of_12Ev.")])
def test_another_torch_gets_the_remedy_on_loading_and_at_each_call(folder, program, torch, found):
    done = host(folder, program, torch)
    assert f"gems was built for torch 2.11 to 2.12, but this is torch {found}" in done.stderr
    assert "rebuild gems" in done.stderr and done.stdout == f"caught: {done.stderr}"


def test_a_symbol_of_another_minors_api_throws(folder):
    assert "compiled for another" in host(folder, "loads", 12, "_ZN4gems5of_11Ev").stdout


def test_the_build_stops_at_a_symbol_that_its_torch_lacks(folder, tmp_path):
    done = join(tmp_path, ("2.12", folder / "odd", folder / "12.o"), check=False)
    assert done.returncode and "lacks _ZN2at5of_12Ev" in done.stderr


def test_the_torches_of_a_wheel():
    everything = build_wheel.minors("all")
    assert everything[:2] == ["2.11", "2.12"]
    assert f"torch=={everything[-1]}." in (ROOT / "requirements-newest.txt").read_text()
    assert build_wheel.minors("2.12-2.14") == ["2.12", "2.13", "2.14"]
    assert build_wheel.minors("2.13") == ["2.13"]
    for bad in ("2.10-2.12", "2.14-2.12", "2.11 2.12", "2.99", "newest"):
        with pytest.raises(SystemExit, match=f"TORCHES: '{bad}' is not"):
            build_wheel.minors(bad)
