"""Drives CMakeLists.txt, the one description of the build, from setuptools."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
sys.path.insert(0, str(ROOT / "tools"))

import list_functions  # noqa: E402
from find_torch import OLDEST, find_torch, require_torch  # noqa: E402


def tool(name: str) -> str:
    """Looks beside this Python first, since its environment need not be activated."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return shutil.which(name, path=folders) or sys.exit(f"gems needs {name}: pip install {name}")


class CMakeBuild(build_ext):
    def run(self) -> None:
        folder = (
            ROOT / "build" / f"cmake-{sys.implementation.cache_tag}-torch{require_torch().minor}"
        )
        package = Path(self.get_ext_fullpath("gems._C")).parent.resolve()
        cmake = tool("cmake")
        settings = {
            "CMAKE_MAKE_PROGRAM": tool("ninja"),
            "Python_EXECUTABLE": sys.executable,
            "GEMS_PYTHON_PACKAGE": "ON",
            "GEMS_WERROR": os.environ.get("GEMS_WERROR", "OFF"),
        }
        # The cache may hold the paths of another environment. Objects and cubins outlive it.
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        configure = [cmake, "-S", str(ROOT), "-B", str(folder), "-G", "Ninja"]
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        for command in (
            [*configure, *(f"-D{name}={value}" for name, value in settings.items())],
            [cmake, "--build", str(folder), "--parallel", jobs],
            [cmake, "--install", str(folder), "--prefix", str(package), "--strip"],
        ):
            if subprocess.run(command, check=False).returncode:
                sys.exit("gems: the build failed; the cause is above")
        list_functions.write(package)


def release() -> str:
    found = re.search(r"project\(gems VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert found, "CMakeLists.txt states the version"
    return found[1]


# torch's C++ ABI changes with each minor release, so a wheel names the one that it was built for.
torch = None if "sdist" in sys.argv else find_torch()
setup(
    version=f"{release()}+torch{torch.minor}" if torch else release(),
    install_requires=[
        f"torch=={torch.minor}.*" if torch else f"torch>={OLDEST[0]}.{OLDEST[1]}",
        "tqdm",
    ],
    ext_modules=[Extension("gems._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
