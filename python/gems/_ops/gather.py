"""gather, and the operator for its gradient."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from gems import _rules, _vmap
from gems._calls import Call, Calls, Operand, grown, values
from gems._rules import SUMMANDS, WHOLE, Shape, Spec, Ways, function
from gems._vmap import Samples

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

__all__ = ["gather"]

ops = torch.ops.gems
_BY_LISTS = ("scatter_link", "scatter_spill", "scatter_rows")


@function
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """The elements of `input` that `index` picks along `dim`, as `torch.gather`.

    `index` is int32 or int64, has the rank of `input`, and gives the result its shape. A value
    outside `[0, input.size(dim))` trips a device-side assertion. With `sparse_grad`, the gradient
    of `input` is a sparse COO tensor.
    """
    result: Tensor = (
        ops.gather.default(input, dim, index, sparse_grad=sparse_grad)
        if out is None
        else ops.gather.out(input, dim, index, sparse_grad=sparse_grad, out=out)
    )
    return result


def _past_the_samples(dim: int, source: Samples) -> int:
    return dim % max(source.rank, 1) + 1


@_vmap.rule(ops.gather.default)
def _of_samples(
    count: int, source: Samples, dim: int, index: Samples, sparse_grad: bool = False
) -> tuple[Tensor, int]:
    table, picks = (x.with_rank(1).expanded(count) for x in (source, index))
    picked = ops.gather(table, _past_the_samples(dim, source), picks, sparse_grad=sparse_grad)
    return picked.view(count, *index.value.shape[1:]), 0


@_vmap.rule(ops.gather_backward.default)
def _gradient_of_samples(
    count: int, grad: Samples, source: Samples, dim: int, index: Samples, sparse_grad: bool
) -> tuple[Tensor, int]:
    if sparse_grad:
        raise NotImplementedError("gems::gather_backward: vmap cannot batch a sparse gradient")
    terms, like, picks = (x.with_rank(1).expanded(count) for x in (grad, source, index))
    sums = ops.gather_backward(terms, like, _past_the_samples(dim, source), picks, False)
    return sums.view(count, *source.value.shape[1:]), 0


@_rules.sharding(ops.gather)
def _ways(source: Spec, dim: int, index: Spec, sparse_grad: bool = False) -> Ways:
    rank = len(source.shape)
    for d in range(rank if rank == len(index.shape) else 0):
        if d == dim % rank:
            yield d, WHOLE, d
        elif source.shape[d] == index.shape[d]:
            yield d, d, d


@_rules.sharding(ops.gather_backward)
def _gradient_ways(grad: Spec, source: Spec, dim: int, index: Spec, sparse_grad: bool) -> Ways:
    for picked, table, picks in _ways(source, dim, index):
        yield SUMMANDS if table == WHOLE else table, picked, table, picks


class _Picks(NamedTuple):
    """The shapes of a gather."""

    table: Shape
    dim: int
    picks: Shape  # the index's
    stored: Shape | None = None  # that the index is expanded from

    def index_operand(self, dtype: torch.dtype) -> Operand:
        return Operand(self.picks, dtype, stored=self.stored, limit=self.table[self.dim])


def _example(grow: int) -> _Picks:
    table, picks = grown(grow, (3, 4), (2, 6))
    return _Picks(table, 1, picks)


def _draw(source: Source) -> _Picks:
    rank = source.random.choice([1, 2, 2, 3, 4])
    table = [max(source.size(2 ** (4 + 20 // rank)), 1) for _ in range(rank)]
    dim = source.random.randrange(-rank, rank)
    picks = [source.random.randint(1, size) if source.chance(0.2) else size for size in table]
    picks[dim] = source.size(source.random.choice([4 * table[dim] + 8, 2**20]))
    return _Picks(table, dim, picks, [1 if source.chance(0.15) else size for size in picks])


class GatherCalls(Calls):
    name = "gather"
    kernels = ("gather", "pack")
    backward_kernels = ("scatter", "scatter_fill", "scatter_lines", *_BY_LISTS)

    @staticmethod
    def reference(table: Tensor, dim: int, index: Tensor) -> Tensor:
        """PyTorch's CPU kernels misread an expanded int32 index."""
        return table.gather(dim, index.long())

    def picking(
        self, shapes: _Picks, dtype: torch.dtype, index: Operand, by_columns: bool = False
    ) -> Call:
        table, dim = Operand(shapes.table, dtype, by_columns, exact=values.normal), shapes.dim
        return self.call(
            table, index, arrange=lambda table, index: (table, dim, index), roundings=0
        )

    def example(self, grow: int) -> Call:
        shapes = _example(grow)
        return self.picking(shapes, torch.float32, shapes.index_operand(torch.int64))

    def draw(self, source: Source) -> Call:
        shapes, (dtype,) = _draw(source), source.any_dtypes("source")
        index = shapes.index_operand(source.index_dtype())
        if source.chance(1 / 3):  # so that most indices collide
            index = index._replace(limit=min(shapes.table[shapes.dim], 2))
        by_columns = len(shapes.table) > 1 and source.flag("TRANSPOSES", 0.1)
        return self.picking(shapes, dtype, index, by_columns)

    def _packed_edges(self, variant: Variant) -> Iterator[Call]:
        """Inputs that are worth a dense copy."""
        tables = [
            Operand((2, 72, 136), by_columns=True),
            Operand((37, 67), by_columns=True),
            Operand((3, 5, 141), stored=(3, 1, 141)),
            Operand((2, 3, 4, 5, 6), by_columns=True, stored=(2, 1, 4, 5, 6)),
        ]
        for table in tables:
            index = Operand(table.shape, torch.int64, limit=table.shape[0])
            call = self.picking(_Picks(table.shape, 0, table.shape), variant.dtype, index)
            table = table._replace(dtype=variant.dtype, exact=values.normal)
            yield call._replace(operands=(table, index))

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        if variant.kernel == "pack":
            yield from self._packed_edges(variant)
            return
        many = (*[2] * (min(variant.ranks["dims"], 6) - 2), 3, 258)
        for *lead, length in [(5, 2050), (5, 2049), many, *[(5, 40_002)] * large]:
            stored = (1, *lead[1:], length) if variant.constants["REPEAT"] > 1 else None
            shapes = _Picks((*lead, 37), -1, (*lead, length), stored)
            yield self.picking(shapes, variant.dtype, shapes.index_operand(variant.dtypes["index"]))


