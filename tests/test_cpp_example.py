"""examples/cpp, from the Python model to the binary, as docs/deployment.md has it."""

import re

import pytest
import torch

from support import ON_GPU
from support.processes import ROOT, cmake, python, run

EXAMPLE = ROOT / "examples" / "cpp"


@pytest.mark.thorough  # CI runs it on the installed wheel
def test_the_example(tmp_path):
    package = python("-m", "gems", "--cmake-dir").stdout.strip()
    cmake("-S", EXAMPLE, "-B", tmp_path / "build", f"-Dgems_DIR={package}")
    cmake("--build", tmp_path / "build")
    program, models = tmp_path / "build" / "serve", tmp_path / "models"
    python(EXAMPLE / "save.py", models)
    assert not re.search(r"lib(torch_)?python", run("ldd", program).stdout)

    done = run(program, models, PATH="", GEMS_LOG="1")
    assert done.stdout.count("matches PyTorch") == (4 if hasattr(torch.jit, "script") else 2)
    for op in ("kron", "outer", "mv", "bmm", "baddbmm", "gather", "_kron_backward"):
        assert re.search(rf"gems::{op}\(.* -> {'gems_' if ON_GPU else 'ATen'}", done.stderr)

    inputs, (result, *gradients) = torch.load(models / "tensors.pt")
    torch.save((inputs, (1.01 * result, *gradients)), models / "tensors.pt")
    assert "result 0 is off by" in run(program, models, check=False).stderr
