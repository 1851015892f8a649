"""`python -m gems check`: runs each variant against a float64 reference, on the user's own GPU."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gems import _C
from gems._calls import Call, serving, values
from gems._variants import Variant, fp32_precision


class WrongResult(Exception):
    pass


def _compare(got: Tensor, want: Tensor) -> None:
    """The operands' values are such that no order of summation rounds."""
    if wrong := int((got != want).sum()):
        at = tuple((got != want).nonzero()[0].tolist())
        raise WrongResult(
            f"{wrong} of {want.numel()} values differ, "
            f"the first at {at}: {got[at].item()}, not {want[at].item()}"
        )


def _poisoned(like: Tensor) -> Tensor:
    """NaN, or for integers a value that few results have."""
    return like.new_full(like.shape, math.nan if values.is_inexact(like.dtype) else 113)


def _run(variant: Variant, call: Call, device: str) -> bool:
    """False if the variant does not take the call."""
    tensors = [x.make(device) for x in call.operands]
    want = call.expected(tensors, variant.dtype)

    def apply() -> object:
        return (
            call.ours(*tensors, out=_poisoned(want))
            if call.operator.has_out
            else call.ours(*tensors)
        )

    def compare() -> None:
        for got, expected in zip(tree_leaves(apply()), tree_leaves(want), strict=True):
            _compare(got, expected)
            got.copy_(_poisoned(got))  # the next result may be given the same memory

    _C.force(variant.symbol, call.programs_per_sm)
    if all(launch.symbol != variant.symbol for launch in _C.rehearse(apply)):
        return False
    compare()
    # That was its plainest candidate. Now the one with the most around it: splits and packings.
    first, *_ = _C.list_candidates(apply) or [_C.Choice()]  # there may be nothing to choose
    labels = [x.label for x in first.ours if variant.symbol in x.label.split(", ")]
    if len(labels) > 1:
        _C.force("", call.programs_per_sm)
        _C.force_candidate(max(labels, key=lambda label: label.count(",")))
        compare()
    return True


def _fault(variant: Variant, device: str) -> str | None:
    ran = False
    for operator in serving(variant):
        for call in operator.edges(variant, large=device != "cpu"):
            try:
                ran |= _run(variant, call, device)
            except WrongResult as error:
                shapes = ", ".join(str(tuple(x.shape)) for x in call.operands)
                return f"gems::{operator.name} of shapes {shapes}: {error}"
            finally:
                _C.force()
                _C.force_candidate()
    return None if ran else "no call could be made to run it"


def faults(variants: Iterable[Variant], device: str) -> Iterator[str]:
    """A line for each variant that is wrong. An error ends the run: it may have lost the GPU."""
    for variant in variants:
        torch.manual_seed(0)
        try:
            with fp32_precision(variant.precision):
                fault = _fault(variant, device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            yield f"{variant.symbol}: {error}\nThe variants after it were not checked."
            return
        if fault:
            yield f"{variant.symbol}: {fault}"
