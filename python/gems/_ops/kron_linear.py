"""kron_linear, and the operator for its gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gems import _rules
from gems._calls import Call, Calls, Operand, grown, values
from gems._ops.kron import KronCalls
from gems._rules import SUMMANDS, WHOLE, Placing, Shape, function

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

    That weight is never built, forward or backward. The last dimension of `input` is the product
    of the factors' widths, and the result's is the product of their heights.
    """
    result: Tensor = (
        ops.kron_linear.default(input, list(factors), bias)
        if out is None
        else ops.kron_linear.out(input, list(factors), bias, out=out)
    )
    return result


def _of_mapped_tokens(
    info: Any, dims: Sequence[Any], input: Tensor, *shared: Any
) -> tuple[Tensor, int]:
    """kron_linear's own vmap rule is in C++, and comes here where only the input is mapped."""
    return ops.kron_linear(input.movedim(dims[0], 0), *shared), 0


torch.library.register_vmap(ops._kron_linear_of_tokens.default, _of_mapped_tokens)


def _by_tokens(input_shards: Sequence[Placing], rank: int) -> list[Placing]:
    """The input keeps the shards of its leading dimensions. The factors are whole."""
    return [WHOLE if d == rank - 1 else d for d in input_shards]


@_rules.on_dtensors(ops.kron_linear)
def _of_dtensors(op: Callable[..., Any], input: Any, factors: Any, bias: Any = None) -> Tensor:
    """Its list of factors is more than a sharding rule can describe."""
    from gems._dtensors import assemble, local, on_one_mesh, shards

    mesh, (input, bias, *factors) = on_one_mesh([input, bias, *factors])
    tokens, whole = _by_tokens(shards(input), input.ndim), [WHOLE] * mesh.ndim
    result = op(local(input, tokens), [local(x, whole) for x in factors], local(bias, whole))
    return assemble(result, mesh, tokens, (*input.shape[:-1], result.shape[-1]))


@_rules.on_dtensors(ops._kron_linear_backward)
def _gradients_of_dtensors(
    op: Callable[..., Any], grad: Any, input: Any, factors: Any, wanted: Sequence[int]
) -> list[Tensor]:
    from gems._dtensors import assemble, local, on_one_mesh, shards

    mesh, (grad, input, *factors) = on_one_mesh([grad, input, *factors])
    tokens, whole = _by_tokens(shards(input), input.ndim), [WHOLE] * mesh.ndim
    local_factors = [local(x, whole) for x in factors]
    results = op(local(grad, tokens), local(input, tokens), local_factors, wanted)
    summands: list[Placing] = [WHOLE if x == WHOLE else SUMMANDS for x in tokens]
    return [
        assemble(x, mesh, summands if i else tokens, (input, *factors)[i].shape)
        for i, x in zip(wanted, results, strict=True)
    ]


def _hint(size: Any) -> int:
    """The value that a symbolic size was traced with. It adds no guard."""
    return int(size.node.hint or 1) if isinstance(size, torch.SymInt) else int(size)


def _steps(input: Shape, factors: Sequence[Shape]) -> Iterator[tuple[int, int]]:
    """The chain's steps in order, as a number among the operands and a count of FLOPs."""
    heights, widths = ([*map(_hint, sizes)] for sizes in zip(*factors, strict=True))
    with torch._C._DisableTorchDispatch():
        order = ops._kron_linear_order(heights, widths)
    elements = math.prod(input)
    for factor in order:
        rows, columns = factors[factor]
        yield 1 + factor, 2 * elements * rows
        elements = elements // max(columns, 1) * rows


@_rules.flops(ops.kron_linear)
def _flops(input: Shape, factors: Sequence[Shape], *bias: Any, **others: Any) -> int:
    return sum(count for _, count in _steps(input, factors))


@_rules.flops(ops._kron_linear_backward)
def _gradient_flops(
    grad: Shape, input: Shape, factors: Sequence[Shape], wanted: Sequence[int], **others: Any
) -> int:
    """As for the chain of matrix products, leaving out what is computed again."""
    total, flows = 0, 0 in wanted
    for number, count in _steps(input, factors):
        total += count * (flows + (number in wanted))
        flows |= number in wanted
    return total


class _Room(NamedTuple):
    """The largest factors that a tile holds."""

    side: int  # of the first
    rows: int  # of the second
    columns: int


def _room(variant: Variant) -> _Room:
    tile = variant.constants
    if variant.kernel == "kron_linear_backward":
        return _Room(tile["ROWS"], tile["BLOCK"], tile["BLOCK"])
    rows, columns = tile["BLOCK_OUT"] * tile["OUT_BLOCKS"], tile["BLOCK_IN"] * tile["IN_BLOCKS"]
    return _Room(tile["ROWS"], rows, columns)


