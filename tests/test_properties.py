"""Random calls give the values and gradients of a float64 reference, to within their rounding.

`--cases` and `--seed` choose how many calls and which. A failure names the seed that repeats it.
"""

import functools
import math
from functools import partial

import pytest
import torch

from gems import _C
from support import ARCH, ON_GPU
from support import tensors as t
from support.compare import assert_equal, assert_exact
from support.launches import multiprocessors_for
from support.random_calls import Drawer
from support.symbols import dtypes_of

SHARDS = 32
CASES = 2000 if ON_GPU else 250
KERNELS = {"bmm": "matmul", "baddbmm": "matmul", "gather": ("gather", "scatter"), "mv": "mv"}


def force_a_variant(drawer, call):
    """Half of the calls take a variant and a split that the plan might not have chosen."""
    kernels = KERNELS.get(drawer.name, drawer.name if "linear" in drawer.name else "kron")
    symbols = [
        symbol
        for symbol in _C.symbols(ARCH)
        if symbol.removeprefix("gems_").startswith(kernels)
        and dtypes_of(symbol)[0].itemsize == call.inputs[0].itemsize
    ]
    if symbols and drawer.chance(0.5):
        _C.force(drawer.random.choice(symbols), drawer.random.choice([0, 1, 16]))
    else:
        _C.force()


def widened(x, dtype):
    x = x.detach().resolve_conj().resolve_neg().to(dtype)
    return x.to(torch.promote_types(dtype, t.f64 if dtype in t.INEXACT else t.i64))


def sizes_of(x):
    return x.abs().nan_to_num(0, 0, 0)


def differentiate(function, inputs, wanted, grad):
    leaves = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(inputs)]
    result = function(*leaves)
    gradients = wanted and torch.autograd.grad(result, [leaves[i] for i in wanted], grad)
    return result.detach(), *gradients


def assert_within(got, want, size, terms, dtype, roundings, what):
    """Each value is a sum of `terms` terms, whose sizes add up to `size`. `dtype` is the call's."""
    want = want if got.is_complex() else want.real
    assert got.shape == want.shape, what
    own, step = torch.finfo(got.dtype), torch.finfo(dtype)
    # A sum of n like terms may be off by n / 2 epsilons. Other sums are far nearer.
    summing = (16 + terms / 8) * torch.finfo(torch.promote_types(dtype, t.f32)).eps
    bound = max(own.eps, step.eps) * want.abs() + (summing + (roundings - 1) * step.eps) * size
    bound += own.tiny + step.tiny * (256 if roundings > 1 else 1)  # for what underflows
    rounded, got = want.to(got.dtype), got.resolve_conj().resolve_neg()
    good = (got == rounded) | (got.isnan() & want.isnan())
    good |= ((got.to(want.dtype) - want).abs() <= bound) & want.isfinite()
    if roundings > 1 or dtype.is_complex:  # which of infinity and NaN depends on the order
        good |= ~got.isfinite() & ~rounded.isfinite()
    if not good.all():
        at = tuple((~good).nonzero()[0].tolist())
        count = f"{int((~good).sum())} of {good.numel()}"
        raise AssertionError(
            f"{what}: {count} differ, at {at} {got[at].item()}, not {want[at].item()}"
        )


def as_called(drawer, call, result):
    """The call's result, through `out=` for some, and with nothing else written."""
    before = [t.storage(x).clone() for x in call.inputs]
    ours, inputs = partial(call.ours, **call.scalars), call.inputs
    if call.name.endswith("_"):
        got = ours(*inputs).clone()
        inputs[0].copy_(
            before[0].as_strided(got.shape, inputs[0].stride(), inputs[0].storage_offset())
        )
    elif drawer.chance(0.4):
        out = drawer.laid_out(t.junk(*result.shape, dtype=result.dtype), writable=True)
        inputs, before = [*inputs, out], [*before, t.storage(out).clone()]
        got = ours(*call.inputs, out=out).clone()
        out.copy_(t.junk(dtype=out.dtype))
    else:
        got = ours(*inputs)
    assert_equal([t.storage(x) for x in inputs], before)
    return got


def check(seed):
    drawer = Drawer(seed)
    call = drawer.call()
    force_a_variant(drawer, call)
    in_place = call.name.endswith("_")
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in call.inputs))
    wide, theirs = [widened(x, dtype) for x in call.inputs], partial(call.theirs, **call.scalars)
    want = theirs(*wide)
    rounded = want.to(call.inputs[0].dtype if in_place else dtype)
    got = as_called(drawer, call, rounded)
    assert got.dtype == rounded.dtype
    if dtype not in t.INEXACT:
        return assert_equal(got, rounded)
    if call.roundings == 0 and not dtype.is_complex:
        assert_exact(got, theirs(*(x.to(dtype) for x in wide)))

    read = range(call.scalars.get("beta") == 0, len(wide))
    wanted = [i for i in read if drawer.chance(0.8)]
    grad = drawer.tensor(
        *want.shape, dtype=rounded.dtype, scale=1 / math.sqrt(1 + want.numel()) ** 0.5
    )

    def ours(first, *rest):
        return call.ours(first.clone() if in_place else first, *rest, **call.scalars)

    results = differentiate(ours, call.inputs, wanted, grad)
    wants = differentiate(theirs, wide, wanted, widened(grad, dtype))
    given = [*wide, widened(grad, dtype)]

    def totals(measure, scalars):
        *inputs, cotangent = map(measure, given)
        return differentiate(partial(call.theirs, **scalars), inputs, wanted, cotangent)

    sizes = totals(sizes_of, {name: abs(x) for name, x in call.scalars.items()})
    terms = totals(lambda x: torch.ones_like(x.real), {})
    names = ["the result", *(f"the gradient of input {i}" for i in wanted)]
    for what, *values in zip(names, (got, *results[1:]), wants, sizes, terms, strict=True):
        assert_within(*values, dtype, max(call.roundings, 1), what)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_calls(shard, pytestconfig, launches):
    first, cases = pytestconfig.option.seed, pytestconfig.option.cases or CASES
    if shard >= cases:
        pytest.skip("fewer cases than shards")
    failures = []
    for seed in range(first + shard, first + cases, SHARDS):
        launches.watch(ARCH, multiprocessors_for(seed))
        try:
            check(seed)
        except (AssertionError, RuntimeError) as error:
            call = Drawer(seed).call()
            tensors = [(x.dtype, tuple(x.shape), x.stride()) for x in call.inputs]
            failures.append(
                f"--seed {seed} --cases 1: {call.name} {tensors} {call.scalars}: {error}"
            )
    assert not failures, "\n".join(failures)
    assert launches or cases < CASES  # a lone call may be empty, or cuBLAS's
