"""addkron_linear and addkron_linear_, which run on kron_linear's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _jagged, _rules, _tracing, _vmap
from gems._calls import SCALARS, Call, Calls, Operand
from gems._coefficients import Coefficient, numbers
from gems._ops import _layers
from gems._ops.kron_linear import KronLinearCalls, MappedLayer, ShardedLayer, product_flops
from gems._rules import Shape, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["addkron_linear", "addkron_linear_"]

ops = torch.ops.gems


@function
def addkron_linear(
    input: Tensor,
    tokens: Tensor,
    factors: Iterable[Tensor],
    *,
    beta: Coefficient = 1,
    alpha: Coefficient = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * kron_linear(tokens, factors)`.

    As in `torch.addmm`, `input` broadcasts to the product's shape, and its values are not read when
    `beta` is 0. Two factors that fuse need no temporary.
    """
    terms = input, tokens, list(factors)
    scalars = numbers("addkron_linear", beta, alpha)
    result: Tensor = (
        ops.addkron_linear.default(*terms, **scalars)
        if out is None
        else ops.addkron_linear.out(*terms, **scalars, out=out)
    )
    return result


@function
def addkron_linear_(
    input: Tensor,
    tokens: Tensor,
    factors: Iterable[Tensor],
    *,
    beta: Coefficient = 1,
    alpha: Coefficient = 1,
) -> Tensor:
    """`addkron_linear` into `input`, which must have the product's shape and dtype."""
    scalars = numbers("addkron_linear_", beta, alpha)
    result: Tensor = ops.addkron_linear_.default(input, tokens, list(factors), **scalars)
    return result


_tracing.register(ops.addkron_linear, ops.addkron_linear_)


@_jagged.rule(ops.addkron_linear.default)
def _of_jagged(addend: Any, tokens: Any, factors: Sequence[Tensor], **scalars: complex) -> Tensor:
    _jagged.check_tokens("gems::addkron_linear", tokens, factors)
    if addend.dim() > 1 and not (addend.is_nested and addend.shape[:-1] == tokens.shape[:-1]):
        raise RuntimeError(
            "gems::addkron_linear: beside jagged tokens, expected a self of their lengths or a "
            f"vector, got shapes {tuple(addend.shape)} and {tuple(tokens.shape)}"
        )
    own = addend.values() if addend.is_nested else addend
    return _jagged.like(tokens, ops.addkron_linear(own, tokens.values(), factors, **scalars))


@_vmap.rule(ops.addkron_linear.default)
def _of_samples(
    count: int, addend: Samples, input: Samples, factors: Sequence[Samples], **scalars: complex
) -> tuple[Tensor, int]:
    return MappedLayer(count, input, factors).added_to(addend, ops.addkron_linear, **scalars), 0


@_vmap.rule(ops.addkron_linear_.default)
def _of_samples_in_place(
    count: int, addend: Samples, input: Samples, factors: Sequence[Samples], **scalars: complex
) -> None:
    MappedLayer(count, input, factors).added_to(addend, ops.addkron_linear_, **scalars)


@_rules.on_dtensors(ops.addkron_linear)
def _of_dtensors(
    op: Callable[..., Any], addend: Any, input: Any, factors: Any, **scalars: complex
) -> Any:
    shape = _rules.on_meta(op, addend, input, factors, **scalars).shape
    layer = ShardedLayer(shape, input, factors, addend)
    return layer.result(op(layer.beside_result, layer.input, layer.factors, **scalars))


@_rules.on_dtensors(ops.addkron_linear_)
def _of_dtensors_in_place(
    op: Callable[..., Any], addend: Any, input: Any, factors: Any, **scalars: complex
) -> Any:
    """Where `addend` does not lie as the result would, a copy of it is changed and moved back."""
    if any(x.is_partial() for x in getattr(addend, "placements", ())):
        raise RuntimeError(
            f"gems::addkron_linear_: self is a partial sum, {addend.placements}; use addkron_linear"
        )
    result = _of_dtensors(op, addend, input, factors, **scalars)
    if not hasattr(addend, "placements"):
        addend.detach().copy_(result.full_tensor())
    elif result.placements != addend.placements:
        addend.detach().copy_(result.redistribute(placements=addend.placements))
    return addend


@_rules.flops(ops.addkron_linear, ops.addkron_linear_)
def _flops(addend: Shape, input: Shape, factors: Sequence[Shape], **others: Any) -> int:
    return product_flops(input, factors, **others)


class AddkronLinearCalls(Calls):
    name = "addkron_linear"
    kernels = KronLinearCalls.kernels
    backward_kernels = KronLinearCalls.backward_kernels
    copies_gaps = True

    @staticmethod
    def reference(
        addend: Tensor,
        input: Tensor,
        factors: Sequence[Tensor],
        beta: complex = 1,
        alpha: complex = 1,
    ) -> Tensor:
        product = KronLinearCalls.reference(input, factors)
        product = product if alpha == 1 else alpha * product
        addend = addend.to(product.dtype)
        return product + (addend if beta == 1 else beta * addend) if beta else product

    def serves(self, variant: Variant) -> bool:
        has_a_bias = bool(variant.constants.get("BIAS", True))
        return super().serves(variant) and has_a_bias and not self.in_place

    def of(self, layer: Sequence[Operand], scalars: Mapping[str, complex]) -> Call:
        return self.call(
            *layer,
            arrange=lambda addend, input, *factors: (addend, input, list(factors)),
            scalars=scalars,
            roundings=len(layer),
        )

    def example(self, grow: int) -> Call:
        return self.of(_layers.example(grow), SCALARS)

    def draw(self, source: Source) -> Call:
        addend, *operands = _layers.draw(source)
        if not self.in_place and source.chance(0.4):
            addend = addend._replace(shape=source.broadcast(addend.shape))
        return self.of([addend, *operands], source.coefficients(source.dtype))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        _, *ragged = _layers.edges(variant, large)
        return (self.of(layer, SCALARS)._replace(programs_per_sm=1) for layer in ragged[::2])


class AddkronLinearInPlaceCalls(AddkronLinearCalls):
    name = "addkron_linear_"

    @staticmethod
    def reference(
        addend: Tensor,
        input: Tensor,
        factors: Sequence[Tensor],
        beta: complex = 1,
        alpha: complex = 1,
    ) -> Tensor:
        """Autocast leaves an operator that works in place alone."""
        with torch.autocast(input.device.type, enabled=False):
            return AddkronLinearCalls.reference(addend, input, factors, beta, alpha)
