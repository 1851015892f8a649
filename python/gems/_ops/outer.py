"""outer, which runs on kron's kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import Call, Operand, grown
from gems._ops.kron import KronCalls, kron_of_samples, product_flops, product_ways
from gems._rules import Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["outer"]

ops = torch.ops.gems


@function
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The (M, N) outer product of vectors of sizes M and N, as `torch.outer`."""
    result: Tensor = (
        ops.outer.default(input, vec2) if out is None else ops.outer.out(input, vec2, out=out)
    )
    return result


@_vmap.rule(ops.outer.default)
def _of_samples(count: int, a: Samples, b: Samples) -> Any:
    return kron_of_samples(count, Samples(a.value[..., None], a.mapped), b)


@_rules.sharding(ops.outer)
def _ways(a: Spec, b: Spec) -> Ways:
    return product_ways((*a.shape, 1), b.shape, a.mesh.size())


_rules.flops(ops.outer)(product_flops)


class OuterCalls(KronCalls):
    name = "outer"

    @staticmethod
    def reference(a: Tensor, b: Tensor) -> Tensor:
        return torch.outer(a, b)

    def serves(self, variant: Variant) -> bool:
        return False  # kron's calls include all that it asks of the kernels

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (3,), (4,))))

    def draw(self, source: Source) -> Call:
        a, b = [source.size(2**15)], [source.size(2**15)]
        return self.product(a, b, source.any_dtypes("x", "y"))
