"""kron_linear, and the operator for its gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gems import _jagged, _rules, _vmap
from gems._calls import Call, Calls, Operand
from gems._ops import _layers
from gems._ops.bkron import BkronCalls
from gems._rules import SUMMANDS, WHOLE, Placing, Shape, broadcast_placing, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["kron_linear"]

ops = torch.ops.gems


@function
def kron_linear(
    input: Tensor,
    factors: Iterable[Tensor],
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.linear` whose weight is the Kronecker product of the matrices `factors`.

    A large weight is never built, forward or backward. The last dimension of `input` is the product
    of the factors' widths, and the result's is the product of their heights. Leading dimensions of
    the factors broadcast with the input's, as in `torch.matmul`. Beside a float16 or bfloat16
    input, the factors and the bias may be float32.
    """
    result: Tensor = (
        ops.kron_linear.default(input, list(factors), bias)
        if out is None
        else ops.kron_linear.out(input, list(factors), bias, out=out)
    )
    return result


@_jagged.rule(ops.kron_linear.default)
def _of_jagged(input: Any, factors: Sequence[Tensor], bias: Tensor | None = None) -> Tensor:
    _jagged.check_tokens("gems::kron_linear", input, factors if bias is None else [*factors, bias])
    return _jagged.like(input, ops.kron_linear(input.values(), factors, bias))


class MappedLayer:
    """The operands of one call for all the samples, which are its outermost batch.

    The factors whose numbers are in `each` are given to each sample, even where they are shared.
    """

    def __init__(
        self, count: int, input: Samples, factors: Sequence[Samples], each: Sequence[int] = ()
    ) -> None:
        self._is_vector = input.rank == 1
        self._rank = max(x.rank for x in (input, *factors))
        tokens = Samples(
            input.value.unsqueeze(-2) if self._is_vector else input.value, input.mapped
        )
        self.input = tokens.with_rank(self._rank).expanded(count)
        self.factors = [
            x.with_rank(self._rank).expanded(count) if x.mapped or i in each else x.value[0]
            for i, x in enumerate(factors, 1)
        ]

    def beside_result(self, tensor: Samples) -> Samples:
        """For one that broadcasts to the result."""
        value = tensor.with_rank(self._rank - self._is_vector).value
        return Samples(value.unsqueeze(-2) if self._is_vector else value, tensor.mapped)

    def samples_of(self, result: Tensor) -> Tensor:
        return result.squeeze(-2) if self._is_vector else result

    def added_to(self, addend: Samples, op: Callable[..., Tensor], **scalars: complex) -> Tensor:
        own = self.beside_result(addend).value
        return self.samples_of(op(own, self.input, self.factors, **scalars))


@_vmap.rule(ops.kron_linear.default)
def _of_samples(
    count: int, input: Samples, factors: Sequence[Samples], bias: Samples | None = None
) -> tuple[Tensor, int]:
    layer = MappedLayer(count, input, factors)
    if bias and bias.mapped:
        return layer.added_to(bias, ops.addkron_linear), 0
    shared = bias.value[0] if bias else None
    return layer.samples_of(ops.kron_linear(layer.input, layer.factors, shared)), 0


@_vmap.rule(ops._kron_linear_backward.default)
def _gradients_of_samples(
    count: int, grad: Samples, input: Samples, factors: Sequence[Samples], wanted: Sequence[int]
) -> tuple[list[Tensor], int]:
    layer = MappedLayer(count, input, factors, wanted)
    grads = layer.beside_result(grad).expanded(count)
    results = ops._kron_linear_backward(grads, layer.input, layer.factors, wanted)
    shapes = ((input, *factors)[i].value.shape[1:] for i in wanted)
    return [x.reshape(count, *shape) for x, shape in zip(results, shapes, strict=True)], 0


