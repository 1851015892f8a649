"""The short cuts that make the tests quick take nothing from what they check."""

import itertools

import pytest

from support import ON_GPU

if ON_GPU:
    pytest.skip("a GPU takes none of them", allow_module_level=True)

import triton.language as tl

from support import interpreter, replay
from support import tensors as t
from support.compare import assert_exact
from support.operators import OURS, each_public, inputs, step
from support.pairwise import covering


def values(x):
    return x.handle.data.tolist()


@each_public
def test_replays_give_what_tritons_own_way_does(name, must_launch):
    for dtype in (t.bf16, t.c64):
        arguments = inputs(name, dtype)
        with replay.suspended():
            want = step(OURS[name], name, arguments)
        for _ in range(2):
            assert_exact(step(OURS[name], name, arguments), want)


def test_a_call_that_looks_at_a_value_is_not_replayed(monkeypatch):
    """tl.load drops an `other` that is false."""
    monkeypatch.setattr(interpreter.order, "waited", True)
    pointer, never = interpreter.typed("*i32", 64), interpreter.typed("i32", 1) == 0
    loaded = [values(tl.load(pointer, never, interpreter.typed("i32", x))) for x in (0, 7)]
    assert loaded == [[0], [7]]


def test_a_replay_takes_its_own_operands():
    """No kernel has a tile of this size, so the first call of each is the one that is recorded."""
    x, y = tl.arange(0, 2**15), tl.arange(2**15, 2**16)
    assert [values(each)[1] for each in (x + x, x + y, y + x * 2)] == [2, 2**15 + 2, 2**15 + 3]


def test_a_replay_tells_equal_constants_apart():
    true = tl.arange(0, 1) == 0
    assert [(true + one).dtype for one in (1, 1.0, True)] == [tl.int32, tl.float32, tl.int1]


def test_a_replay_broadcasts():
    for _ in range(2):
        table = tl.arange(0, 2)[:, None] * 10 + tl.arange(0, 4)
        assert values(table) == [[0, 1, 2, 3], [10, 11, 12, 13]]


def test_a_hint_stays_with_the_value_that_it_is_about():
    for _ in range(2):
        assert "runs" in tl.max_contiguous(tl.arange(0, 4), 4).handle.attr
    assert "runs" not in tl.arange(0, 4).handle.attr


def test_few_combinations_hold_every_pair():
    choices = range(9), "abcd", (False, True), (False, True)
    chosen = covering(list(itertools.product(*choices)))
    assert len(chosen) < 40
    for i, j in itertools.combinations(range(len(choices)), 2):
        assert {(x[i], x[j]) for x in chosen} == set(itertools.product(choices[i], choices[j]))
