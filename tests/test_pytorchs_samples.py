"""PyTorch's own samples for the operators built on mm agree with enable() on and off."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import gems
from support import DEVICE, ON_GPU
from support import tensors as t
from support.candidates import avoiding

pytest.importorskip("expecttest")
NAMES = ["mm", "addmm", "addbmm", "matmul", "__rmatmul__", "einsum", "tensordot", "cov"]
NAMES += ["corrcoef", "linalg.multi_dot", "linalg.matrix_power", "nn.functional.linear"]
NAMES += ["nn.functional.bilinear"]
TOLERANCES = {t.f32: 2e-4, t.c64: 2e-4, t.f64: 1e-10, t.bf16: 4e-2}  # of the result's norm


@pytest.fixture(scope="module")
def operators():
    """The import freezes torch.backends' flags, which other tests set."""
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return {x.name: x for x in op_db if not x.variant_test_name}


def with_gradients(operator, sample):
    result = operator(sample.input, *sample.args, **sample.kwargs)
    leaves = tree_leaves([sample.input, sample.args])
    wanted = [x for x in leaves if torch.is_tensor(x) and x.requires_grad]
    if not result.requires_grad:
        return [result]
    torch.manual_seed(0)
    cotangent = torch.randn_like(result)
    return [result, *torch.autograd.grad(result, wanted, cotangent, materialize_grads=True)]


@pytest.mark.xdist_group("samples")  # one import serves them all
@pytest.mark.filterwarnings("ignore:cov")
@pytest.mark.parametrize("dtype", TOLERANCES if ON_GPU else [t.f32])
@pytest.mark.parametrize("name", NAMES)
def test_with_enable_on_and_off(operators, name, dtype, launches):
    operator = operators[name]
    if dtype not in operator.supported_backward_dtypes(DEVICE):
        pytest.skip("PyTorch lacks it")
    for sample in operator.sample_inputs(DEVICE, dtype, requires_grad=True):
        wanted = with_gradients(operator, sample)
        with gems.enable(), avoiding("cublas"):
            found = with_gradients(operator, sample)
        for got, want in zip(found, wanted, strict=True):
            # A covariance with no degrees of freedom divides by 0, and rounding decides what.
            assert torch.equal(got.isfinite(), want.isfinite())
            got, want = (x.detach().where(x.isfinite(), 0) for x in (got, want))
            room = TOLERANCES[dtype] * (1 + want.norm().item())
            torch.testing.assert_close(got, want, rtol=0, atol=room)
    assert launches
