"""Finds the torch to build against, without importing it. As a program, prints `root;version`.

That is the torch that gems will run with, even under pip's build isolation, which hides it. A
build against any other would pin that one, and installing would then replace the user's.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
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


def _probe(python: str, environment: dict[str, str]) -> Torch | None:
    command = [python, "-c", _PROBE]
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return None if answer.returncode else Torch(*json.loads(answer.stdout.splitlines()[-1]))


def find_torch() -> Torch | None:
    current = dict(os.environ)
    # pip isolates a build through these two variables, and uv by using another interpreter.
    outside = {k: v for k, v in current.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    found = _probe(sys.executable, current) or _probe(sys.executable, outside)
    active = Path(current.get("VIRTUAL_ENV", "")) / "bin" / "python"
    if not found and active.is_absolute() and active.exists():
        found = _probe(str(active), outside)
    if found and tuple(map(int, found.minor.split("."))) < OLDEST:
        sys.exit(f"gems needs torch {OLDEST[0]}.{OLDEST[1]} or newer, not {found.version}")
    return found


def require_torch() -> Torch:
    return find_torch() or sys.exit("gems builds against an installed torch: pip install torch")


if __name__ == "__main__":
    torch = require_torch()
    print(f"{torch.root};{torch.version}")
