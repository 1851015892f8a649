"""kron, and the operator for its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _rules, _tracing, _vmap
from gems._calls import MOST_SPLITS, Call, Calls, Operand, grown
from gems._rules import SUMMANDS, WHOLE, Placing, Shape, Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["kron"]

ops = torch.ops.gems


@function
def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product, as `torch.kron`.

    The tensors may have any ranks, layouts and dtypes. The shorter shape gets leading 1s, sizes
    multiply, and the dtypes are promoted.
    """
    result: Tensor = (
        ops.kron.default(input, other) if out is None else ops.kron.out(input, other, out=out)
    )
    return result


@_vmap.rule(ops.kron.default)
def kron_of_samples(count: int, a: Samples, b: Samples) -> tuple[Tensor, int]:
    rank = max(a.rank, b.rank)
    left, right = a.with_rank(rank).value, b.with_rank(rank).value
    if not (a.mapped and b.mapped):
        return ops.kron(left, right), 0
    sizes = [x * y for x, y in zip(left.shape[1:], right.shape[1:], strict=True)]
    left, right = a.with_rank(max(rank, 2)).value, b.with_rank(max(rank, 2)).value
    for d in range(rank - 2, 0, -1):  # a product of sizes is two dimensions that broadcast
        left, right = left.unsqueeze(d + 1), right.unsqueeze(d)
    return ops.bkron(left, right).view(count, *sizes), 0


_tracing.register(ops._kron_backward)


@_vmap.rule(ops._kron_backward.default)
def _gradients_of_samples(
    count: int,
    grad: Samples,
    a: Samples | None,
    b: Samples | None,
    a_sizes: Sequence[int],
    b_sizes: Sequence[int],
    alpha: complex = 1,
) -> tuple[tuple[Tensor | None, ...], tuple[int | None, ...]]:
    def gradient(sizes: Sequence[int], other: Samples | None, first: bool) -> Tensor | None:
        if other is None:
            return None
        factor = other.with_rank(grad.rank).value
        lead = count if grad.mapped or other.mapped else 1
        own = [lead, *[1] * (grad.rank - len(sizes)), *sizes]
        if other.mapped:
            found = ops._bkron_gradient(grad.expanded(count), factor, own, 1, first, alpha)
        elif first:  # the samples are one larger factor's first dimension
            found, _ = ops._kron_backward(grad.value, None, factor, own, factor.shape, alpha=alpha)
        else:
            _, found = ops._kron_backward(grad.value, factor, None, factor.shape, own, alpha=alpha)
        result: Tensor = found.view(lead, *sizes).expand(count, *sizes)
        return result

    results = gradient(a_sizes, b, first=True), gradient(b_sizes, a, first=False)
    return results, tuple(None if x is None else 0 for x in results)


def product_ways(a: Shape, b: Shape, ranks: int) -> Ways:
    """Along a dimension, the product is a's elements in order, each spread over b's."""
    rank = max(len(a), len(b))
    for d in range(rank):
        in_a, in_b = d - rank + len(a), d - rank + len(b)
        a_size, b_size = a[in_a] if in_a >= 0 else 1, b[in_b] if in_b >= 0 else 1
        # Uneven shards of a would not be the product's shards.
        if a_size > 1 and (b_size == 1 or (b_size > 1 and a_size % ranks == 0)):
            yield d, in_a, WHOLE
        elif a_size == 1 and b_size > 1:
            yield d, WHOLE, in_b


@_rules.sharding(ops.kron)
def _ways(a: Spec, b: Spec) -> Ways:
    return product_ways(a.shape, b.shape, a.mesh.size())


@_rules.on_dtensors(ops._kron_backward)
def _gradients_of_dtensors(
    op: Callable[..., Any], grad: Any, a: Any, b: Any, *sizes: Shape, **alpha: complex
) -> tuple[Tensor | None, Tensor | None]:
    """Its arguments hold the factors' sizes, which a sharding rule could not make local."""
    from gems._dtensors import assemble, local, on_one_mesh, shards

    mesh, tensors = on_one_mesh([grad, a, b])
    a_sizes, b_sizes = sizes
    ways = list(product_ways(a_sizes, b_sizes, mesh.size()))

    def choose(mesh_dim: int) -> tuple[Placing, ...]:
        """The way that leaves the gradient where it is, or failing that a factor."""
        for which, tensor in enumerate(tensors):
            for way in ways if tensor is not None else ():
                if way[which] != WHOLE and way[which] == shards(tensor)[mesh_dim]:
                    return way
        return WHOLE, WHOLE, WHOLE

    chosen = [choose(mesh_dim) for mesh_dim in range(mesh.ndim)]
    local_grad, *local_factors = (
        local(x, [way[which] for way in chosen]) for which, x in enumerate(tensors)
    )
    local_sizes = [list(shape) for shape in sizes]
    for d, *factor_dims in chosen:
        for shape, local_shape, own in zip(sizes, local_sizes, factor_dims, strict=True):
            if isinstance(own, int):
                local_shape[own] = local_grad.shape[d] * shape[own] // grad.shape[d]

    a_grad, b_grad = op(local_grad, *local_factors, *local_sizes, **alpha)
    # Where one factor is sharded, each rank has a term of the other's gradient.
    a_placings = [of_a if of_b == WHOLE else SUMMANDS for _, of_a, of_b in chosen]
    b_placings = [of_b if of_a == WHOLE else SUMMANDS for _, of_a, of_b in chosen]
    return (
        None if b is None else assemble(a_grad, mesh, a_placings, a_sizes),
        None if a is None else assemble(b_grad, mesh, b_placings, b_sizes),
    )


