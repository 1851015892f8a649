"""Builds a wheel, for the installed torch or for a range of its minors. Run it with `make wheel`.

One for a range is a manylinux wheel. Its torches and its compiler are fetched into build/wheel.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from find_torch import OLDEST

ROOT = Path(__file__).parents[1].resolve()
FETCHED = ROOT / "build" / "wheel"
PLATFORM = "manylinux_2_28_x86_64"
# From GCC 13 on, <iostream> would draw a second std::cout out of the static libstdc++.
COMPILER = ("gxx_impl_linux-64=12.4", "sysroot_linux-64=2.28")
OLDEST_LIBSTDCXX = ("--no-deps", "libstdcxx-ng=7.5.0")  # GLIBCXX_3.4.24, the most for PLATFORM


def _run(*command: object, **variables: str) -> None:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": folders} | variables
    if subprocess.run(list(map(str, command)), env=environment, check=False).returncode:
        sys.exit("gems: the wheel was not built; the cause is above")


def minors(request: str) -> list[str]:
    """Of `all`, `2.12-2.14` or `2.12`."""
    major, oldest = OLDEST
    newest = re.findall(r"torch==\d+\.(\d+)", (ROOT / "requirements-newest.txt").read_text())[0]
    known = [f"{major}.{minor}" for minor in range(oldest, int(newest) + 1)]
    ends = known if request == "all" else request.split("-", 1)
    if set(ends) <= set(known) and known.index(ends[0]) <= known.index(ends[-1]):
        return known[known.index(ends[0]) : known.index(ends[-1]) + 1]
    whole = f"{known[0]}-{known[-1]}"
    sys.exit(f"TORCHES: '{request}' is not `all`, nor a minor or a range within {whole}")


def _torch(minor: str) -> Path:
    """Its first release, whose ABI the later ones keep."""
    folder = FETCHED / f"torch{minor}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=FETCHED) as scratch:
            draft = Path(scratch) / "draft"
            options = ("--quiet", "--no-deps", "--no-compile", "--target", draft)
            _run(sys.executable, "-m", "pip", "install", *options, f"torch=={minor}.0")
            draft.rename(folder)
    return folder


def _from_conda_forge(name: str, packages: tuple[str, ...]) -> Path:
    prefix = FETCHED / name
    done = prefix / " ".join(packages)
    if not done.exists():
        shutil.rmtree(prefix, ignore_errors=True)
        options = ("--quiet", "--yes", "--override-channels", "--channel", "conda-forge")
        _run("micromamba", "create", *options, "--prefix", prefix, *packages)
        done.touch()
    return prefix


def _toolchain() -> dict[str, str]:
    """The variables that make CMake build for PLATFORM."""
    compiler = _from_conda_forge("compiler", COMPILER)
    oldest = _from_conda_forge("libstdcxx", OLDEST_LIBSTDCXX)
    (own,) = compiler.glob("lib/gcc/*/*")
    # conda's one change to these puts its own folder on the RPATH of all that is linked.
    (own / "specs").unlink(missing_ok=True)
    # What the oldest libstdc++ lacks is linked statically. All of it would be a second copy in
    # the process, and torch writes to gems' streams.
    script = FETCHED / "link" / "libstdc++.so"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'INPUT("{oldest}/lib/libstdc++.so.6" "{own}/libstdc++.a")\n')
    return {
        "CXX": str(compiler / "bin" / "x86_64-conda-linux-gnu-g++"),
        "CXXFLAGS": f'"-ffile-prefix-map={ROOT}/="',
        "LDFLAGS": f'"-L{script.parent}" -Wl,--exclude-libs,ALL,--enable-new-dtags',
    }


def _build(folder: Path, **variables: str) -> None:
    for staged in ROOT.glob("build/lib.*"):  # setuptools would pack what an earlier build left
        shutil.rmtree(staged)
    options = ("--no-build-isolation", "--no-deps", "--wheel-dir", folder)
    _run(sys.executable, "-m", "pip", "wheel", *options, ROOT, **variables)


def _build_for(wanted: list[str], folder: Path) -> None:
    if platform.machine() != "x86_64":
        sys.exit("gems: TORCHES needs an x86-64 machine; without it, the wheel is for your torch")
    if not shutil.which("micromamba"):
        sys.exit("gems: TORCHES needs micromamba on PATH, to fetch a compiler for glibc 2.28")
    FETCHED.mkdir(parents=True, exist_ok=True)
    torches = os.pathsep.join(str(_torch(minor)) for minor in wanted)
    with tempfile.TemporaryDirectory(dir=FETCHED) as name:
        scratch = Path(name)
        _build(scratch, _GEMS_TORCHES=torches, **_toolchain())
        # This only changes the tag, and fails if a symbol is too new for it.
        options = ("--plat", PLATFORM, "--only-plat", "--wheel-dir", scratch / "tagged")
        theirs = ("--exclude", "libtorch_cpu.so", "--exclude", "libc10.so")
        _run(
            sys.executable, "-m", "auditwheel", "repair", *options, *theirs, *scratch.glob("*.whl")
        )
        (wheel,) = scratch.glob("tagged/*.whl")
        _run(sys.executable, "-m", "twine", "check", "--strict", wheel)
        folder.mkdir(exist_ok=True)
        print(shutil.move(wheel, folder / wheel.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torches", nargs="?", help="all, 2.12-2.14 or 2.12")
    request = parser.parse_args().torches
    if request:
        _build_for(minors(request), ROOT / "dist")
    else:
        _build(ROOT / "dist", _GEMS_LOCAL_VERSION="1")


if __name__ == "__main__":
    main()
