"""The Python package as a user gets it."""

import os
import shutil

import pytest
import torch

import gems
from find_triton import PINNED
from gems import _C
from support import DEVICE, ON_GPU
from support.processes import PACKAGE, ROOT, SUPPORT, python

MINOR = ".".join(torch.__version__.split(".")[:2])


@pytest.fixture
def no_triton(tmp_path):
    (tmp_path / "triton.py").write_text("raise ImportError('no Triton here')")
    return [tmp_path]


def test_importing_loads_no_triton_and_leaves_cuda_alone():
    """A child that was forked after CUDA had been initialised could not use it."""
    script = f"""
import os, sys, torch
import torch.nested._internal.nested_tensor  # a small one, which only some versions of torch load
before = set(sys.modules)
import gems
assert all(name.startswith("gems") for name in set(sys.modules) - before), set(sys.modules) - before
assert not torch.cuda.is_initialized()
if os.fork() == 0:
    x = torch.ones(2, device={DEVICE!r})
    os._exit(int(torch.ops.gems.kron(x, x).sum()))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 4
"""
    python("-c", script)


def test_importing_again():
    """As a notebook may, or a runner that forgets modules between its jobs."""
    script = f"""
import gc, importlib, sys, warnings, torch
x = torch.ones(2, 3, 3, device={DEVICE!r})
for _ in range(2):
    for name in [name for name in sys.modules if name.partition(".")[0] == "gems"]:
        del sys.modules[name]
    import gems, gems.dtensor, gems.flops
    warnings.simplefilter("error")
    [*map(importlib.reload, (gems, gems.dtensor, gems.flops))]
    gc.collect()
    with gems.enable(["kron"]), torch.utils.flop_counter.FlopCounterMode(display=False) as flops:
        assert gems.enabled() == ("kron",) and torch.vmap(gems.kron)(x, x).sum() == 162
    assert flops.get_total_flops() == 162
"""
    assert not python("-c", script).stderr


@pytest.mark.thorough  # CI runs it on the installed wheel
def test_the_demo_runs_without_triton(no_triton):
    output = python(ROOT / "examples" / "lokr.py", path=no_triton).stdout
    assert "both gradients match" in output
    assert ("runs as: gems_kron" if ON_GPU else "No GPU") in output


def test_the_described_calls_need_no_triton(no_triton):
    script = """
import gems, torch
from gems._calls import serving
from gems._variants import variants
assert set(variants()) == set(gems._C.symbols())
for variant in {variant.kernel: variant for variant in variants().values()}.values():
    call = next(call for operator in serving(variant) for call in operator.edges(variant, False))
    tensors = [operand.make("cpu") for operand in call.operands]
    torch.testing.assert_close(call.ours(*tensors), call.reference(*tensors), atol=1, rtol=0.1)
"""
    python("-c", "import gems._C" + script, path=no_triton)


def test_another_torch_is_refused_with_the_remedy():
    script = "import torch; torch.__version__ = '2.99.0+cpu'; import gems"
    message = python("-c", script, check=False).stderr.splitlines()[-1]
    assert message.startswith("ImportError: gems was built for torch 2.")
    assert "2.99.0+cpu" in message and "pip install" in message


@pytest.mark.parametrize("version", ["2.10.0", "2.13.0", "2.12.0a0+nv", "2.12.0.dev20260101"])
def test_a_range_takes_only_its_own_releases(version, monkeypatch):
    monkeypatch.setattr("gems._build.TORCH_VERSIONS", ["2.11.0", "2.12.0"])
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ImportError, match=r"for torch 2\.11 to 2\.12, but") as caught:
        gems._loader.load()
    assert ("pre-release" in str(caught.value)) == version.startswith("2.12")


@pytest.mark.parametrize("stale", [False, True], ids=["fresh", "built at 0.1.0"])
def test_an_unbuilt_checkout_says_so(tmp_path, stale):
    shutil.copytree(PACKAGE, tmp_path / "gems", ignore=shutil.ignore_patterns("_build*", "lib"))
    if stale:
        (tmp_path / "gems" / "_build.py").write_text("VERSION, TORCH_VERSION = '0.1.0', '2.11.0'")
    assert "gems is not built" in python("-c", "import gems", path=[tmp_path], check=False).stderr


def test_python_m_gems():
    lines = python("-m", "gems").stdout.splitlines()
    assert lines[0] == f"gems {gems.__version__}"
    built, running = lines[1].removeprefix("built for torch ").split(", running with ")
    assert f"{MINOR}." in built and running == torch.__version__
    assert len(lines[2].split(",")) == len(_C.archs())
    assert lines[3].endswith("): served") if ON_GPU else lines[3].startswith("no GPU")
    assert lines[-1].startswith(f"kernels: compiled by Triton {_C.triton_version()}, for an NVIDIA")


@pytest.mark.skipif(bool(os.environ.get("GEMS_TRITON")), reason="another Triton was asked for")
def test_the_pinned_triton_made_the_kernels_for_the_stated_driver():
    assert (_C.triton_version(), _C.min_driver()) == (PINNED, 12000)


def test_it_needs_no_compiler_and_writes_no_file(tmp_path, no_triton):
    """Beyond any that torch and the driver write by themselves."""
    script = f"""
import torch
x = torch.ones(2, 2, 2, device={DEVICE!r}, requires_grad=True)
def work():
    rows = torch.baddbmm(x, x, x.bmm(x)).gather(2, x.long())[0]
    torch.kron(rows, rows.mv(rows[0]).outer(rows[0])).sum().backward()
    assert x.grad.isfinite().all()
"""

    def files_written(name, ending):
        (home := tmp_path / name).mkdir(mode=0o555)
        places = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), home)
        python("-B", "-c", script + ending, path=no_triton, cwd=home, PATH="", **places)
        return {path.relative_to(home) for path in home.rglob("*")}

    before = {path: path.stat().st_mtime_ns for path in (PACKAGE / "lib").rglob("*")}
    ours = files_written("ours", "import gems; gems.preload(); gems.enable(); work()")
    assert ours <= files_written("theirs", "work()")
    assert before == {path: path.stat().st_mtime_ns for path in (PACKAGE / "lib").rglob("*")}


def test_preload_checks_its_device():
    for device in (None, "cpu", "cuda", torch.device(DEVICE)):
        gems.preload(device)
    for device, message in [("meta", "expected a CUDA device"), (99, "there is no cuda:99")]:
        with pytest.raises(ValueError, match=f"gems.preload: {message}"):
            gems.preload(device)


@pytest.mark.gpu
def test_preload_loads_every_kernel_once():
    """Each takes more than a page of the process's memory."""
    script = """
import torch, gems
from gems import _C
from support import ARCH
torch.zeros(1, device="cuda")
resident = lambda: int(open("/proc/self/statm").read().split()[1])
before = resident()
gems.preload()
loaded = resident()
gems.preload()
assert resident() - loaded < len(_C.symbols(ARCH)) < loaded - before, (before, loaded, resident())
"""
    python("-c", script, path=SUPPORT)
