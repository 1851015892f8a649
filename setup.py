"""Drives CMakeLists.txt, the one description of the build, from setuptools."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
sys.path.insert(0, str(ROOT / "tools"))

import list_functions  # noqa: E402
from find_torch import find_torch, require_torches  # noqa: E402


def tool(name: str) -> str:
    """Looks beside this Python first, since its environment need not be activated."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return shutil.which(name, path=folders) or sys.exit(f"gems needs {name}: pip install {name}")


class CMakeBuild(build_ext):
    def run(self) -> None:
        torch = "torches" if "_GEMS_TORCHES" in os.environ else f"torch{require_torches()[0].minor}"
        folder = ROOT / "build" / f"cmake-{sys.implementation.cache_tag}-{torch}"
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


class NamingItsTorch(Distribution):
    """Narrows pyproject.toml's range to the torches that this build serves."""

    def parse_config_files(self, *arguments: Any, **options: Any) -> None:
        super().parse_config_files(*arguments, **options)
        minors = [torch.minor for torch in require_torches()]
        # Only for `make wheel`: uv would take it for another version than it locked.
        if "_GEMS_LOCAL_VERSION" in os.environ:
            self.metadata.version = f"{self.metadata.version}+torch{minors[0]}"
        if len(minors) == 1:
            needed = f"torch=={minors[0]}.*"
        else:
            major, newest = minors[-1].split(".")
            needed = f"torch>={minors[0]},<{major}.{int(newest) + 1}"
        others = self.metadata.install_requires[1:]  # pyproject.toml lists torch first
        self.install_requires = self.metadata.install_requires = [needed, *others]


def names_its_torch() -> bool:
    """Not where pip has unpacked an sdist or a commit. It caches that build, and would change a
    later environment's torch to suit it."""
    if "sdist" in sys.argv or re.search("/pip-(install|req-build|wheel)-", str(ROOT)):
        return False
    return "_GEMS_TORCHES" in os.environ or find_torch() is not None


setup(
    distclass=NamingItsTorch if names_its_torch() else Distribution,
    ext_modules=[Extension("gems._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