class GatherBackwardCalls(Calls):
    name = "gather_backward"
    kernels = GatherCalls.backward_kernels

    @staticmethod
    def reference(grad: Tensor, table: Tensor, dim: int, index: Tensor, sparse: bool) -> Tensor:
        return grad.new_zeros(table.shape).scatter_add(dim, index.long(), grad)

    def scattering(self, shapes: _Picks, dtype: torch.dtype, index_dtype: torch.dtype) -> Call:
        dim = shapes.dim
        return self.call(
            Operand(shapes.picks, dtype),
            Operand(shapes.table, dtype, stored=[1] * len(shapes.table), only_shape=True),
            shapes.index_operand(index_dtype),
            arrange=lambda grad, table, index: (grad, table, dim, index, False),
        )

    def example(self, grow: int) -> Call:
        return self.scattering(_example(grow), torch.float32, torch.int64)

    def draw(self, source: Source) -> Call:
        return self.scattering(_draw(source), source.dtype, source.index_dtype())

    def edges(self, variant: Variant, large: bool) -> Iterator[Call]:
        cases = {
            "scatter": [
                _Picks((37, 12), 0, (301, 12), (301, 1)),  # many indices
                _Picks((900, 12), 0, (7, 12), (7, 1)),  # few
                _Picks((37, 12), 0, (1, 12), (1, 1)),  # one a line
                _Picks((3, 3, 5, 8), 2, (2, 2, 7, 4), (2, 2, 7, 1)),  # in four dimensions
            ],
            # Several blocks and a ragged one, in lines that are too long for shared memory.
            "scatter_fill": [_Picks((2, 2**16 + 3), 1, (2, terms)) for terms in (1, 2**14)],
            # Along the lines and then across them: whole, in windows, and with the terms split.
            "scatter_lines": [
                _Picks((5, 36), 1, (5, 300)),
                _Picks((2, 13_000), 1, (2, 70)),
                _Picks((1, 8), 1, (1, 9000)),
                _Picks((37, 44), 0, (50, 44)),
                _Picks((500, 36), 0, (9, 36)),
                _Picks((6, 4), 0, (3000, 4)),
                _Picks((3, 20, 8), 1, (2, 31, 4)),  # with some lines left out
                _Picks((3, 3, 3, 8), 3, (2, 2, 2, 9)),
            ],
        }
        # Short and empty lists, ones that spill, rows of several blocks, and more dimensions.
        by_lists = [
            _Picks((37, 24), 0, (50, 24), (50, 1)),
            _Picks((5, 8), 0, (170, 8), (170, 1)),
            _Picks((2, 2056), 0, (70, 2056), (70, 1)),
            _Picks((3, 3, 5, 16), 2, (2, 2, 7, 8), (2, 2, 7, 1)),
        ]
        for shapes in cases.get(variant.kernel, by_lists):
            yield self.scattering(shapes, variant.dtype, variant.dtypes.get("index", torch.int64))
