"""Programs in processes of their own."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import gems

ROOT = Path(__file__).parents[2]
PACKAGE = Path(gems.__path__[0])
SUPPORT = (ROOT / "tests", ROOT / "triton_src")  # the path of a script that imports `support`


def run(*command, cwd=ROOT, check=True, **variables):
    """With Triton's compiler rather than its interpreter."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def python(*arguments, path=(), **options):
    """With the gems under test."""
    folders = os.pathsep.join(map(str, (*path, PACKAGE.parent)))
    return run(sys.executable, *arguments, PYTHONPATH=folders, **options)


WATCHED = """
import torch, gems
from support.launches import watch
from support.operators import ROUTED, THEIRS, inputs, step
launches = watch()
"""


def watched(script, **variables):
    """Runs a script whose launches are recorded, and with no GPU interpreted."""
    return python("-c", WATCHED + script, path=SUPPORT, **variables)


def cmake(*arguments, **options):
    """As in a shell where this Python's environment is active."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return run("cmake", *arguments, PATH=folders, **options)
