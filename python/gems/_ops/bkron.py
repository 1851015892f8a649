"""bkron, which runs on kron's kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import Call, Operand, grown
from gems._ops.kron import KronCalls, product_flops
from gems._rules import Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["bkron"]

ops = torch.ops.gems


@function
def bkron(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.kron` of the last two dimensions, for each index of the others, which broadcast."""
    result: Tensor = ops.bkron.default(a, b) if out is None else ops.bkron.out(a, b, out=out)
    return result


@_vmap.rule(ops.bkron.default)
def _of_samples(count: int, a: Samples, b: Samples) -> tuple[Tensor, int]:
    rank = max(a.rank, b.rank)
    return ops.bkron(a.with_rank(rank).value, b.with_rank(rank).value), 0


@_rules.sharding(ops.bkron)
def _ways(a: Spec, b: Spec) -> Ways:
    """Only what the gradient's reshapes can keep: a single batch dimension that both have."""
    if len(a.shape) == len(b.shape) == 3 and a.shape[0] == b.shape[0] > 1:
        yield 0, 0, 0


_rules.flops(ops.bkron)(product_flops)


class BkronCalls(KronCalls):
    name = "bkron"

    @staticmethod
    def reference(a: Tensor, b: Tensor) -> Tensor:
        a, b = (x.to(torch.promote_types(a.dtype, b.dtype)) for x in (a, b))
        return (a[..., :, None, :, None] * b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (2, 3, 4), (2, 5, 6))))

    def draw(self, source: Source) -> Call:
        rank = source.random.randint(0, 3)
        batch = [source.size(2 ** (16 // rank)) for _ in range(rank)]
        leads = (batch if source.chance(0.6) else source.broadcast(batch) for _ in "ab")
        a, b = ([*lead, source.size(128), source.size(128)] for lead in leads)
        return self.product(a, b, source.any_dtypes("x", "y"))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        for a, b in [((3, 2, 3), (3, 3, 16)), *[((700, 3, 5), (700, 7, 3))] * large]:
            yield self.product(a, b, (variant.dtypes["x"], variant.dtypes["y"]))
