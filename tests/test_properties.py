"""Random calls give the values and gradients of a float64 reference, to within their rounding.

`--cases` and `--seed` choose how many calls and which. A failure names the seed that repeats it.
"""

import functools
from functools import partial

import pytest
import torch

from gems import _C
from support import ARCH, ON_GPU
from support import tensors as t
from support.compare import assert_equal, assert_exact
from support.launches import multiprocessors_for
from support.random_calls import RandomCall
from support.variants import VARIANTS

SHARDS = 32
CASES = 2000 if ON_GPU else 250


def force_a_variant(call):
    """Half of the calls take a variant and a split that the plan might not have chosen."""
    kernels = call.operator.kernels + call.operator.backward_kernels
    symbols = [
        variant.symbol
        for variant in map(VARIANTS.get, _C.symbols(ARCH))
        if variant.kernel in kernels and variant.dtype.itemsize == call.inputs[0].itemsize
    ]
    if symbols and call.chance(0.5):
        _C.force(call.random.choice(symbols), call.random.choice([0, 1, 16]))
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


def as_called(call, result):
    """The call's result, through `out=` for some, and with nothing else written."""
    before = [t.storage(x).clone() for x in call.inputs]
    ours, inputs = call.ours, call.inputs
    if call.operator.in_place:
        got = ours(*inputs).clone()
        inputs[0].copy_(
            before[0].as_strided(got.shape, inputs[0].stride(), inputs[0].storage_offset())
        )
    elif call.chance(0.4):
        out = call.laid_out(t.junk(*result.shape, dtype=result.dtype), writable=True)
        inputs, before = [*inputs, out], [*before, t.storage(out).clone()]
        got = ours(*call.inputs, out=out).clone()
        out.copy_(t.junk(dtype=out.dtype))
    else:
        got = ours(*inputs)
    assert_equal([t.storage(x) for x in inputs], before)
    return got


def check(seed):
    call = RandomCall(seed)
    force_a_variant(call)
    in_place, scalars, roundings = call.operator.in_place, call.call.scalars, call.call.roundings
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in call.inputs))
    wide, theirs = [widened(x, dtype) for x in call.inputs], call.theirs
    want = theirs(*wide)
    rounded = want.to(call.inputs[0].dtype if in_place else dtype)
    got = as_called(call, rounded)
    assert got.dtype == rounded.dtype
    if dtype not in t.INEXACT:
        return assert_equal(got, rounded)
    if roundings == 0 and not dtype.is_complex:
        assert_exact(got, theirs(*(x.to(dtype) for x in wide)))

    read = range(scalars.get("beta") == 0, len(wide))
    wanted = [i for i in read if call.chance(0.8)]
    grad = call.tensor(want.shape, rounded.dtype, scale=(1 + want.numel()) ** -0.25)

    def ours(first, *rest):
        return call.ours(first.clone() if in_place else first, *rest)

    results = differentiate(ours, call.inputs, wanted, grad)
    wants = differentiate(theirs, wide, wanted, widened(grad, dtype))
    given = [*wide, widened(grad, dtype)]

    def totals(measure, scalars):
        *inputs, cotangent = map(measure, given)
        return differentiate(partial(theirs, scalars=scalars), inputs, wanted, cotangent)

    sizes = totals(sizes_of, {name: abs(x) for name, x in scalars.items()})
    terms = totals(lambda x: torch.ones_like(x.real), {})
    names = ["the result", *(f"the gradient of input {i}" for i in wanted)]
    for what, *values in zip(names, (got, *results[1:]), wants, sizes, terms, strict=True):
        assert_within(*values, dtype, max(roundings, 1), what)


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
            call = RandomCall(seed)
            tensors = [(x.dtype, tuple(x.shape), x.stride()) for x in call.inputs]
            described = f"{call.operator.name} {tensors} {call.call.scalars}"
            failures.append(f"--seed {seed} --cases 1: {described}: {error}")
    assert not failures, "\n".join(failures)
    assert launches or cases < CASES  # a lone call may be empty, or cuBLAS's
