"""Every test runs gems' own kernels: the cubins on a GPU, or their source in the interpreter."""

import gc
import itertools
import os

if "PYTEST_XDIST_WORKER" in os.environ:  # they already fill the cores; read on importing torch
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch

import gems
from gems import _C
from support import ARCH, ON_GPU

pytest.register_assert_rewrite(
    "support.compare",
    "support.contract",
    "support.interpreter",
    "support.placed_calls",
    "support.products",
    "support.variants",
)

from support.launches import multiprocessors_for, watch  # noqa: E402 (after the line above, which it depends on)
from support.pairwise import covering  # noqa: E402

os.environ["GEMS_STRICT"] = "1"
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # for the oracle, in deterministic mode
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # or Inductor compiles a program for each CPU feature
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def pytest_report_header():
    where = torch.cuda.get_device_name() if ON_GPU else "Triton's interpreter"
    return f"gems {gems.__version__} from {gems.__path__[0]}, on {where}"


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="with no GPU, run the slow tests too")
    parser.addoption("--cases", type=int, help="how many random cases the property tests draw")
    parser.addoption("--seed", type=int, default=0, help="of the property tests")
    parser.addoption("--kernel", help="the only one whose variants test_reachable.py looks for")


def is_thorough(config):
    return ON_GPU or config.option.thorough


@pytest.hookimpl(tryfirst=True)  # before xdist and -m read the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("thorough") and not is_thorough(config):
            item.add_marker(pytest.mark.skip(reason="needs a GPU or --thorough"))
        if item.get_closest_marker("big"):
            item.add_marker(pytest.mark.gpu)
        if ON_GPU and any(map(item.get_closest_marker, ("big", "spacious"))):
            item.add_marker(pytest.mark.xdist_group("memory"))  # two at once would overfill 80 GB
        if item.get_closest_marker("gpu") and not ON_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def pytest_collection_finish():
    """Or the collector would walk torch's objects and the tests' over and over."""
    gc.freeze()
    if not ON_GPU:  # on one, garbage may hold gigabytes
        gc.set_threshold(100_000)


def pytest_make_parametrize_id(val):
    return str(val).removeprefix("torch.") if isinstance(val, (torch.dtype, tuple)) else None


@pytest.fixture
def thorough(pytestconfig):
    return is_thorough(pytestconfig)


@pytest.fixture
def combinations(thorough):
    """Of some choices: all on a GPU or with --thorough, and otherwise enough to hold each pair."""
    pick = list if thorough else covering
    return lambda *choices: pick(list(itertools.product(*choices)))


@pytest.fixture
def arch():
    """What the interpreter stands in for. A test may parametrize it."""
    return ARCH


@pytest.fixture
def multiprocessors(request):
    """How many that GPU has. It follows a test's seed, unless the test parametrizes it."""
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    return multiprocessors_for(parameters.get("seed", 0))


@pytest.fixture(autouse=True)
def launches(arch, multiprocessors, request):
    """The symbols launched so far."""
    torch.manual_seed(0)
    # NaN in the cached blocks gives an unwritten result away.
    if ON_GPU and not os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING"):
        if not request.node.get_closest_marker("spacious"):  # those reuse their large blocks
            torch.cuda.empty_cache()
        [torch.full((n,), 255, dtype=torch.uint8, device="cuda") for n in [2**20] * 8 + [2**26]]
    yield watch(arch, multiprocessors)
    gems.disable()
    gems.set_fp32_precision("exact")
    _C.set_hook(None)
    _C.force()
    _C.force_candidate()
    _C.force_profile()


@pytest.fixture
def must_launch(launches):
    """Fails a test that never reached a kernel, and so may have tested only ATen."""
    yield
    assert launches


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def always_pays(monkeypatch):
    """The compiler's backend takes kron_linear at any size."""
    monkeypatch.setattr("gems._compile.kronecker.kron_linear_pays", lambda *arguments: True)
