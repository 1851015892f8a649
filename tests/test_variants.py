"""Every variant in the build is forced at the edges of its guards, into poisoned memory.

Past an edge the plan must pass the variant over. If it does not, the launch runs and is checked:
by the interpreter against the variant's hints, and on a GPU by its result or a misaligned access.
"""

import functools
import re

import pytest
import torch
from torch.utils._pytree import tree_map

from gems import _C
from support import ARCH, placings
from support import tensors as t
from support.compare import assert_equal
from support.symbols import for_kernel, precision_of
from support.variant_calls import CALLS, expected, splits_its_depth

each = pytest.mark.parametrize
each_variant = each("symbol", _C.symbols(ARCH))


def beside(call):
    return lambda result: result.to(call.inputs[0].device)


def check(symbol, call, place, launches):
    """False, with nothing run, where the variant does not take the call."""
    inputs, want = [place(x) for x in call.inputs], functools.cache(lambda: expected(call))
    _C.force(symbol, call.programs_per_sm)

    def takes(**out):
        return any(x.symbol == symbol for x in _C.rehearse(lambda: call.ours(*inputs, **out)))

    if not call.has_out:
        if taken := takes():
            assert_equal(tree_map(beside(call), call.ours(*inputs)), want())
        return taken
    for place_out in dict.fromkeys([place, place if place is placings.bare else placings.dense]):
        poison = t.junk(*want().shape, dtype=want().dtype)
        out = place_out(poison)
        # Left unwritten, a result shows initcheck any element that is skipped. But that tool
        # cannot see the copy engine's stores.
        if place is placings.bare and not re.search("(tma|strips)(?!.*threads)", symbol):
            out = torch.empty_like(out)
        if takes(out=out):
            call.ours(*inputs, out=out)
            assert not launches.last_admitted, "the next kernel may start before `out` is written"
            assert_equal(beside(call)(out), want())
            if place_out not in (placings.bare, placings.far, placings.too_far):
                assert_equal(t.storage(out), t.storage(place_out(want().contiguous())))
            return True
    return False


def run(symbol, launches, *places):
    """How many calls the variant took."""
    with precision_of(symbol):
        calls = list(for_kernel(symbol, CALLS)(symbol))
        return sum(check(symbol, call, place, launches) for place in places for call in calls)


@each_variant
def test_at_the_least_alignment(symbol, launches):
    assert run(symbol, launches, placings.dense) and symbol in launches
    if "matmul" in symbol and splits_its_depth(symbol):
        assert launches[-1].startswith("gems_mv_sum")


@pytest.mark.thorough
@each_variant
def test_with_gaps_and_just_past_its_alignment(symbol, launches):
    places = placings.pitched, placings.half_pitched, placings.half_aligned, placings.unaligned
    assert run(symbol, launches, *places) <= launches.count(symbol)


@pytest.mark.thorough
@pytest.mark.spacious
@each_variant
def test_on_both_sides_of_the_limit_of_32_bits(symbol, launches):
    assert run(symbol, launches, placings.far, placings.too_far) <= launches.count(symbol)


@pytest.mark.gpu
@each_variant
def test_for_a_sanitizer(symbol, launches, monkeypatch):
    """`make sanitize` runs this. PyTorch's part is on the CPU, out of the sanitizer's way."""
    monkeypatch.setattr(t, "DEVICE", "cpu")
    assert run(symbol, launches, placings.bare) and symbol in launches


@each("parts", [5, 100, 300])
def test_each_shape_of_the_finishing_sum(parts):
    """Few parts, more than a tile has rows for, and enough for a program to each sum."""
    inputs = t.whole(3, 32 * parts), t.whole(32 * parts)
    _C.force("gems_mv_f32_general", programs_per_sm=1000)
    assert _C.rehearse(lambda: torch.ops.gems.mv(*inputs))[0].grid == [1, parts]
    assert_equal(torch.ops.gems.mv(*inputs), torch.mv(*inputs))