def _draw_factors(source: Source, count: int) -> list[Shape]:
    if count != 2:
        most = 2 ** (2 + 12 // count)
        return [(source.size(most), source.size(most)) for _ in range(count)]
    side, rows, columns = _room(source.variant) if source.variant else (150, 400, 400)
    if source.variant and source.chance(0.3):  # factors that fill the tile, for which it was built
        return [(side >> source.random.randrange(3),) * 2, (rows, columns)]
    return [(source.size(side), source.size(side)), (source.size(rows), source.size(columns))]


def _layer(
    lead: Shape, factors: Sequence[Shape], dtype: torch.dtype, by_columns: bool = False
) -> list[Operand]:
    """The result or its gradient, the input, and the factors.

    Their exact values keep every sum small enough for bf16.
    """
    features = map(math.prod, zip(*factors, strict=True))
    return [
        *(Operand((*lead, count), dtype, exact=values.sparse) for count in features),
        *(
            Operand(x, dtype, by_columns, exact=values.one_a_row, scale=max(*x, 1) ** -0.5)
            for x in factors
        ),
    ]


def _edge_layers(variant: Variant, large: bool, more_rows: int) -> Iterator[list[Operand]]:
    """Factors that fill the tile, then ones that end inside it and inside a group of tokens."""
    side, rows, columns = _room(variant)
    less = 5 if variant.constants["VECTOR"] == 1 else 8
    yield _layer([2], [(side, side), (rows, columns)], variant.dtype)
    ragged = [(11, 19), (rows + more_rows - less, columns - less)]
    yield _layer([7], ragged, variant.dtype, by_columns=True)
    if large:  # so many tokens that the pipeline wraps around
        yield _layer([1501], [(side // 2, 3), (16, 8)], variant.dtype)


class KronLinearCalls(Calls):
    name = "kron_linear"
    kernels = ("kron_linear",)
    backward_kernels = ("kron_linear_backward",)
    copies_gaps = True

    @staticmethod
    def reference(input: Tensor, factors: Sequence[Tensor], bias: Tensor | None = None) -> Tensor:
        """One factor at a time, since the weight may be too large to build."""
        if not input.numel() or not all(x.numel() for x in factors):
            # A sum of no terms is 0. Autograd would go on to multiply it by another factor's NaN.
            finite = (x.where(x.isfinite(), 0) for x in factors)
            tokens = torch.nn.functional.linear(
                input, functools.reduce(KronCalls.reference, finite)
            )
        else:
            tokens = input.unflatten(-1, [factor.shape[1] for factor in factors])
            for dim, factor in enumerate(factors, input.dim() - 1):
                tokens = torch.nn.functional.linear(tokens.movedim(dim, -1), factor).movedim(
                    -1, dim
                )
            tokens = tokens.flatten(input.dim() - 1)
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
        layer = _layer([7 + grow], grown(grow, (2, 3), (4, 5)), torch.float32)
        return self.forward(layer, layer[0].shape[-1:])

    def draw(self, source: Source) -> Call:
        rank = source.random.choice([0, 1, 1, 1, 2])
        lead = [source.size(2 ** (12 // rank)) for _ in range(rank)]
        count = 2 if source.variant else source.random.choice([1, 2, 2, 2, 2, 3, 4])
        layer = _layer(lead, _draw_factors(source, count), source.dtype)
        bias = source.broadcast(layer[0].shape[-1:]) if source.flag("BIAS", 0.5) else None
        return self.forward(layer, bias)

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        for layer in _edge_layers(variant, large, more_rows=_room(variant).rows):
            bias = layer[0].shape[-1:] if variant.constants["BIAS"] else None
            yield self.forward(layer, bias)._replace(programs_per_sm=1)


class KronLinearBackwardCalls(Calls):
    name = "_kron_linear_backward"
    kernels = KronLinearCalls.backward_kernels
    copies_gaps = True

    @staticmethod
    def reference(
        grad: Tensor, input: Tensor, factors: Sequence[Tensor], wanted: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """For two factors. It has no matrix product, which autocast would lower."""
        a, b = (factor.conj() for factor in factors)
        grads = grad.view(-1, len(a), len(b), 1)
        tokens = input.conj().view(-1, 1, a.shape[1], b.shape[1])
        through_b = (grads * b).sum(2, keepdim=True)
        through_a = (tokens * a[..., None]).sum(2, keepdim=True)
        gradients = (
            (through_b * a[..., None]).sum(1).view(input.shape),
            (through_b * tokens).sum((0, 3)),
            (through_a * grads).sum((0, 1)),
        )
        return tuple(gradients[operand] for operand in wanted)

    def of_factors(self, layer: Sequence[Operand]) -> Call:
        return self.call(*layer, arrange=lambda grad, input, a, b: (grad, input, [a, b], [1, 2]))

    def example(self, grow: int) -> Call:
        layer = _layer([7 + grow], grown(grow, (2, 3), (4, 5)), torch.float32)
        return self.call(*layer, arrange=lambda grad, input, a, b: (grad, input, [a, b], [0, 1, 2]))

    def draw(self, source: Source) -> Call:
        return self.of_factors(_layer([source.size(2**12)], _draw_factors(source, 2), source.dtype))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        for layer in _edge_layers(variant, large, more_rows=0):
            yield self.of_factors(layer)._replace(programs_per_sm=1)
