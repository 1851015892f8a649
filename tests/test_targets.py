"""What the library makes of a GPU, which a stand-in for the driver describes."""

import pytest
import torch

from aot.archs import dotted, serving
from gems import _C
from support.fake_driver import ask

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver would be used")
BUILT = _C.archs()[0]


def answers(folder, question, gpus, options=()):
    return ask(folder, question, gpus, options).stdout.splitlines()


def reasons(folder, capabilities, version=13000, options=()):
    gpus = [{"capability": each, "version": version} for each in capabilities]
    return answers(folder, "_C.why_unserved(index)", gpus, options)


def test_each_gpu_gets_the_cubins_that_it_can_load(tmp_path):
    cubins = {80: 80, 86: 80, 87: 87, 89: 80, 90: 90, 100: 100, 101: 101, 103: 100, 110: 110}
    cubins |= {120: 120, 121: 120}
    for (capability, arch), reason in zip(cubins.items(), reasons(tmp_path, cubins), strict=True):
        assert serving(capability) == arch
        if arch in _C.archs():
            assert reason == ""
        else:
            assert f"no kernels for compute capability {dotted(capability)}" in reason
            assert reason.endswith(f"GEMS_ARCHS={dotted(arch)}")


def test_a_gpu_or_a_driver_that_is_too_old(tmp_path):
    old, *served = reasons(tmp_path, [75, *_C.archs()], _C.min_driver())
    assert "needs compute capability 8.0 or newer, and this GPU has 7.5" in old
    assert served == [""] * len(_C.archs())
    for options in ((), ["-DBEFORE_CUDA_12"]):
        assert "update the driver" in reasons(tmp_path, [BUILT], 11080, options)[0]


def test_occupancy_comes_from_the_driver(tmp_path):
    """The variant has four warps, and no shared memory but the kilobyte that the driver keeps."""
    roomy = {"capability": BUILT, "threads": 2048, "blocks": 32}
    roomy |= {"registers": 2**20, "shared_bytes": 100 << 10}
    limits = [{}, {"threads": 1536}, {"blocks": 10}, {"shared_bytes": 7 << 10}, {"registers": 1}]
    question = "_C.occupancy('gems_scatter_fill_f32', index)"
    found = answers(tmp_path, question, [roomy | limit for limit in limits])
    assert found == ["16", "12", "10", "7", "1"]
