"""addkron and addkron_, which run on kron's kernels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _rules, _tracing, _vmap
from gems._calls import SCALARS, Call, Calls, Operand, grown, values
from gems._coefficients import Coefficient, numbers
from gems._ops.kron import (
    KronCalls,
    draw_factors,
    edge_factors,
    kron_of_samples,
    product_shape,
    product_ways,
)
from gems._rules import WHOLE, Shape, Spec, Ways, broadcast_placing, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["addkron", "addkron_"]

ops = torch.ops.gems


@function
def addkron(
    input: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    beta: Coefficient = 1,
    alpha: Coefficient = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * torch.kron(a, b)`, in one pass and with one rounding.

    `input` broadcasts to the product's shape. Its values are not read when `beta` is 0.
    """
    scalars = numbers("addkron", beta, alpha)
    result: Tensor = (
        ops.addkron.default(input, a, b, **scalars)
        if out is None
        else ops.addkron.out(input, a, b, **scalars, out=out)
    )
    return result


@function
def addkron_(
    input: Tensor, a: Tensor, b: Tensor, *, beta: Coefficient = 1, alpha: Coefficient = 1
) -> Tensor:
    """`addkron` into `input`, which must have the product's shape.

    It needs no temporary, but for 8 MiB where `input` is float8.
    """
    scalars = numbers("addkron_", beta, alpha)
    result: Tensor = ops.addkron_.default(input, a, b, **scalars)
    return result


_tracing.register(ops.addkron, ops.addkron_)


def _promoted(addend: torch.dtype, *others: torch.dtype) -> torch.dtype:
    is_float8 = addend.is_floating_point and addend.itemsize == 1
    return addend if is_float8 else functools.reduce(torch.promote_types, others, addend)


def _unrounded(*dtypes: torch.dtype) -> torch.dtype:
    """For a product that is formed before it is added."""
    dtype = _promoted(*dtypes)
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def _sum_terms(count: int, addend: Samples, a: Samples, b: Samples) -> tuple[Tensor, ...]:
    """addkron's tensors. With both factors mapped, their product is formed first, unrounded."""
    rank = max(a.rank, b.rank)
    a, b, own = a.with_rank(rank), b.with_rank(rank), addend.with_rank(rank).value
    if a.mapped and b.mapped:
        wide = Samples(a.value.to(_unrounded(own.dtype, a.value.dtype, b.value.dtype)), True)
        product, _ = kron_of_samples(count, wide, b)
        return own, product, product.new_ones(())
    return own, a.value if b.mapped else a.expanded(count), b.value


@_vmap.rule(ops.addkron.default)
def _of_samples(count: int, *terms: Samples, **scalars: complex) -> tuple[Tensor, int]:
    dtype = _promoted(*(x.value.dtype for x in terms))
    return ops.addkron(*_sum_terms(count, *terms), **scalars).to(dtype), 0


@_vmap.rule(ops.addkron_.default)
def _of_samples_in_place(count: int, *terms: Samples, **scalars: complex) -> None:
    ops.addkron_(*_sum_terms(count, *terms), **scalars)


@_rules.sharding(ops.addkron)
def _ways(addend: Spec, a: Spec, b: Spec, **scalars: complex) -> Ways:
    for result, *factors in product_ways(a.shape, b.shape, a.mesh.size()):
        yield result, broadcast_placing(addend, max(len(a.shape), len(b.shape)), result), *factors


def _pieces(first: int, count: int, step: int) -> Iterator[tuple[slice, slice, slice]]:
    """Cuts a range of the product along one dimension, where b has `step` elements.

    Each piece is a slice of the range, and the slices of a and b whose product it is.
    """
    done = 0
    while done < count:
        in_a, in_b = divmod(first + done, step)
        height = min(step - in_b, count - done)
        repeats = (count - done) // step if height == step else 1
        yield (
            slice(done, done := done + repeats * height),
            slice(in_a, in_a + repeats),
            slice(in_b, in_b + height),
        )


@_rules.on_dtensors(ops.addkron_)
def _of_dtensors_in_place(op: Callable[..., Any], *terms: Any, **scalars: complex) -> Any:
    """`self` never moves. Factors that are not sharded as it is are gathered."""
    from gems import _dtensors

    _rules.on_meta(op, *terms, **scalars)
    mesh, (addend, a, b) = _dtensors.on_one_mesh(terms)
    if any(x.is_partial() for x in addend.placements):
        raise RuntimeError(
            f"gems::addkron_: self is a partial sum, {addend.placements}; use addkron"
        )
    own = addend.detach().to_local()
    ways = {(WHOLE,) * 3, *product_ways(a.shape, b.shape, mesh.size())}
    placings = [_dtensors.shards(x) for x in (addend, a, b)]
    if _dtensors.has_boxes(addend) and ways.issuperset(zip(*placings, strict=True)):
        op(own, *map(_dtensors.local, (a, b), placings[1:]), **scalars)
        return terms[0]
    a, b = (
        _dtensors.local(x, [WHOLE] * mesh.ndim)[(None,) * (own.dim() - x.dim())] for x in (a, b)
    )
    if _dtensors.has_boxes(addend):
        for piece in itertools.product(*map(_pieces, _dtensors.corner(addend), own.shape, b.shape)):
            op(*(x[tuple(cut[i] for cut in piece)] for i, x in enumerate((own, a, b))), **scalars)
    else:
        product = ops.kron(a.to(_unrounded(own.dtype, a.dtype, b.dtype)), b)
        op(own, _dtensors.part_like(addend, product), product.new_ones(()), **scalars)
    return terms[0]


@_rules.flops(ops.addkron, ops.addkron_)
def _flops(*shapes: Shape, out_shape: Shape, **others: Any) -> int:
    return 2 * math.prod(out_shape)


class AddkronCalls(Calls):
    name = "addkron"
    kernels = KronCalls.kernels
    backward_kernels = KronCalls.backward_kernels

    @staticmethod
    def reference(
        addend: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1
    ) -> Tensor:
        """In the widest dtype of the promoted one's kind, and then rounded once."""
        dtype = _promoted(addend.dtype, a.dtype, b.dtype)
        wide = _promoted(dtype, torch.float64 if values.is_inexact(dtype) else torch.int64)
        addend, a, b = (x.to(dtype).to(wide) for x in (addend, a, b))
        product = alpha * KronCalls.reference(a, b)
        return (product + beta * addend if beta else product).to(dtype)

    def serves(self, variant: Variant) -> bool:
        return super().serves(variant) and bool(variant.constants.get("ADDS")) and not self.in_place

    def example(self, grow: int) -> Call:
        a, b = grown(grow, (2, 3), (4, 5))
        own = product_shape(a, b)[0 if self.in_place else 1 :]
        return self.call(*map(Operand, (own, a, b)), scalars=SCALARS)

    def draw(self, source: Source) -> Call:
        a, b = draw_factors(source)
        dtypes = source.any_dtypes("addend", "x", "y")
        own, dtype = product_shape(a, b), _promoted(*dtypes)
        if not self.in_place:
            own = source.broadcast(own) if source.chance(0.5) else own
        elif not torch.can_cast(dtype, dtypes[0]):
            dtypes[0] = dtype
        return self.call(*map(Operand, (own, a, b), dtypes), scalars=source.coefficients(dtype))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        dtypes = [variant.dtypes[name] for name in ("addend", "x", "y")]
        for a, b in edge_factors(variant, large):
            yield self.call(*map(Operand, (product_shape(a, b), a, b), dtypes), scalars=SCALARS)


class AddkronInPlaceCalls(AddkronCalls):
    name = "addkron_"
