"""What GEMS_LOG and gems.explain show."""

import torch

import gems
from support import tensors as t
from support.operators import (
    inputs,
)
from support.processes import watched


def test_the_log():
    script = """
gems.enable()
a, b = inputs("kron", torch.float32)
for _ in range(3):
    step(torch.kron, "kron", (a, b))
    gems.gather(a, 1, a.new_zeros(1, 1).long())
    torch.bmm(*inputs("bmm", grow=100))
    for alpha in (2, 3):
        torch.baddbmm(*inputs("baddbmm", torch.float32), alpha=alpha)
"""
    calls, steps = zip(
        *(line.split(" -> ") for line in watched(script, GEMS_LOG="1").stderr.splitlines()),
        strict=True,
    )
    assert calls == (
        "[gems] aten::kron(float32[2, 3], float32[3, 2])",
        "[gems] gems::_kron_backward(float32[2, 3, 3, 2], float32[2, 1, 3, 1], "
        "float32[1, 3, 1, 2])",
        "[gems] gems::gather(float32[2, 3], dim=1, int64[1, 1])",
        "[gems] aten::bmm(float64[102, 103, 104], float64[102, 104, 105])",
        "[gems] aten::baddbmm(float32[3, 5], float32[2, 3, 4], float32[2, 4, 5])",
    )
    starts = ("gems_kron_", "gems_kron_backward", "gems_gather", "ATen: ", "gems_matmul")
    assert all(map(str.startswith, steps, starts))


def test_explain(launches):
    small, wide = inputs("bmm", t.f32), inputs("bmm", t.f64, grow=100)
    ours = gems.explain(gems.bmm, *small)
    assert gems.explain(torch.bmm, *small) == "ATen: gems.enable() is off for bmm"
    with gems.enable():
        assert gems.explain(torch.bmm, *small) == gems.explain(gems.bmm, *small, out=None) == ours
        assert gems.explain(torch.Tensor.bmm, *wide).startswith("ATen: ")
        bias, *batches = inputs("baddbmm_", t.f32)
        before = bias.clone()
        first, last = gems.explain(gems.baddbmm_, bias, *batches, alpha=0).splitlines()
        assert first.startswith("gems_") and "stays with ATen: at alpha=0" in last
    assert not launches and bias.equal(before)
