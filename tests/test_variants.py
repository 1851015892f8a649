"""Every variant in the build is forced at the edges of its guards, into poisoned memory.

Each is rehearsed past every edge, where whatever the plan launches must meet its own variant's
assumptions. A GPU, or the interpreter with --thorough, also runs each at every edge. Otherwise the
interpreter runs one of each fp16 and bf16 twin, and at the costlier edges one of each code path.
"""

import itertools

import pytest
import torch

from gems import _C
from gems._calls import serving
from gems._variants import fp32_precision
from support import ARCH, ON_GPU, placings
from support import tensors as t
from support.compare import assert_equal
from support.placed_calls import PlacedCall
from support.placings import PAST_INT32, PAST_THE_LIMIT, UNDER_THE_LIMIT
from support.variants import VARIANTS, by_code_path, in_turn, one_of_each_twin

each = pytest.mark.parametrize
NATIVE = _C.symbols(ARCH)
SYMBOLS = NATIVE if ON_GPU else _C.symbols()
PATHS = by_code_path(SYMBOLS)
GAPS = placings.unaligned, placings.half_aligned, placings.half_pitched, placings.pitched
# The parameters that some of a kernel's variants take only without gaps.
DENSE = {
    "kron_flat": {"out", "addend"},
    "kron_linear": {"out", "out_tokens", "out_groups", "bias"},
    "kron_linear_wide": {"out", "out_rows", "x", "x_rows", "bias"},
    "mixer_backward": {"grad", "x"},
    "mv": {"vector"},
}
ONLY_OWN_TENSORS = ("reduce_partials_pair", "scatter_fill")  # they see scratch and new results


def each_variant(usually=SYMBOLS):
    marks = {symbol: () if symbol in usually else pytest.mark.thorough for symbol in SYMBOLS}
    return each("symbol", [pytest.param(symbol, marks=marks[symbol]) for symbol in SYMBOLS])


def widest_element(symbol):
    return max(dtype.itemsize for dtype in VARIANTS[symbol].dtypes.values())


@pytest.fixture
def arch(request):
    """The interpreter also runs the variants that only other GPUs have."""
    symbol = request.node.callspec.params.get("symbol")
    return ARCH if symbol is None or symbol in NATIVE else min(_C.archs())


@pytest.fixture(scope="module", autouse=True)
def free_the_arena():
    yield
    placings.arena.cache_clear()
    torch.cuda.empty_cache()


@pytest.fixture
def calls(symbol, launches):
    """Makes those that the variant takes."""
    variant = VARIANTS[symbol]

    def make(home=placings.dense):
        edges = (call for operator in serving(variant) for call in operator.edges(variant, ON_GPU))
        placed = (PlacedCall(variant, call, launches, home) for call in edges)
        taken = [call for call in placed if call.rehearse({})]
        assert taken
        return taken

    with fp32_precision(variant.precision):
        yield make


def run_placed(calls, place, done, again, together=True, guard_bands=True):
    """Runs with each operand so placed that the variant allows, and adds their numbers to `done`.

    One that is there already is placed only `again`.
    """
    for call in calls:
        numbers = [i for i in range(len(call.operands)) if again or i not in done]
        placed = ((i, place(call.operands[i])) for i in numbers)
        numbers = [i for i, x in placed if x is not None and call.parameters_for(i, x)]
        moved = together and {i: place(call.operands[i]) for i in numbers}
        if moved and call.rehearse(moved):
            call.run(moved, guard_bands)
        else:
            for i in numbers:
                call.run({i: place(call.operands[i])}, guard_bands)
        done.update(numbers)


def movable(symbol, calls):
    """The operands that the variant reads or writes where they lie, and need not have dense."""
    kernel = VARIANTS[symbol].kernel
    found = {
        i
        for call in calls
        for i, x in enumerate(call.at_home)
        if {name.split(".")[0] for name in call.parameters_for(i, x)} - DENSE.get(kernel, set())
    }
    assert bool(found) != (kernel in ONLY_OWN_TENSORS)
    return found


@each_variant(usually=one_of_each_twin(SYMBOLS))
def test_at_the_least_alignment(symbol, calls, launches):
    after_a_forced_split = []
    for call in calls():
        call.run({})
        after_a_forced_split += launches.kernels[-1:] if call.call.programs_per_sm else []
    if VARIANTS[symbol].constants.get("SPLIT_K"):
        assert after_a_forced_split == ["reduce_partials"]
    elif "tile_sums" in VARIANTS[symbol].dtypes:
        assert after_a_forced_split == ["matmul_tail"]


@pytest.mark.spacious
@each_variant()
def test_guards_past_each_edge(symbol, calls):
    """One operand at a time, so that no guard hides the want of another."""
    edges = [*GAPS, *(placings.stretched(PAST_THE_LIMIT, level, filled=False) for level in (0, 1))]
    for call, place in itertools.product(calls(), edges):
        for number, x in enumerate(map(place, call.operands)):
            if x is not None:
                call.rehearse({number: x})


@each_variant(usually=in_turn(PATHS))
def test_with_gaps_and_off_its_alignment(symbol, calls, thorough):
    """Each operand in the worst place that the variant takes, and if thorough in the others too."""
    made, moved = calls(), set()
    for place in GAPS:
        run_placed(made, place, moved, again=thorough)
    assert moved >= movable(symbol, made)


@pytest.mark.spacious
@each_variant(usually={max(group, key=widest_element) for group in PATHS})
def test_at_the_widest_span(symbol, calls, thorough):
    """For 32-bit offsets that is their limit, and for 64-bit ones more than an int32 holds."""
    made = calls()

    def run(span):
        moved = {0: set(), 1: set()}
        for level, done in moved.items():
            place = placings.stretched(span, level)
            run_placed(made, place, done, thorough, together=not ON_GPU, guard_bands=False)
        return moved[0] | moved[1]

    widest = run(PAST_INT32)  # even 32-bit variants take some: batches, descriptors and pieces
    if VARIANTS[symbol].index32:
        widest = run(UNDER_THE_LIMIT)
    assert widest >= movable(symbol, made)


@pytest.mark.gpu
@each_variant()
def test_for_a_sanitizer(symbol, calls, monkeypatch):
    """`make sanitize` runs this. PyTorch's part is on the CPU, out of the sanitizer's way."""
    monkeypatch.setattr(t, "DEVICE", "cpu")
    for call in calls(placings.bare):
        call.run({}, guard_bands=False)


@each("splits", [5, 100, 300])
def test_each_shape_of_reduce_partials(splits):
    """Few splits, more than a tile has rows for, and enough for a program to each sum."""
    inputs = t.whole(3, 32 * splits), t.whole(32 * splits)
    _C.force("gems_mv_f32_general", programs_per_sm=1000)
    assert _C.rehearse(lambda: torch.ops.gems.mv(*inputs))[0].grid == [1, splits]
    assert_equal(torch.ops.gems.mv(*inputs), torch.mv(*inputs))
