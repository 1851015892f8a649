"""The settings that govern a matrix product's arithmetic: gems' own, and PyTorch's."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import gems
from gems._variants import fp32_precision
from support import ARCH, DEVICE
from support import tensors as t
from support.candidates import candidates
from support.launches import on_a_whole_gpu
from support.processes import python

each = pytest.mark.parametrize
on_hopper = pytest.mark.skipif(ARCH != 90, reason="only Hopper has planes and TF32")


def test_it_takes_effect_at_once_and_a_with_restores_it():
    assert gems.get_fp32_precision() == "exact"
    with gems.set_fp32_precision("exact"):
        gems.set_fp32_precision("fast")
        with pytest.raises(KeyError), gems.set_fp32_precision("exact"):
            raise KeyError
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(gems.get_fp32_precision).result() == "fast"
    assert gems.get_fp32_precision() == "exact"


@each("name", ["tf32", "FAST", "", None, True, ["fast"]])
def test_another_name_is_refused(name):
    with pytest.raises(ValueError, match=r"gems\.set_fp32_precision: expected 'exact' or 'fast'"):
        gems.set_fp32_precision(name)
    assert gems.get_fp32_precision() == "exact"


@each("value, setting", [("fast", "fast"), ("", "exact"), ("quick", "exact")])
def test_the_environment_variable(value, setting):
    done = python("-c", "import gems; print(gems.get_fp32_precision())", GEMS_FP32_PRECISION=value)
    assert done.stdout == f"{setting}\n"
    assert ("GEMS_FP32_PRECISION=quick" in done.stderr) == (value == "quick")


def offered(*shapes, dtype=t.f32):
    a, b = (torch.empty(shape, dtype=dtype, device=DEVICE) for shape in shapes)
    return " ".join(x.label for x in candidates(partial(gems.mm, a, b)))


@on_hopper
def test_fast_is_opt_in_and_tf32_wins():
    labels = partial(offered, (512, 512), (512, 512))
    assert "f16x2" not in labels()
    with gems.set_fp32_precision("fast"):
        assert "f16x2" in labels() and "tf32" not in labels()
    with fp32_precision("tf32"), gems.set_fp32_precision("fast"):
        assert "f16x2" not in labels() and "tf32" in labels()


@on_a_whole_gpu
@each("dtype, name", [(t.f16, "fp16"), (t.bf16, "bf16")])
@each("columns", [1, 64])
def test_k_is_not_split_where_pytorch_forbids_it(dtype, name, columns):
    settings, setting = torch.backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction"
    labels = partial(offered, (16, 16384), (16384, columns), dtype=dtype)
    assert "splits" in labels()
    try:
        setattr(settings, setting, (False, False))
        assert "splits" not in labels()
    finally:
        setattr(settings, setting, (False, True))


def test_tf32_only_where_pytorch_allows_it():
    """Each in a process of its own: PyTorch refuses a mix of the two spellings."""
    settings = {
        "pass": False,
        "torch.backends.cuda.matmul.allow_tf32 = True": True,
        "torch.set_float32_matmul_precision('high')": True,
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'": True,
        "torch.backends.fp32_precision = 'tf32'": True,
        "torch.backends.cuda.matmul.fp32_precision = 'ieee'": False,
        "torch.backends.fp32_precision = 'tf32'; os.environ['NVIDIA_TF32_OVERRIDE'] = '0'": False,
    }
    script = f"""
import multiprocessing, os, torch, gems
from gems import _C

def check(setting, tf32):
    exec(setting)
    if torch.cuda.is_available():
        a, b = torch.randn(2, 8, 512, 512, device="cuda")
        want = a.double() @ b.double()
        error = (torch.ops.gems.bmm(a, b) - want).norm() / want.norm()
        assert (1e-5 < error < 3.5e-4) if tf32 else error < 1e-6, error
    else:
        _C.set_hook(print, 2, {ARCH}, 2**17 + 2**16)
        a, b = torch.empty(2, 8, 512, 512)
    assert ("tf32" in gems.explain("bmm", a, b)) == tf32

for setting, allowed in {settings}.items():
    child = multiprocessing.get_context("fork").Process(
        target=check, args=(setting, allowed and {ARCH == 90})
    )
    child.start()
    child.join()
    assert child.exitcode == 0, setting
"""
    python("-c", script)
