"""Whichever candidate a profile makes the cheapest, the answer is the same."""

import contextlib
import math
from functools import partial

import pytest
import torch

import gems
from gems import _C
from support import ARCH, ON_GPU
from support import tensors as t
from support.candidates import altered_profile, by_kind, candidates, taking
from support.compare import assert_equal, exactly, references
from support.variants import VARIANTS

each = pytest.mark.parametrize
ops = torch.ops.gems


def check_each(call, want, *expected):
    """`expected` are parts of labels, each of which some candidate must have."""
    labels = by_kind(candidates(call))
    for part in expected:
        assert any(part in label for label in labels), part
    for label in labels:
        with taking(label):
            launched = {launch.symbol for launch in _C.rehearse(call)}
            assert launched >= {x for x in label.split(", ") if x in VARIANTS}
            assert_equal(call(), want)


def batches_innermost(x):
    return x.permute(1, 2, 0).contiguous().permute(2, 0, 1)


def same(x):
    return x


@each(
    "dtype, sizes, a_layout, b_layout, expected",
    [
        (t.bf16, (3, 9, 40, 8), batches_innermost, same, ["a by rows", "across the batches"]),
        (t.f16, (2, 8, 35, 16), same, t.sliced, ["a by rows", "b by rows", "b by columns"]),
        (t.f32, (1, 12, 20, 3), t.transposed, t.expanded_last, ["a by rows", "a vector at a time"]),
        (t.bf16, (9, 16, 24, 1), t.expanded_first, same, ["gems_matmul_bf16"]),
        (t.c64, (5, 1, 300, 1), t.conj, t.sliced, ["gems_matmul_dots", "b by columns"]),
        (t.c128, (3, 2, 9, 2), batches_innermost, t.neg_conj, ["gems_pack_b64"]),
    ],
)
def test_products(dtype, sizes, a_layout, b_layout, expected):
    batches, m, k, n = sizes
    a, b = t.whole(batches, m, k, dtype=dtype), t.whole(batches, k, n, dtype=dtype)
    inputs = t.whole(m, n, dtype=dtype), a_layout(a), b_layout(b)
    want = exactly(references.baddbmm, *inputs, beta=2)
    check_each(partial(ops.baddbmm, *inputs, beta=2), want, *expected)


@each("dtype", [t.bf16, t.f64, t.c128, t.i8])
@each("layout", [t.transposed, t.padded, t.expanded_first])
def test_an_addend_in_any_layout_beside_a_tiny_factor(dtype, layout):
    addend = layout(t.whole(10, 12, dtype=dtype))
    inputs = addend, t.whole(5, 6, dtype=dtype), t.whole(2, 2, dtype=dtype)
    want = references.addkron(*inputs, beta=2, alpha=3)
    check_each(partial(ops.addkron, *inputs, beta=2, alpha=3), want, "the addend, gems_pack")


@each("dtype", [t.i8, t.bf16, t.c128])
def test_a_gather_of_many_dimensions(dtype):
    shape = (2,) * 13
    source = t.whole(*shape, dtype=dtype).permute(*range(13)[::-1])
    index = t.indices(2, *shape).transpose(1, 5)
    want = torch.gather(source, 3, index)
    check_each(partial(ops.gather, source, 3, index), want, "the input", "the index")


def gradient(grad, shape, dim, index):
    call = partial(ops.gather_backward, grad, grad.new_empty(()).expand(shape), dim, index, False)
    return call, exactly(lambda x: x.new_zeros(shape).scatter_add(dim, index, x), grad)


@each(
    "shape, dim, picks, stored",
    [
        ((700,), 0, (90,), (90,)),
        ((9, 100), 1, (9, 30), (9, 30)),
        ((9, 100), 1, (4, 30), (4, 30)),  # the last windows have no terms
        ((2, 500), 1, (2, 30), (2, 30)),  # a line spans several windows
        ((1, 90, 8), 1, (1, 20, 8), (1, 20, 1)),
        ((3, 30, 8), 1, (3, 20, 8), (3, 20, 1)),
    ],
)
def test_a_16_bit_gradient_in_windows(shape, dim, picks, stored):
    index = t.indices(shape[dim], *stored).expand(picks)
    with altered_profile(l2_bytes=2048):
        check_each(*gradient(t.whole(*picks, dtype=t.bf16), shape, dim, index), "windows")


@pytest.mark.spacious
def test_a_window_of_a_result_too_large_for_32_bit_offsets():
    """Each window is small, but the last row's offset would wrap around to the first's."""
    rows, grad = 2**20 + 8, t.full(1, 2, 4096, dtype=t.bf16)
    like, index = grad.new_empty(()).expand(rows, 4096), t.full(2**20, 2, 4096, dtype=t.i64)
    call = partial(ops.gather_backward, grad, like, 0, index, False)
    passes = [VARIANTS[launch.symbol] for launch in _C.rehearse(call)]
    assert {x.index32 for x in passes if x.kernel == "scatter"} == {False}
    if ON_GPU:
        result = call()
        assert (result[2**20] == 2).all() and not result[: 2**10].any()


