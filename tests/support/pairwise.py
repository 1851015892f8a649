"""Parametrizes a test by every combination of some choices, but runs few of them by default."""

import itertools

import pytest


def covering(combinations):
    """Some of them, which between them hold every pair of values that any does."""
    pairs = {each: set(itertools.combinations(enumerate(each), 2)) for each in combinations}
    wanting, chosen = set().union(*pairs.values()), []
    while wanting:
        chosen.append(max(pairs, key=lambda each: len(pairs[each] & wanting)))
        wanting -= pairs[chosen[-1]]
    return chosen


def each_pair(**choices):
    """Those that add no new pair of values are left to --thorough and a GPU."""
    combinations = list(itertools.product(*choices.values()))
    usual = covering(combinations)
    cases = [
        pytest.param(*x, marks=() if x in usual else pytest.mark.thorough) for x in combinations
    ]
    return pytest.mark.parametrize(list(choices), cases)
