"""Python in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import gems

ROOT = Path(__file__).parents[2]
PACKAGE = Path(gems.__path__[0])


def python(*arguments, path=(), cwd=ROOT, check=True, **variables):
    """Runs with the gems under test, and with Triton's compiler rather than its interpreter."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (*path, PACKAGE.parent)))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment | variables, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
