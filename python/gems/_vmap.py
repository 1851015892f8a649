"""What vmap's batching rules share. A rule folds the mapped dimension into one call of an operator.

The rules are in Python because functorch's C++ headers need a library that torch does not ship.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gems._rules import library


class Samples(NamedTuple):
    """A tensor with the mapped dimension first. That has size 1 where the samples share it."""

    value: Tensor
    mapped: bool

    @property
    def rank(self) -> int:
        """Of a sample."""
        return self.value.dim() - 1

    def with_rank(self, rank: int) -> Samples:
        """Each sample gets leading 1s."""
        return Samples(self.value[(slice(None), *[None] * (rank - self.rank))], self.mapped)

    def expanded(self, count: int) -> Tensor:
        return self.value.expand(count, *self.value.shape[1:])


def _samples(argument: Any, dim: Any) -> Any:
    if isinstance(argument, list) and dim is not None:
        return [*map(_samples, argument, dim)]
    if not isinstance(argument, Tensor):
        return argument
    return Samples(argument[None] if dim is None else argument.movedim(dim, 0), dim is not None)


def _check(op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Raises what the operator would for one sample. Folding could hide a bad rank or size."""

    def sample(x: Any) -> Any:
        if isinstance(x, list):
            return [*map(sample, x)]
        if not isinstance(x, Samples):
            return x
        # Autocast comes after the rule, so the dtypes that it casts are left to the real call.
        dtype = x.value.dtype
        cast = dtype.is_floating_point and dtype != torch.float64
        return torch.empty(x.value.shape[1:], dtype=torch.float32 if cast else dtype, device="meta")

    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        op(*map(sample, args), **kwargs)


def rule(op: torch._ops.OpOverload) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function of the number of samples and the arguments, with tensors as Samples.

    It returns the result and that one's mapped dimension, unless the operator works in place.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def batched(info: Any, dims: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            operands = [_samples(x, dim) for x, dim in zip(args, dims, strict=True)]
            _check(op, operands, kwargs)
            if op._schema.is_mutable and dims[0] is None:
                raise RuntimeError(
                    f"{op.name()}: under vmap, self must be mapped if another argument is; use "
                    f"{op.name().removesuffix('_')}"
                )
            result = function(info.batch_size, *operands, **kwargs)
            return (args[0], dims[0]) if op._schema.is_mutable else result

        torch.library.register_vmap(op, batched, lib=library)
        return function

    return register
