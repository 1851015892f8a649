"""mv."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import MOST_SPLITS, Call, Calls, Operand
from gems._rules import SUMMANDS, WHOLE, Shape, Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["mv"]

ops = torch.ops.gems


@function
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of an (M, K) matrix and a vector of size K, as `torch.mv`."""
    result: Tensor = ops.mv.default(input, vec) if out is None else ops.mv.out(input, vec, out=out)
    return result


@_vmap.rule(ops.mv.default)
def _of_samples(count: int, matrix: Samples, vector: Samples) -> tuple[Tensor, int]:
    if matrix.mapped:
        return ops.bmm(matrix.value, vector.expanded(count)[..., None])[..., 0], 0
    return ops.bmm(vector.value[None], matrix.value.mT)[0], 0


@_rules.sharding(ops.mv)
def _ways(matrix: Spec, vector: Spec) -> Ways:
    yield 0, 0, WHOLE
    yield SUMMANDS, 1, 0


@_rules.flops(ops.mv)
def _flops(matrix: Shape, vector: Shape, **others: Any) -> int:
    return 2 * math.prod(matrix)


class MvCalls(Calls):
    name = "mv"
    kernels = ("mv", "reduce_partials", "matmul_dots", "matmul_tiny", "pack")
    reference = staticmethod(torch.mv)

    def serves(self, variant: Variant) -> bool:
        return variant.kernel in ("mv", "reduce_partials")

    def product(
        self, rows: int, columns: int, dtype: torch.dtype = torch.float32, by_rows: bool = True
    ) -> Call:
        return self.call(Operand((rows, columns), dtype, not by_rows), Operand((columns,), dtype))

    def example(self, grow: int) -> Call:
        return self.product(3 + grow, 4 + grow)

    def draw(self, source: Source) -> Call:
        rows, columns = source.size(2**18), source.size(2**18)
        return self.product(rows, columns, source.dtype, source.flag("BY_ROWS", 0.5))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        sizes = [(24, 1040), (37, 301), *[(1032, 520), (71, 9001)] * large]
        by_rows = bool(variant.constants.get("BY_ROWS", True))
        for rows, columns in sizes if variant.kernel == "mv" else [(3, 20_000)]:
            call = self.product(rows, columns, variant.dtype, by_rows)
            yield from (call._replace(programs_per_sm=count) for count in (1, MOST_SPLITS))
