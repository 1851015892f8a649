"""Drives CMakeLists.txt, the one description of the build, from setuptools."""

from __future__ import annotations

import os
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
from find_torch import require_torches  # noqa: E402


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
    """For `make wheel`, whose wheel is installed elsewhere. A build for an installer keeps
    pyproject.toml's open range: installers cache it, and would change a later torch to suit it."""

    def parse_config_files(self, *arguments: Any, **options: Any) -> None:
        super().parse_config_files(*arguments, **options)
        minors = [torch.minor for torch in require_torches()]
        if len(minors) == 1:
            self.metadata.version = f"{self.metadata.version}+torch{minors[0]}"
            needed = f"torch=={minors[0]}.*"
        else:
            major, newest = minors[-1].split(".")
            needed = f"torch>={minors[0]},<{major}.{int(newest) + 1}"
        self.install_requires[0] = needed  # pyproject.toml lists torch first


setup(
    distclass=NamingItsTorch if "_GEMS_NAME_TORCH" in os.environ else Distribution,
    ext_modules=[Extension("gems._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
