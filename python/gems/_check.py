"""`python -m gems check`: runs each variant against a float64 reference, on the user's own GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gems import _C
from gems._calls import Call, serving
from gems._variants import Variant


class WrongResult(Exception):
    pass


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.flatten().view(torch.uint8)


def _compare(got: Tensor, want: Tensor) -> None:
    """The operands' values are such that no order of summation rounds."""
    if wrong := int((got != want).sum()):
        at = tuple((got != want).nonzero()[0].tolist())
        raise WrongResult(
            f"{wrong} of {want.numel()} values differ, "
            f"the first at {at}: {got[at].item()}, not {want[at].item()}"
        )


def _run(variant: Variant, call: Call, device: str) -> bool:
    """Runs each candidate that has the variant. False if there is none."""
    _C.force(variant.symbol, call.programs_per_sm)
    first, *_ = _C.list_candidates(partial(call.ours, *(x.empty(device) for x in call.operands)))
    labels = [x.label for x in first if variant.symbol in (step.name for step in x.steps)]
    tensors = [x.make(device) for x in call.operands]
    if not any(x.symbol == variant.symbol for x in _C.rehearse(partial(call.ours, *tensors))):
        return False
    want = call.expected(tensors, variant.dtype)
    # Beside the plainest, the last has the most around it: splits, windows or packed operands.
    for label in ["", *labels[1:][-1:]]:
        _C.force("" if label else variant.symbol, call.programs_per_sm)
        _C.force_candidate(label)
        out = (
            {"out": torch.empty_like(want, memory_format=torch.contiguous_format)}
            if call.operator.has_out
            else {}
        )
        for poisoned in out.values():
            _bytes_of(poisoned).fill_(1 if poisoned.dtype == torch.bool else 0xFF)
        for pair in zip(tree_leaves(call.ours(*tensors, **out)), tree_leaves(want), strict=True):
            _compare(*pair)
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
            with variant.precision():
                fault = _fault(variant, device)
        except RuntimeError as error:
            yield f"{variant.symbol}: {error}\nThe variants after it were not checked."
            return
        if fault:
            yield f"{variant.symbol}: {fault}"
