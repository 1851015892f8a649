"""Finds the torch to build against, without importing it. As a program, prints `root;version`.

That is the torch that gems will run with, even under an installer's build isolation, which hides
it. For a wheel that serves several, _GEMS_TORCHES lists the folders that they were installed into.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

OLDEST = (2, 11)

_PROBE = """
import importlib.metadata, importlib.util, json
found = importlib.metadata.distribution("torch")
root = importlib.util.find_spec("torch").submodule_search_locations[0]
print(json.dumps([root, found.version]))
"""


@dataclass(frozen=True)
class Torch:
    root: str
    version: str

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


def _probe(python: str | Path, environment: dict[str, str]) -> Torch | None:
    command = [str(python), "-c", _PROBE]
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return None if answer.returncode else Torch(*json.loads(answer.stdout.splitlines()[-1]))


def _active_python() -> Path | None:
    """That of the environment which the user activated. uv points VIRTUAL_ENV at the build's own,
    and leaves the user's next on PATH. A Python that is merely on PATH may be another project's."""
    prefixes = [os.environ.get("VIRTUAL_ENV", "")]
    for folder in map(Path, os.get_exec_path()):
        if (folder.parent / "pyvenv.cfg").exists():
            prefixes.append(str(folder.parent))
    if os.environ.get("CONDA_DEFAULT_ENV") != "base":  # which is active unasked, and uv passes over
        prefixes.append(os.environ.get("CONDA_PREFIX", ""))
    for prefix in filter(None, prefixes):
        python = Path(prefix, "bin", "python")
        if python.exists() and not Path(prefix).samefile(sys.prefix):
            return python
    return None


def is_isolated_by_uv() -> bool:
    """Its environment for a build is a folder such as `builds-v0/.tmpAbCdEf` in its cache."""
    return Path(sys.prefix).parent.name.startswith("builds-v")


def torch_of_the_build() -> Torch | None:
    """One that this process could import."""
    return _probe(sys.executable, dict(os.environ))


def _candidates() -> Iterator[Torch | None]:
    yield torch_of_the_build()
    # pip isolates a build through these two variables, and others by using another interpreter.
    outside = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    yield _probe(sys.executable, outside)
    if (is_isolated_by_uv() or "VIRTUAL_ENV" in os.environ) and (active := _active_python()):
        yield _probe(active, outside)


def find_torch() -> Torch | None:
    found = next(filter(None, _candidates()), None)
    if found and tuple(map(int, found.minor.split("."))) < OLDEST:
        sys.exit(f"gems needs torch {OLDEST[0]}.{OLDEST[1]} or newer, not {found.version}")
    return found


def require_torches() -> list[Torch]:
    folders = filter(None, os.environ.get("_GEMS_TORCHES", "").split(os.pathsep))
    found = [_probe(sys.executable, {**os.environ, "PYTHONPATH": each}) for each in folders]
    missing = "gems builds against an installed torch: pip install torch"
    return [each or sys.exit(missing) for each in found or [find_torch()]]


if __name__ == "__main__":
    print(*(f"{torch.root};{torch.version}" for torch in require_torches()), sep=";")