class ShardedLayer:
    """This rank's part of the DTensor operands, and of a tensor that broadcasts to the result.

    The input keeps its shards along the leading dimensions in which no factor varies. The factors
    are whole. A list of tensors is more than a sharding rule can describe. `shape` is the result's.
    """

    def __init__(self, shape: Shape, input: Any, factors: Sequence[Any], other: Any) -> None:
        from gems._dtensors import local, on_one_mesh, shards

        self.mesh, (input, other, *factors) = on_one_mesh([input, other, *factors])
        self._shape = shape

        def stays(back: int) -> bool:
            """Of a dimension, counted from the last."""
            varies = any(x.ndim >= back > 2 and x.shape[-back] != 1 for x in factors)
            return back > 1 and not varies

        self.tokens = [
            d if isinstance(d, int) and stays(input.ndim - d) else WHOLE for d in shards(input)
        ]
        added = len(self._shape) - input.ndim
        self._placings = [d + added if isinstance(d, int) else d for d in self.tokens]
        self.input = local(input, self.tokens)
        self.factors = [local(x, [WHOLE] * self.mesh.ndim) for x in factors]
        rank = len(self._shape)
        self.beside_result = (
            None
            if other is None
            else local(other, [broadcast_placing(other, rank, d) for d in self._placings])
        )

    def result(self, own: Tensor) -> Any:
        from gems._dtensors import assemble

        return assemble(own, self.mesh, self._placings, self._shape)


@_rules.on_dtensors(ops.kron_linear)
def _of_dtensors(op: Callable[..., Any], input: Any, factors: Any, bias: Any = None) -> Any:
    layer = ShardedLayer(_rules.on_meta(op, input, factors, bias).shape, input, factors, bias)
    return layer.result(op(layer.input, layer.factors, layer.beside_result))


@_rules.on_dtensors(ops._kron_linear_backward)
def _gradients_of_dtensors(
    op: Callable[..., Any], grad: Any, input: Any, factors: Any, wanted: Sequence[int]
) -> list[Tensor]:
    from gems._dtensors import assemble

    _rules.on_meta(op, grad, input, factors, wanted)
    layer = ShardedLayer(grad.shape, input, factors, grad)
    results = op(layer.beside_result, layer.input, layer.factors, wanted)
    summands: list[Placing] = [WHOLE if x == WHOLE else SUMMANDS for x in layer.tokens]
    return [
        assemble(x, layer.mesh, summands if i else layer.tokens, (input, *factors)[i].shape)
        for i, x in zip(wanted, results, strict=True)
    ]


def _hint(size: Any) -> int:
    """The value that a symbolic size was traced with. It adds no guard."""
    return int(size.node.hint or 1) if isinstance(size, torch.SymInt) else int(size)


def _steps(result: Shape, input: Shape, factors: Sequence[Shape]) -> Iterator[tuple[int, int]]:
    """A product for each factor in order, as a number among the operands and a count of FLOPs."""
    heights, widths = ([_hint(x[side]) for x in factors] for side in (-2, -1))
    with torch._C._DisableTorchDispatch():
        order = ops._kron_linear_order(heights, widths)
    elements = math.prod(result[:-1]) * input[-1]
    for factor in order:
        rows, columns = factors[factor][-2:]
        yield 1 + factor, 2 * elements * rows
        elements = elements // max(columns, 1) * rows


@_rules.flops(ops.kron_linear)
def product_flops(
    input: Shape, factors: Sequence[Shape], *bias: Any, out_shape: Shape, **others: Any
) -> int:
    return sum(count for _, count in _steps(out_shape, input, factors))


@_rules.flops(ops._kron_linear_backward)
def _gradient_flops(
    grad: Shape, input: Shape, factors: Sequence[Shape], wanted: Sequence[int], **others: Any
) -> int:
    """As for the chain of matrix products, leaving out what is computed again."""
    total, flows = 0, 0 in wanted
    for number, count in _steps(grad, input, factors):
        total += count * (flows + (number in wanted))
        flows |= number in wanted
    return total


