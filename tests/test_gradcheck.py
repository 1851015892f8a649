"""Every operator's derivatives, in both modes and two orders, against finite differences.

The full check makes thousands of calls. Its subject is the formulas, which are the same on every
device, so the interpreter runs it only with --thorough, and otherwise the CPU's kernels do.
"""

import pytest
from torch.autograd import gradcheck, gradgradcheck

from gems import _C
from support import tensors as t
from support.operators import OURS, each_op, leaves

pytestmark = [each_op, pytest.mark.parametrize("dtype", [t.f64, t.c128])]


def check_in_full(name, inputs):
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(OURS[name], inputs, check_forward_ad=True, **options)
    assert gradgradcheck(OURS[name], inputs, check_fwd_over_rev=True, **options)


def test_in_full_on_the_cpu(name, dtype):
    _C.set_hook(None)
    check_in_full(
        name, [x.detach().cpu().requires_grad_(x.requires_grad) for x in leaves(name, dtype)]
    )


@pytest.mark.thorough
def test_in_full_on_our_kernels(name, dtype, must_launch):
    check_in_full(name, leaves(name, dtype))


def test_the_gradient_on_our_kernels(name, dtype, must_launch):
    assert gradcheck(OURS[name], leaves(name, dtype), fast_mode=True, check_undefined_grad=False)
