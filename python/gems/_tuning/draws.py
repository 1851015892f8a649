"""The calls that a sweep times: extreme ones, and ordinary ones aimed at each variant in turn."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from gems._calls import serving
from gems._calls.source import Source
from gems._tuning.extremes import MATRICES, Extreme
from gems._tuning.problems import Problem
from gems._variants import Variant

MOST_BYTES = 2**29
MOST_MULTIPLY_ADDS = {2: 2**37, 4: 2**36, 8: 2**34, 16: 2**32}  # by the size of an element
# Of an ordinary call's bytes. Most that are drawn are tiny, where every candidate is alike.
LEAST_BYTES = (2**10, 2**18, 2**22, 2**22, 2**24, 2**24)
PRECISIONS = {"exact": 0.6, "fast": 0.15, "tf32": 0.25}  # of the extreme fp32 products
WITH_MATRICES = 0.4  # the chance of an extreme mm or addmm, after each of the other extremes
FIRST_SEED = 10**6  # those below are left to the benchmark of cliffs


def is_affordable(problem: Problem) -> bool:
    if problem.is_a_matrix_product:
        (result,), size_k = problem.results, problem.operands[-1].shape[-2]
        if result.numel() * size_k > MOST_MULTIPLY_ADDS[result.itemsize]:
            return False
    return problem.bytes <= MOST_BYTES


def converts(problem: Problem) -> bool:
    """Whether PyTorch promotes an operand first, which is no part of any candidate's price."""
    values = problem.operands[:-1] if problem.index_limit else problem.operands
    return len({x.dtype for x in values}) > 1 and not problem.has_out_dtype


def _ordinary(variant: Variant, source: random.Random) -> Problem | None:
    operator, least = source.choice(serving(variant)), source.choice(LEAST_BYTES)
    for _ in range(50):
        call = operator.draw(Source(source, variant))
        if sum(x.bytes for x in call.operands) > MOST_BYTES:
            continue
        problem = Problem.of(
            operator.name,
            *call.arrange(*(x.empty("meta") for x in call.operands)),
            kwargs={"beta": 0} if call.scalars.get("beta") == 0 else {},
            index_limit=call.operands[-1].limit or 0,
            precision=variant.precision,
            is_gram=bool(variant.constants.get("GRAM")),
        )
        if problem.bytes >= least and is_affordable(problem) and not converts(problem):
            return problem
    return None


def _extreme(extreme: Extreme, source: random.Random) -> Iterator[Problem]:
    first = extreme.problem
    if first.is_a_matrix_product and first.operands[0].dtype == torch.float32:
        (precision,) = source.choices(list(PRECISIONS), list(PRECISIONS.values()))
        first = replace(first, precision=precision)
    return filter(is_affordable, (first, *(first.gradients() if extreme.backward else ())))


def problems(variants: Sequence[Variant], seed: int) -> Iterator[Problem]:
    """Without end."""
    source = random.Random(seed)
    for extreme_seed in itertools.count(FIRST_SEED * (1 + seed)):
        yield from _extreme(Extreme(extreme_seed), source)
        if source.random() < WITH_MATRICES:
            yield from _extreme(Extreme(extreme_seed, MATRICES), source)
        if source.random() < 0.6 and (problem := _ordinary(source.choice(variants), source)):
            yield problem
