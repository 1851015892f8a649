"""Finds the Triton that compiles the kernels, or fetches it, and changes no environment.

Triton's releases make different code from one source, so every build uses the one whose cubins have
been tested, whichever came with torch. GEMS_TRITON names another, by its version or its folder.
As a program, takes the build's folder and prints `package;path`, the latter for PYTHONPATH.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

PINNED = "3.6.0"
_PTXAS = "triton/backends/nvidia/bin/ptxas"
# pip's settings about where and what to install are meant for the user's environment.
_ONLY_INTO_THE_TARGET = {
    "PIP_USER": "0",
    "PIP_ROOT": "/",
    "PIP_PREFIX": "",
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIRE_VIRTUALENV": "0",
}


def wanted() -> str | Path:
    """A version, or a folder."""
    choice = os.environ.get("GEMS_TRITON") or PINNED
    if re.fullmatch(r"\d+\.\d+\.\d+\w*", choice):
        return choice
    folder = Path(choice).expanduser()
    if not (folder.is_absolute() and (folder / "triton" / "__init__.py").is_file()):
        sys.exit(
            f"GEMS_TRITON: '{choice}' is neither a version, such as {PINNED}, nor the absolute "
            "path of a folder that holds a `triton` package"
        )
    return folder


def _is_whole(found: importlib.metadata.Distribution) -> bool:
    """Not if a packager took its ptxas out, or a Triton of another name overwrote its files."""
    sizes = {str(file): file.size for file in found.files or [] if file.parts[0] == "triton"}
    paths = {Path(str(found.locate_file(name))): size for name, size in sizes.items() if size}
    return _PTXAS in sizes and all(p.is_file() and p.stat().st_size == n for p, n in paths.items())


def _among(folders: list[str], version: str) -> Path | None:
    for found in importlib.metadata.distributions(name="triton", path=folders):
        if found.version == version and _is_whole(found):
            return Path(str(found.locate_file(""))).resolve()
    return None


def _fetch(version: str, folder: Path) -> None:
    """The folder appears whole or not at all."""
    print(f"gems: fetching Triton {version} into {folder}", file=sys.stderr)
    install = ["install", "--no-deps", "--only-binary=:all:", f"triton=={version}", "--target"]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / "draft"
        command = [sys.executable, "-m", "pip", *install, str(draft)]
        environment = os.environ | _ONLY_INTO_THE_TARGET
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode or not _among([str(draft)], version):
            sys.exit(
                f"{done.stderr}\ngems compiles its kernels with Triton {version}, which is not "
                "installed and which pip could not fetch. Where it can, with this version of "
                f"Python, run `pip {' '.join(install)} DIR`. Then build with GEMS_TRITON=DIR."
            )
        draft.rename(folder)


def find_triton(build: Path) -> Path:
    """The folder that holds the `triton` package, among any others."""
    choice = wanted()
    if isinstance(choice, Path):
        return choice
    if installed := _among(sys.path, choice):
        return installed
    folder = build / f"triton-{choice}"
    if not folder.exists():
        _fetch(choice, folder)
    return folder


def alone(package: Path, build: Path) -> Path:
    """A folder with only a link to the package. On PYTHONPATH, a whole site-packages would come
    before the standard library."""
    folder = build / f"triton-link-{zlib.crc32(bytes(package)):08x}"
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / package.name).symlink_to(package)
    return folder


if __name__ == "__main__":
    build = Path(sys.argv[1])
    build.mkdir(parents=True, exist_ok=True)
    root = find_triton(build) / "triton"
    print(f"{root};{alone(root, build)}")
