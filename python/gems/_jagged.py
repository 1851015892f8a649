"""What the rules for nested tensors in the jagged layout share.

A rule calls the operator on dense tensors, through which autograd can follow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import NestedTensor

from gems._rules import Function, library


def rule(op: torch._ops.OpOverload) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        def dispatch(cls: type, op: object, types: object, args: Any, kwargs: Any) -> Any:
            return function(*args, **kwargs)

        library.impl(op, function, "AutogradNestedTensor")
        # Inference mode skips that key, and reaches the tensor's subclass.
        torch.library.register_torch_dispatch(op, NestedTensor, dispatch, lib=library)
        return function

    return register


def ragged_dim(x: Any) -> int | None:
    return x._ragged_idx if isinstance(x, NestedTensor) else None


def like(original: Any, values: Tensor) -> Tensor:
    result: Tensor = torch.nested.nested_tensor_from_jagged(
        values,
        original.offsets(),
        original.lengths(),
        original._ragged_idx,
        original._maybe_min_seqlen,
        original._maybe_max_seqlen,
    )
    return result


def check_tokens(name: str, tokens: Tensor, others: Iterable[Tensor]) -> None:
    """For a linear layer, to which the values are so many tokens."""
    is_jagged = ragged_dim(tokens) not in (None, tokens.dim() - 1)
    if not is_jagged or any(x.is_nested or x.dim() > 2 for x in others):
        raise NotImplementedError(
            f"{name}: only the input may be nested, in the jagged layout, with a last dimension of "
            "one size and with factors that are matrices"
        )
