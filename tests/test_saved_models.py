"""Saved models name our schemas, so those are a format.

saved/ holds TorchScript files and exported programs of `results` and `algebra` below, on gems'
operators, as gems 0.1 and torch 2.11 wrote them, and an AOTInductor package of theirs for any
x86-64 CPU, with its C++ source emptied. They stand for users' files: never write them again.
"""

import platform
from pathlib import Path

import pytest
import torch
from torch._inductor import aoti_load_package
from torch.export.passes import move_to_device_pass

from support import DEVICE, ON_GPU, torchscript
from support import tensors as t
from support.compare import assert_close, references

SAVED = Path(__file__).with_name("saved")

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.load` is deprecated")


def test_the_released_schemas():
    """Saved models name these, so they may gain overloads but never change."""
    schemas = {str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("gems::")}
    terms = "Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1"
    krons = "Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1"
    layer = "Tensor input, Tensor[] factors, Tensor? bias=None"
    picks = "Tensor self, int dim, Tensor index, *, bool sparse_grad=False"
    assert schemas >= {
        "gems::kron(Tensor self, Tensor other) -> Tensor",
        "gems::kron.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)",
        "gems::bkron(Tensor a, Tensor b) -> Tensor",
        "gems::bkron.out(Tensor a, Tensor b, *, Tensor(a!) out) -> Tensor(a!)",
        f"gems::addkron(Tensor self, {krons}) -> Tensor",
        f"gems::addkron.out(Tensor self, {krons}, Tensor(a!) out) -> Tensor(a!)",
        f"gems::addkron_(Tensor(a!) self, {krons}) -> Tensor(a!)",
        f"gems::kron_linear({layer}) -> Tensor",
        f"gems::kron_linear.out({layer}, *, Tensor(a!) out) -> Tensor(a!)",
        "gems::outer(Tensor self, Tensor vec2) -> Tensor",
        "gems::outer.out(Tensor self, Tensor vec2, *, Tensor(a!) out) -> Tensor(a!)",
        "gems::mv(Tensor self, Tensor vec) -> Tensor",
        "gems::mv.out(Tensor self, Tensor vec, *, Tensor(a!) out) -> Tensor(a!)",
        "gems::bmm(Tensor self, Tensor mat2) -> Tensor",
        "gems::bmm.out(Tensor self, Tensor mat2, *, Tensor(a!) out) -> Tensor(a!)",
        f"gems::baddbmm(Tensor self, {terms}) -> Tensor",
        f"gems::baddbmm.out(Tensor self, {terms}, Tensor(a!) out) -> Tensor(a!)",
        f"gems::baddbmm_(Tensor(a!) self, {terms}) -> Tensor(a!)",
        f"gems::gather({picks}) -> Tensor",
        f"gems::gather.out({picks}, Tensor(a!) out) -> Tensor(a!)",
        "gems::gather_backward(Tensor grad, Tensor self, int dim, Tensor index, bool sparse_grad)"
        " -> Tensor",
    }


def results(ops, x, index):
    """Every overload that ATen has too. `x` and `index` are (2, 3, 3)."""
    matrix, vector = x[0], x[1, 0]
    return (
        ops.kron(matrix, vector),
        ops.kron(matrix, vector, out=x.new_empty(3, 9)),
        ops.outer(vector, vector),
        ops.outer(vector, vector, out=x.new_empty(3, 3)),
        ops.mv(matrix, vector),
        ops.mv(matrix, vector, out=x.new_empty(3)),
        ops.bmm(x, x),
        ops.bmm(x, x, out=x.new_empty(2, 3, 3)),
        ops.baddbmm(vector, x, x, beta=2, alpha=0.5),
        ops.baddbmm(vector, x, x, out=x.new_empty(2, 3, 3)),
        ops.baddbmm_(x.clone(), x, x, alpha=3),
        ops.gather(x, 2, index),
        ops.gather(x, -2, index, out=x.new_empty(2, 3, 3)),
        ops.gather_backward(x, x, 1, index, False),
    )


def algebra(x, weight):
    """Every other overload. `x` is (2, 3, 3) and `weight` is (9, 9)."""
    ops, a, b = torch.ops.gems, x[0], x[1]
    return (
        ops.bkron(x, a),
        ops.bkron(b, x, out=x.new_empty([2, 9, 9])),
        ops.addkron(weight, a, b, beta=2, alpha=0.5),
        ops.addkron(weight[0], a, b, out=x.new_empty([9, 9])),
        ops.addkron_(weight.clone(), b, a, alpha=3),
        ops.kron_linear(weight, [a, b]),
        ops.kron_linear(weight, [b, a], weight[1], out=x.new_empty([9, 9])),
    )


def load(file):
    if file.endswith(".pt"):
        return torchscript.load(SAVED / file)
    return move_to_device_pass(torch.export.load(SAVED / file), DEVICE).module()


@pytest.mark.parametrize("file", ["script.pt", "exported.pt2"])
def test_a_saved_model_loads_and_runs(file, launches):
    inputs = t.normal(2, 3, 3), t.indices(3, 2, 3, 3)
    want = results(torch.ops.aten, *inputs)
    assert_close(load(file)(*inputs), want)
    assert len(launches) >= len(want)


@pytest.mark.parametrize("file", ["algebra.pt", "algebra.pt2"])
def test_saved_kronecker_algebra_loads_and_runs(file, launches):
    x, weight = t.normal(2, 3, 3), t.normal(9, 9)
    a, b = x
    want = (
        references.bkron(x, a),
        references.bkron(b, x),
        references.addkron(weight, a, b, beta=2, alpha=0.5),
        references.addkron(weight[0], a, b),
        references.addkron(weight, b, a, alpha=3),
        references.kron_linear(weight, [a, b]),
        references.kron_linear(weight, [b, a], weight[1]),
    )
    assert_close(load(file)(x, weight), want)
    assert len(launches) >= len(want)
    assert_close(algebra(x, weight), want)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the package holds machine code")
def test_a_saved_aotinductor_package_loads_and_runs(launches):
    x, index, weight = t.normal(2, 3, 3).cpu(), t.indices(3, 2, 3, 3).cpu(), t.normal(9, 9).cpu()
    (a, b), vector = x, x[1, 0]
    want = (
        torch.kron(a, vector),
        torch.outer(vector, vector),
        torch.mv(a, vector),
        torch.bmm(x, x),
        torch.baddbmm(vector, x, x, beta=2, alpha=0.5),
        torch.baddbmm(vector, x, x),
        torch.gather(x, 2, index),
        torch.zeros_like(x).scatter_add(1, index, x),
        references.bkron(x, a),
        references.addkron(weight, a, b, beta=2, alpha=0.5),
        references.kron_linear(weight, [a, b]),
        references.kron_linear(weight, [b, a], weight[1]),
    )
    assert_close(aoti_load_package(str(SAVED / "compiled.pt2"))(x, index, weight), want)
    assert ON_GPU or len(launches) >= len(want)