class KronLinearCalls(Calls):
    name = "kron_linear"
    kernels = ("kron_linear", "kron_linear_wide", "kron_linear_vectors")
    backward_kernels = ("kron_linear_backward", "mixer_backward")
    copies_gaps = True

    @staticmethod
    def reference(input: Tensor, factors: Sequence[Tensor], bias: Tensor | None = None) -> Tensor:
        """One factor at a time, since the weight may be too large to build."""
        if not input.numel() or not all(x.numel() for x in factors):
            # A sum of no terms is 0. Autograd would go on to multiply it by another factor's NaN.
            finite = (x.where(x.isfinite(), 0) for x in factors)
            tokens = input @ functools.reduce(BkronCalls.reference, finite).mT
        else:
            tokens = input.unsqueeze(0) if input.dim() == 1 else input
            for factor in reversed(factors):  # each moves its dimension from the end to the start
                right = factor.mT if factor.dim() == 2 else factor.mT.unsqueeze(-3)
                tokens = (tokens.unflatten(-1, (-1, factor.shape[-1])) @ right).mT.flatten(-2)
            tokens = tokens.squeeze(-2) if input.dim() == 1 else tokens
        return tokens if bias is None else tokens + bias.to(tokens.dtype)

    def forward(self, layer: Sequence[Operand], bias: Shape | None) -> Call:
        result, *operands = layer
        count = len(operands) - 1
        if bias is not None:
            operands.append(result._replace(shape=bias))
        return self.call(
            *operands,
            arrange=lambda input, *rest: (input, list(rest[:count]), *rest[count:]),
            roundings=count + 1,
        )

    def example(self, grow: int) -> Call:
        layer = _layers.example(grow)
        return self.forward(layer, layer[0].shape[-1:])

    def draw(self, source: Source) -> Call:
        layer = _layers.draw(source)
        bias = source.broadcast(layer[0].shape[-1:]) if source.flag("BIAS", 0.5) else None
        return self.forward(layer, None if source.chance(0.3) else bias)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        for layer in _layers.edges(variant, large):
            bias = layer[0].shape[-1:] if variant.constants.get("BIAS", True) else None
            yield self.forward(layer, bias)._replace(programs_per_sm=1)


class KronLinearBackwardCalls(Calls):
    name = "_kron_linear_backward"
    kernels = KronLinearCalls.backward_kernels
    copies_gaps = True

    @staticmethod
    def reference(
        grad: Tensor, input: Tensor, factors: Sequence[Tensor], wanted: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """For two factors and a matrix of tokens or more."""
        a, b = (factor.conj()[..., None, :, :] for factor in factors)
        grads = grad.unflatten(-1, (a.shape[-2], b.shape[-2]))
        tokens = input.conj().unflatten(-1, (a.shape[-1], b.shape[-1]))
        through_b = _times(grads, b)
        gradients = (
            _times(a.mT, through_b).flatten(-2),
            _times(through_b, tokens.mT).sum(-3),
            _times(grads.mT, _times(a, tokens)).sum(-3),
        )
        return tuple(gradients[i].sum_to_size((input, *factors)[i].shape) for i in wanted)

    def of(self, layer: Sequence[Operand], wanted: list[int]) -> Call:
        return self.call(*layer, arrange=lambda grad, input, a, b: (grad, input, [a, b], wanted))

    def example(self, grow: int) -> Call:
        return self.of(_layers.example(grow), [0, 1, 2])

    def draw(self, source: Source) -> Call:
        while len(layer := _layers.draw(source)) != 4 or len(layer[1].shape) < 2:
            pass
        return self.of(layer, [0, 1, 2][source.chance(0.3) :])

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        wanted = [0, 1, 2] if variant.constants.get("INPUT", True) else [1, 2]
        for layer in _layers.edges(variant, large):
            yield self.of(layer, wanted)._replace(programs_per_sm=1)


def _times(a: Tensor, b: Tensor) -> Tensor:
    """A matrix product as a sum, which autocast leaves alone."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
