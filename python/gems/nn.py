"""Modules built on gems' operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gems._ops.kron import kron
from gems._ops.kron_linear import kron_linear

__all__ = ["KronLinear"]


@functools.cache
def _split(features: int, count: int) -> tuple[int, ...]:
    """Divisors whose product is `features`, as near one another as they can be, smallest first."""
    if count == 1 or features == 0:
        return *[1] * (count - 1), features
    ways = (
        sorted([divisor, *_split(features // divisor, count - 1)])
        for divisor in range(1, round(features ** (1 / count)) + 1)
        if features % divisor == 0
    )
    return tuple(min(ways, key=sum))


class KronLinear(torch.nn.Module):
    """A `torch.nn.Linear` whose weight is the Kronecker product of its parameters `factors`.

    The argument `factors` is their number, among which the features are split as evenly as they
    divide, or else the shape of each. They start so that the weight's variance is `Linear`'s.
    They may stay in float32 where the input is float16 or bfloat16.
    """

    __constants__ = ("in_features", "out_features")
    __jit_unused_properties__ = ["weight"]  # noqa: RUF012

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        factors: int | Sequence[tuple[int, int]] = 2,
    ) -> None:
        super().__init__()
        weight = out_features, in_features
        if min(weight) < 0:
            raise ValueError(f"gems.nn.KronLinear: negative size in a weight of shape {weight}")
        if (factors if isinstance(factors, int) else len(factors)) < 1:
            raise ValueError(f"gems.nn.KronLinear: expected at least one factor, got {factors}")
        if isinstance(factors, int):
            factors = list(zip(*(_split(size, factors) for size in weight), strict=True))
        are_matrices = all(isinstance(x, Sequence) and len(x) == 2 and min(x) >= 0 for x in factors)
        if not are_matrices or tuple(map(math.prod, zip(*factors, strict=True))) != weight:
            raise ValueError(
                f"gems.nn.KronLinear: factors of shapes {list(factors)} do not make a weight of "
                f"shape {weight}"
            )
        empty = functools.partial(torch.empty, device=device, dtype=dtype)
        self.in_features, self.out_features = in_features, out_features
        self.factors = torch.nn.ParameterList(map(empty, factors))
        self.bias = torch.nn.Parameter(empty(out_features)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # A uniform value's variance is a third of its bound's square, and variances multiply.
        share = 3 ** (1 - 1 / len(self.factors))
        for factor in self.factors:
            bound = math.sqrt(share / max(factor.shape[1], 1))
            torch.nn.init.uniform_(factor, -bound, bound)
        if self.bias is not None:
            bound = self.in_features**-0.5 if self.in_features else 0
            torch.nn.init.uniform_(self.bias, -bound, bound)

    @property
    def weight(self) -> Tensor:
        """Built at each reading. Gradients flow through it, but a write to it is lost."""
        first, *others = self.factors
        weight: Tensor = functools.reduce(kron, others, first.clone())
        return weight

    def forward(self, input: Tensor) -> Tensor:
        # TorchScript takes a ParameterList only in a loop.
        return kron_linear(input, [factor for factor in self.factors], self.bias)  # noqa: C416

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
