"""No architecture ships a variant that its plans would never choose.

For each variant, seeded random calls are rehearsed until one takes it unforced, or prices it so
near the lowest that another GPU's profile could. Their tensors lie in memory that is never touched,
so they may be as large as a real model's.
"""

import random
from functools import partial

import pytest
import torch

from gems import _C
from gems._calls import Operand, serving
from gems._calls.source import Source
from gems._variants import fp32_precision
from support import tensors as t
from support.launches import stand_in
from support.placings import unbacked
from support.variants import VARIANTS

MULTIPROCESSORS = {80: 108, 87: 16, 90: 132, 100: 148, 120: 170}
MOST_ELEMENTS = 2**27  # of a result that a call allocates
NEAR = 1.1
MOST_DRAWS = 20_000  # for one variant
REGION_BYTES = 2**37
REGIONS = unbacked(5 * REGION_BYTES, torch.uint8).view(5, -1)


def place(operand, region, gaps, draw):
    """`gaps` is the chance of one before each dimension."""
    order = list(range(len(operand.shape)))[::-1]
    order[:2] = order[:2][:: -1 if operand.by_columns else 1]
    stored, strides, span = operand.stored or operand.shape, [0] * len(order), 1
    for d in order:
        if stored[d] == operand.shape[d]:
            if draw.random() < gaps:
                span = draw.choice([2 * span, span + 8, span + 2**30 // stored[d] * 2])
            strides[d], span = span, span * stored[d]
    if span > REGION_BYTES // 16:
        raise OverflowError
    return region.view(operand.dtype).as_strided(operand.shape, strides)


def drawn_call(variant, operator, draw):
    call = operator.draw(Source(draw, variant))
    gaps = 0 if operator.copies_gaps else draw.choice([0, 0, 0, 0.5])
    tensors = [
        place(x, region, gaps, draw) for x, region in zip(call.operands, REGIONS[:-1], strict=False)
    ]
    results = t.meta_results(call)
    if operator.has_out:
        out = place(Operand(results[0].shape, variant.dtype), REGIONS[-1], gaps, draw)
        return partial(call.ours, *tensors, out=out)
    if sum(x.numel() for x in results) > MOST_ELEMENTS:
        raise OverflowError
    return partial(call.ours, *tensors)


def search(variant, chosen):
    """Adds to `chosen` until it has the variant."""
    draw, operators = random.Random(variant.symbol), serving(variant)
    for _ in range(MOST_DRAWS):
        if variant.symbol in chosen:
            return
        try:
            call = drawn_call(variant, draw.choice(operators), draw)
        except OverflowError:
            continue
        try:
            chosen.update(launch.symbol for launch in _C.rehearse(call))
        except RuntimeError as error:  # a packed copy may be as vast as the operand
            assert "can't allocate memory" in str(error)
            continue
        for choice in _C.list_candidates(call)[:1]:
            near = (x for x in choice.ours if x.price < NEAR * choice.ours[0].price)
            chosen.update(step.name for x in near for step in x.steps)


@pytest.mark.parametrize("built", _C.archs())
def test_each_variant_is_chosen_for_some_call(built, pytestconfig):
    stand_in(lambda launch: None, MULTIPROCESSORS[built], built)
    only, chosen = pytestconfig.option.kernel, set()
    symbols = [x for x in _C.symbols(built) if only in (None, VARIANTS[x].kernel)]
    assert symbols
    for symbol in symbols:
        with fp32_precision(VARIANTS[symbol].precision):
            search(VARIANTS[symbol], chosen)
    never = sorted({*symbols} - chosen)
    assert not never, "never chosen: " + " ".join(never)