@_rules.flops(ops.kron)
def product_flops(*shapes: Shape, out_shape: Shape, **others: Any) -> int:
    return math.prod(out_shape)


@_rules.flops(ops._kron_backward)
def _gradient_flops(
    grad: Shape, a: Shape | None, b: Shape | None, *sizes: Shape, **others: Any
) -> int:
    return 2 * math.prod(grad) * sum(factor is not None for factor in (a, b))


def _with_rank(shape: Shape, rank: int) -> list[int]:
    return [*[1] * (rank - len(shape)), *shape]


def product_shape(a: Shape, b: Shape) -> Shape:
    rank = max(len(a), len(b))
    return [x * y for x, y in zip(_with_rank(a, rank), _with_rank(b, rank), strict=True)]


def draw_factors(source: Source) -> tuple[Shape, Shape]:
    # Past rank 6 the product goes through a copy, which no variant is for.
    rank = source.random.choice([1, 2, 2, 2, 2, 3, 4, 6 if source.variant else 7])
    ranks = source.random.sample([rank, source.random.choice([rank, rank, rank // 2])], 2)
    a, b = ([source.size(2 ** (2 + 14 // rank)) for _ in range(own)] for own in ranks)
    return a, b


def edge_factors(variant: Variant, large: bool) -> Iterator[tuple[Shape, Shape]]:
    if variant.kernel == "kron_odd":
        across = 8 * variant.constants["BLOCK"]
        yield from [((9, 2), (2, 19)), ((2, 1), (1, across + 21)), ((2, 2, 3), (2, 2, 17))]
        yield from [((67, 9), (13, 2 * across + 67)), ((35, 129), (3, 31))] * large
        return
    yield from [((11, 8), (5, 48)), ((35, 3), (7, 5))]
    if variant.ranks.get("x_dims") == 4:
        yield (2, 3, 2, 3), (3, 2, 2, 16)
    if not variant.index32:
        yield (2,) * 6, (2,) * 6
    if large:
        yield from [((5, 19), (9, 208)), ((31, 9), (13, 67))]


class KronCalls(Calls):
    name = "kron"
    kernels = ("kron_tiled", "kron_flat", "kron_odd")
    backward_kernels = ("kron_backward", "reduce_partials_pair")

    @staticmethod
    def reference(a: Tensor, b: Tensor) -> Tensor:
        """torch.kron fails on operands of unlike layouts; the values do not depend on the layout.

        On the CPU it also skips the cast of a single-element operand that it makes on CUDA.
        """
        if a.is_cpu:
            a, b = (x.to(torch.promote_types(a.dtype, b.dtype)) for x in (a, b))
        return torch.kron(*(x.contiguous().flatten().view(x.shape) for x in (a, b)))

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and not variant.constants.get("ADDS")

    def product(
        self, a: Shape, b: Shape, dtypes: Sequence[torch.dtype], by_columns: bool = False
    ) -> Call:
        first, second = dtypes
        return self.call(Operand(a, first, by_columns), Operand(b, second), roundings=0)

    def example(self, grow: int) -> Call:
        return self.call(*map(Operand, grown(grow, (2, 3), (3, 2))))

    def draw(self, source: Source) -> Call:
        a, b = draw_factors(source)
        by_columns = len(a) > 1 and source.flag("DOWNWARD", 0.1)
        return self.product(a, b, source.any_dtypes("x", "y"), by_columns)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        dtypes = variant.dtypes["x"], variant.dtypes["y"]
        yield from (self.product(a, b, dtypes) for a, b in edge_factors(variant, large))
        if variant.constants.get("DOWNWARD"):
            for a, b in [((70, 67), (2, 2)), *[((1001, 999), (3, 1))] * large]:
                yield self.product(a, b, dtypes, by_columns=True)


class KronBackwardCalls(Calls):
    name = "_kron_backward"
    kernels = KronCalls.backward_kernels

    @staticmethod
    def reference(grad: Tensor, a: Tensor, b: Tensor, *sizes: Shape) -> tuple[Tensor, ...]:
        rank = grad.dim()
        left = a.reshape([n for size in _with_rank(a.shape, rank) for n in (size, 1)])
        right = b.reshape([n for size in _with_rank(b.shape, rank) for n in (1, size)])
        blocks = grad.reshape(torch.broadcast_shapes(left.shape, right.shape))
        a_grad = (blocks * right.conj()).sum_to_size(left.shape)
        b_grad = (blocks * left.conj()).sum_to_size(right.shape)
        return a_grad.reshape(a.shape), b_grad.reshape(b.shape)

    def gradients(self, a: Shape, b: Shape, dtype: torch.dtype = torch.float32) -> Call:
        operands = (Operand(shape, dtype) for shape in (product_shape(a, b), a, b))
        return self.call(*operands, arrange=lambda grad, a, b: (grad, a, b, a.shape, b.shape))

    def example(self, grow: int) -> Call:
        a, b = grown(grow, (2, 3), (4, 5))
        return self.gradients(a, b)

    def draw(self, source: Source) -> Call:
        return self.gradients(*draw_factors(source), source.dtype)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        for a, b in edge_factors(variant, large):
            yield self.gradients(a, b, variant.dtype)._replace(programs_per_sm=MOST_SPLITS)
