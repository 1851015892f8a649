"""vmap gives what a loop over the samples does, from as many launches as one sample takes."""

import itertools
from functools import partial

import pytest
import torch
from torch.func import grad, grad_and_value, vmap

from support import DEVICE
from support import tensors as t
from support.compare import assert_close, assert_equal, assert_exact, references
from support.operators import OURS, SHAPES, THEIRS, differentiable, each_op, inputs, step

ops = torch.ops.gems
each = pytest.mark.parametrize
SAMPLES = 7
# An operator that is not listed need only stay under one for each sample.
LAUNCHES = dict.fromkeys(
    ("kron", "outer", "bkron", "mv", "bmm", "baddbmm", "baddbmm_", "gather"), 1
)
LAUNCHES |= dict.fromkeys(("mm", "addmm", "addmm_"), 1)
LAUNCHES |= dict.fromkeys(("kron_linear", "addkron", "addkron_", "gather_backward"), 2)
LAUNCHES |= {"_kron_backward": 4, "_kron_linear_backward": 10}


@pytest.fixture(autouse=True)
def no_fallback():
    """Makes an error of the loop that functorch would otherwise run."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def placed(stacked, dims):
    """With the samples along `dims`, and only the first of them where that is None."""
    return [x[0] if d is None else x.movedim(0, d) for x, d in zip(stacked, dims, strict=True)]


def looped(function, stacked, dims):
    samples = [
        function(*(x[0 if d is None else i] for x, d in zip(stacked, dims, strict=True)))
        for i in range(len(stacked[0]))
    ]
    if isinstance(samples[0], tuple):
        return tuple(map(torch.stack, zip(*samples, strict=True)))
    return torch.stack(samples)


def ways_to_map(count, name=""):
    for dims in itertools.product([0, -1, None], repeat=count):
        if set(dims) != {None} and not (name.endswith("_") and dims[0] is None):
            yield dims


def check(ours, theirs, stacked, compare=assert_close):
    for dims in ways_to_map(len(stacked)):
        compare(vmap(ours, dims)(*placed(stacked, dims)), looped(theirs, stacked, dims))


@each_op
def test_values_from_one_launch(name, launches):
    stacked = inputs(name, t.f32, lead=[SAMPLES])
    most = LAUNCHES.get(name, SAMPLES - 1)
    for dims in ways_to_map(len(stacked), name):
        launches.clear()
        got = vmap(OURS[name], dims)(*placed(stacked, dims))
        assert 1 <= len(launches) <= most, dims
        assert_close(got, looped(THEIRS[name], stacked, dims))


@each_op
@each("dtype", [pytest.param(t.f32, marks=pytest.mark.thorough), t.c128])
def test_gradients_of_each_sample_and_of_all(name, dtype, must_launch):
    stacked = inputs(name, dtype, lead=[3])

    def per_sample(function):
        return grad(lambda *x: function(*x).abs().square().sum(), differentiable(name))

    for dims in ways_to_map(len(stacked), name):
        if -1 not in dims:
            arguments = placed(stacked, dims)
            got = vmap(per_sample(OURS[name]), dims)(*arguments)
            assert_close(got, looped(per_sample(THEIRS[name]), stacked, dims))
            want = step(lambda *x, d=dims: looped_over(THEIRS[name], x, d), name, arguments)
            assert_close(step(vmap(OURS[name], dims), name, arguments), want)


def looped_over(function, arguments, dims):
    """For arguments as `placed` gives them, with the samples first."""
    pairs = list(zip(arguments, dims, strict=True))
    count = next(len(x) for x, d in pairs if d is not None)
    return looped(function, [x.expand(count, *x.shape) if d is None else x for x, d in pairs], dims)


@each_op
def test_nested(name, must_launch):
    stacked = inputs(name, lead=[2, 3])
    everything = (0,) * len(stacked)
    first = (0, *[None] * (len(stacked) - 1))

    def per_sample(function):
        return grad(lambda *x: function(*x).square().sum(), differentiable(name))

    for outer, inner in [(everything, everything), (first, everything), (everything, first)]:
        arguments = [x[:, 0] if d is None else x for x, d in zip(stacked, inner, strict=True)]
        got = vmap(vmap(per_sample(OURS[name]), inner), outer)(*placed(arguments, outer))
        inner_loop = partial(looped_over, per_sample(THEIRS[name]), dims=inner)
        assert_close(got, looped(lambda *x, loop=inner_loop: loop(x), arguments, outer))


@each_op
@each("dynamic", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_compiled(name, dynamic, launches):
    stacked = inputs(name, lead=[3])
    torch.compiler.reset()
    compiled = torch.compile(vmap(OURS[name]), backend="aot_eager", fullgraph=True, dynamic=dynamic)
    want = step(lambda *x: looped(THEIRS[name], x, [0] * len(x)), name, stacked)
    assert_close(step(compiled, name, stacked), want)
    # Traced, a batch of kron's gradients is a product and a sum, for the compiler to fuse.
    assert launches or name == "_kron_backward"


@each_op
def test_no_samples(name):
    got = vmap(OURS[name])(*inputs(name, lead=[0]))
    assert got.shape == (0, *THEIRS[name](*inputs(name)).shape)


@each("a, b", [((), ()), ((), (3,)), ((2, 3, 2), (5,)), ((0, 2), (3, 2)), ((2,) * 5, (2,) * 5)])
def test_kron_of_any_ranks(a, b):
    stacked = [t.whole(3, *shape) for shape in (a, b)]
    check(ops.kron, references.kron, stacked, assert_equal)
    gradients = (
        grad(lambda *x, f=f: f(*x).square().sum(), (0, 1)) for f in (ops.kron, references.kron)
    )
    check(*gradients, stacked, assert_equal)


@each("dtypes", [*((d, d) for d in t.DTYPES), (t.f32, t.f64), (t.i8, t.f16), (t.c64, t.f32)])
def test_batched_kron_in_every_dtype(dtypes, launches):
    for shapes in [((3, 5), (7, 3)), ((4, 2), (3, 32))]:
        stacked = [t.normal(3, *s, dtype=d) for s, d in zip(shapes, dtypes, strict=True)]
        launches.clear()
        assert_exact(vmap(ops.kron)(*stacked), looped(references.kron, stacked, (0, 0)))
        assert len(launches) == 1


@pytest.mark.gpu
@each("count, size, expected", [(70_000, 8, 2), pytest.param(70, 64, 2, marks=pytest.mark.big)])
def test_more_products_than_one_launch_takes(count, size, expected, launches):
    stacked = [t.whole(count, size, size, dtype=t.bf16) for _ in "ab"]
    assert torch.equal(vmap(ops.kron)(*stacked), THEIRS["bkron"](*stacked))
    assert len(launches) == expected


@each("bias", [(), (5,), (3, 1), (2, 1, 5), (1, 3, 5), (2, 3, 5)])
def test_every_shape_of_bias(bias):
    stacked = [t.whole(3, *shape) for shape in (bias, *SHAPES["bmm"])]
    check(OURS["baddbmm"], THEIRS["baddbmm"], stacked, assert_equal)


@each("source, dim, index", [((), 0, ()), ((), -1, (3,)), ((4,), 0, ()), ((4, 2), -2, (0,))])
def test_gather_of_scalars_and_nothing(source, dim, index):
    stacked = t.whole(3, *source), t.indices(source[0] if source else 1, 3, *index)
    check(lambda x, i: ops.gather(x, dim, i), lambda x, i: x.gather(dim, i), stacked, assert_equal)


def test_in_place_changes_its_argument():
    target, a, b = inputs("baddbmm_", t.f32, lead=[3])
    want = looped(torch.baddbmm, (target, a, b), (0, 0, 0))
    with torch.autocast(DEVICE, t.bf16):  # which leaves in-place operators alone
        vmap(ops.baddbmm_)(target, a, b)
    assert_close(target, want)


@each("name", ["baddbmm_", "addkron_"])
def test_in_place_needs_a_mapped_target(name):
    target, a, b = inputs(name, t.f32, lead=[3])
    with pytest.raises(RuntimeError, match=f"gems::{name}: under vmap"):
        vmap(getattr(ops, name), (None, 0, 0))(target[0], a, b)


def test_mapped_tokens_stay_on_the_fused_kernel(launches):
    x, a, b = t.whole(3, 2, 64, dtype=t.f16), *t.whole(2, 8, 8, dtype=t.f16)
    got = vmap(lambda x: ops.kron_linear(x, [a, b]), 1)(x)
    assert launches.kernels == ["kron_linear"]
    assert_equal(got, ops.kron_linear(x, [a, b]).transpose(0, 1))


@each(
    "name, shapes, message",
    [
        ("outer", [(2, 3), (4,)], r"two vectors, got shapes \(2, 3\) and \(4\)"),
        ("mv", [(3, 4), (5,)], r"matrix \(3, 4\) and vector \(5\)"),
        ("bkron", [(3,), (4, 5)], r"got shapes \(3\) and \(4, 5\)"),
        ("bmm", [(3, 4), (4, 5)], "two 3-D batches"),
        ("baddbmm", [(4,), (2, 3, 4), (2, 4, 5)], "does not broadcast"),
    ],
)
def test_errors_are_about_one_sample(name, shapes, message):
    with pytest.raises(RuntimeError, match=f"gems::{name}: .*{message}"):
        vmap(getattr(ops, name))(*(t.normal(SAMPLES, *shape) for shape in shapes))


@each("name", ["bmm", "baddbmm", "kron_linear", pytest.param("mv", marks=pytest.mark.gpu)])
def test_autocast_takes_mixed_dtypes(name):
    *others, last = inputs(name, t.f32, lead=[2])
    with torch.autocast(DEVICE, t.bf16):
        check(OURS[name], OURS[name], [*others, last.half()])
    with pytest.raises(RuntimeError, match="expected one dtype"):
        vmap(OURS[name])(*others, last.half())


@each("name", ["kron", "outer", "_kron_backward", "bmm", "baddbmm", "gather", "bkron"])
def test_autocast_lowers_only_what_it_does_for_one_sample(name):
    stacked = inputs(name, t.f32, lead=[2])
    per_sample = grad_and_value(lambda *x: OURS[name](*x).sin().sum(), differentiable(name))
    with torch.autocast(DEVICE, t.bf16):
        gradients, value = vmap(per_sample)(*stacked)
        want = per_sample(*(x[0] for x in stacked))
    assert_close(([x[0] for x in gradients], value[0]), want, want[1].dtype)