def test_tiles_that_all_load_one_small_matrix_by_vectors_are_priced_as_taking_turns():
    def turns(b):
        found = candidates(partial(ops.bmm, t.whole(500, 24, 24), b))
        steps = (step for x in found for step in x.steps if step.name.endswith("_vvv"))
        return min(step.work[_C.TERMS.index("collisions")] for step in steps)

    assert turns(t.whole(24, 8).expand(500, -1, -1)) > 20 * turns(t.whole(500, 24, 8))


def test_a_vastly_expanded_input_is_not_worth_a_copy():
    source, index = t.whole(2**10, 4).expand(2**20, -1, -1), t.indices(2**10, 3, 5, 4)
    assert not any(
        "the input" in x.label for x in candidates(partial(ops.gather, source, 1, index))
    )


@each("limit", [1, 3, 50])
@each("dtype", [t.f16, t.f32])
def test_whole_rows_however_their_terms_collide(dtype, limit):
    index = t.indices(limit, 2, 100, 1).expand(-1, -1, 16)
    check_each(*gradient(t.whole(2, 100, 16, dtype=dtype), (2, 50, 16), 1, index), "scatter_rows")


@each("limit", [1, 3, 12, 50])
@each("view", [same, t.transposed])
def test_lines_however_their_terms_collide(view, limit):
    """A thread holds back its sum while the slot stays the same, and no infinity may stray."""
    grad, index = t.whole(3, 700), t.indices(limit, 3, 700)
    grad[:, ::97], index[:, ::97] = math.inf, 50
    check_each(*gradient(view(grad), (3, 51), 1, view(index)), "scatter_lines")


def test_gradients_with_the_lanes_along_either_factor():
    a, b, grad = t.whole(5, 7), t.whole(3, 8), t.whole(15, 56)
    want = references._kron_backward(grad, a, b)
    check_each(
        partial(ops._kron_backward, grad, a, b, a.shape, b.shape), want, "along a", "along b"
    )


@each("view", [same, t.sliced, lambda x: t.transposed(x.view(2, 3, -1))])
def test_a_layer_fused_or_chained(view):
    x, a, b = t.sparse(6, 8 * 16, dtype=t.bf16), *(t.sparse(n, n, dtype=t.bf16) for n in (8, 16))
    x, factors = view(x), [a, view(b) if view is t.sliced else b]
    want = references.kron_linear(x.double(), [each.double() for each in factors]).to(t.bf16)
    check_each(partial(ops.kron_linear, x, factors), want, "gems_kron_linear", "a chain of factors")


def test_a_remembered_choice_serves_only_its_own_kind_of_call(launches):
    """The same shapes again, with another alignment, dtype, conjugation or profile."""
    a, b = t.whole(2, 16, 16, dtype=t.bf16), t.whole(2, 16, 16, dtype=t.bf16)
    for change in (same, t.misaligned, torch.Tensor.half, t.transposed, t.neg, same):
        call = partial(ops.bmm, change(a), change(b))
        with taking(candidates(call)[0].label):
            cheapest = [x.symbol for x in _C.rehearse(call)]
        for _ in range(2):
            launches.clear()
            assert_equal(call(), exactly(torch.bmm, *call.args))
            assert launches == cheapest
    with altered_profile(
        lambda name, rates: [x * 1000 for x in rates] if name in cheapest else rates
    ):
        assert [x.symbol for x in _C.rehearse(call)] != cheapest


def test_explain_shows_the_runners_up_and_their_prices():
    inputs = t.normal(4, 40, 48), t.normal(4, 48, 56)
    launches = gems.explain("bmm", *inputs).splitlines()
    lines = gems.explain("bmm", *inputs, runners_up=2).splitlines()
    assert lines[: len(launches) + 1] == [*launches, "priced in microseconds:"]
    *ours, atens = (line.split(maxsplit=1) for line in lines[len(launches) + 1 :])
    for (price, label), x in zip(ours, candidates(partial(ops.bmm, *inputs))[:3], strict=True):
        assert label.startswith(x.label) and float(price) == pytest.approx(x.price, abs=0.05)
    assert atens[1].startswith("PyTorch") and float(atens[0]) > 0
    with gems.enable():
        assert gems.explain(torch.bmm, *inputs, runners_up=2).count("priced in") == 1
    with pytest.raises(ValueError, match=r"gems\.explain: expected a count of runners_up"):
        gems.explain("bmm", *inputs, runners_up=-1)


@pytest.mark.gpu
@pytest.mark.skipif(ARCH != 90, reason="the candidates are Hopper's")
def test_a_call_that_runs_out_of_memory_takes_less_scratch(launches):
    a, b = t.sliced(t.whole(4, 2048, 2048, dtype=t.bf16)), t.whole(4, 2048, 512, dtype=t.bf16)
    want, got = gems.bmm(a, b), t.junk(4, 2048, 512, dtype=t.bf16)
    assert launches.kernels[0] == "pack"
    launches.clear()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + a.nbytes * 3 // 4
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        taken = []
        with contextlib.suppress(torch.OutOfMemoryError):  # the room left in the cached blocks too
            while True:
                taken.append(a.new_empty(a.shape))
        gems.bmm(a, b, out=got)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert launches.kernels == ["matmul"]
    assert_equal(got, want)
