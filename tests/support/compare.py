"""PyTorch as the oracle, and how near to it a result must be."""

from types import SimpleNamespace

import torch

from gems._calls import OPERATORS
from support.tensors import bf16, c64, c128, f16, f32, f64, normal

TOLERANCE = {f16: 2e-3, bf16: 1.6e-2, f32: 2e-5, f64: 1e-12, c64: 2e-5, c128: 1e-12}

references = SimpleNamespace(**{name: each.reference for name, each in OPERATORS.items()})


def exactly(function, *inputs, **kwargs):
    """The result in the widest dtype, rounded once."""
    dtype = inputs[0].dtype
    wide = (x.to(c128 if dtype.is_complex else f64) if x.dtype == dtype else x for x in inputs)
    result = function(*wide, **kwargs)
    return [x.to(dtype) for x in result] if isinstance(result, tuple) else result.to(dtype)


def _assert(got, want, tolerance, signed_zeros):
    if isinstance(want, (tuple, list)):
        for pair in zip(got, want, strict=True):
            _assert(*pair, tolerance, signed_zeros)
        return
    assert (got.shape, got.dtype, got.device) == (want.shape, want.dtype, want.device)
    got, want = (x.detach().resolve_conj().resolve_neg() for x in (got, want))
    good = (got == want) | (got.isnan() & want.isnan())
    if signed_zeros and want.is_floating_point():
        good &= (got.signbit() == want.signbit()) | want.isnan()
    if tolerance(want.dtype) and not good.all():
        wide = c128 if want.is_complex() else f64
        size = want.to(wide).abs().nan_to_num(0, 0, 0)
        bound = tolerance(want.dtype) * (size + size.square().mean().sqrt().clamp(min=1))
        good |= (got.to(wide) - want.to(wide)).abs() <= bound
    if not good.all():
        at = tuple((~good).nonzero()[0].tolist())
        count = f"{int((~good).sum())} of {good.numel()} values differ"
        raise AssertionError(f"{count}, first at {at}: {got[at].item()}, not {want[at].item()}")


def assert_exact(got, want):
    """Real values are equal, zeros' signs too. Complex products may round differently."""
    _assert(got, want, lambda dtype: dtype.is_complex and TOLERANCE[dtype], signed_zeros=True)


def assert_equal(got, want):
    """For inputs on which every order of summation gives one answer."""
    _assert(got, want, lambda dtype: 0, signed_zeros=False)


def assert_close(got, want, computed_in=None):
    """Within the dtype's tolerance of |want| + max(1, the root mean square of want)."""
    _assert(got, want, lambda dtype: TOLERANCE.get(computed_in or dtype), signed_zeros=False)


def assert_within_rounding(got, want, computed_in=None, steps=2):
    """Where steps round their results, the error goes by the norm rather than by the element."""
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        error, size = (x.double().norm() for x in (ours.double() - theirs, theirs))
        assert error <= steps * torch.finfo(computed_in or ours.dtype).eps * size


def with_gradients(function, inputs, make=normal, layout=None):
    """The result and the inputs' gradients, for a cotangent that is the same on every call."""
    leaves = [x.detach().requires_grad_(x.dtype in TOLERANCE) for x in inputs]
    result = function(*leaves)
    torch.manual_seed(1)
    cotangent = make(*result.shape, dtype=result.dtype)
    wanted = [x for x in leaves if x.requires_grad]
    return result, *torch.autograd.grad(result, wanted, layout(cotangent) if layout else cotangent)


def assert_slices(result, compute, check, width=3):
    """For a result too big to repeat: its rows at both ends and 30 more in between."""
    for i in range(32):
        start = (len(result) - width) * i // 31
        check(result[start : start + width], compute(slice(start, start + width)))
