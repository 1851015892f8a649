"""The matrix products' references, and the sizes and layouts of the calls that check them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gems._calls import Call, Calls, Operand
from gems._rules import Shape

if TYPE_CHECKING:
    from gems._calls.source import Source
    from gems._variants import Variant

KERNELS: tuple[str, ...] = ("matmul", "matmul_dots", "matmul_tiny", "matmul_tma", "matmul_strips")
KERNELS += ("matmul_deep", "matmul_tail", "matmul_odd_out", "matmul_planes", "split_planes")
KERNELS_WITH_NO_BIAS = ("matmul_odd_rows", "matmul_odd_columns")


def reference_product(a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """gems gives ATen the larger fp64 and complex products, so those are summed by terms."""
    if a.itemsize <= 4:
        return (torch.mm if a.dim() == 2 else torch.bmm)(*_widened(dtype, a, b))
    step = max(2**24 // max(a.shape[:-1].numel() * b.shape[-1], 1), 1)
    slabs = zip(a.split(step, -1), b.split(step, -2), strict=True)
    total: Tensor = functools.reduce(
        torch.add, ((x[..., None] * y.unsqueeze(-3)).sum(-2) for x, y in slabs)
    )
    return total


def reference_sum(
    bias: Tensor,
    a: Tensor,
    b: Tensor,
    dtype: torch.dtype | None = None,
    beta: complex = 1,
    alpha: complex = 1,
) -> Tensor:
    if a.itemsize <= 4:
        function = torch.addmm if a.dim() == 2 else torch.baddbmm
        return function(*_widened(dtype, bias, a, b), beta=beta, alpha=alpha)
    product = alpha * reference_product(a, b)
    return product + beta * bias if beta else product


def _widened(dtype: torch.dtype | None, *tensors: Tensor) -> list[Tensor]:
    return [x.to(dtype or x.dtype) for x in tensors]


class Sizes(NamedTuple):
    batches: int | None  # None for matrices
    m: int
    k: int
    n: int

    def shape(self, rows: int, columns: int) -> Shape:
        return (rows, columns) if self.batches is None else (self.batches, rows, columns)


class Form(NamedTuple):
    """All of a product's call but its sizes and its bias."""

    dtype: torch.dtype
    a_by_columns: bool = False
    b_by_columns: bool = False
    is_gram: bool = False  # b is a's transpose
    out_dtype: torch.dtype | None = None

    @classmethod
    def of(cls, variant: Variant) -> Form:
        """One that the variant takes."""
        constants, dtype = variant.constants, variant.dtypes.get("a", variant.dtype)
        a, b, is_gram = (bool(constants.get(x)) for x in ("A_TRANSPOSED", "B_TRANSPOSED", "GRAM"))
        if variant.kernel == "split_planes":  # it takes b's transpose
            a, b = bool(constants["TRANSPOSED"]), not constants["TRANSPOSED"]
        a |= variant.kernel == "matmul_odd_columns"
        b |= variant.kernel in ("matmul_dots", "matmul_odd_out")
        return cls(dtype, a, b, is_gram, variant.dtype if variant.dtype != dtype else None)

    @classmethod
    def drawn(cls, source: Source) -> Form:
        form = cls.of(source.variant) if source.variant else cls(source.dtype)
        a, b = (source.flag(name, 0.3) for name in ("A_TRANSPOSED", "B_TRANSPOSED"))
        return form._replace(
            a_by_columns=form.a_by_columns or a, b_by_columns=form.b_by_columns or b
        )

    def call(self, operator: Calls, sizes: Sizes, bias: Shape | None = None, **fields: Any) -> Call:
        """A Gram matrix has no use for `sizes.n`."""
        operands = [] if bias is None else [Operand(bias, self.out_dtype or self.dtype)]
        operands.append(Operand(sizes.shape(sizes.m, sizes.k), self.dtype, self.a_by_columns))
        if not self.is_gram:
            operands.append(Operand(sizes.shape(sizes.k, sizes.n), self.dtype, self.b_by_columns))

        def arrange(*tensors: Tensor) -> tuple[Any, ...]:
            transpose = (tensors[-1].mT,) if self.is_gram else ()
            return *tensors, *transpose, *filter(None, [self.out_dtype])

        return operator.call(*operands, arrange=arrange, **fields)

    def columns(self, sizes: Sizes) -> int:
        return sizes.m if self.is_gram else sizes.n


def draw_sizes(source: Source, batched: bool) -> Sizes:
    batches = source.size(2**12) if batched else None
    return Sizes(batches, *(source.size(2**13) for _ in "mkn"))


def draw_sum(operator: Calls, source: Source, batched: bool) -> Call:
    sizes, form = draw_sizes(source, batched), Form.drawn(source)
    shape = sizes.shape(sizes.m, form.columns(sizes))
    bias = shape if operator.in_place else source.broadcast(shape)
    return form.call(operator, sizes, bias, scalars=source.coefficients(source.dtype))


def edge_sizes(variant: Variant, large: bool) -> Iterator[Sizes]:
    constants = variant.constants
    if variant.kernel == "matmul_tiny":
        yield Sizes(70, 3, 5, 4)
    elif variant.kernel == "matmul_dots":
        yield from [Sizes(5, 1, 2 * constants["BLOCK_K"] + 8, 1), Sizes(3, 2, 40, 7)]
    elif variant.kernel == "split_planes":
        rows, k = constants["BLOCK_ROWS"], constants["BLOCK_K"]
        yield from [Sizes(2, rows + 4, k + 8, 8), Sizes(2, rows + 3, k + 3, 5)]
        yield Sizes(1, 4, 4 * k + 8, 4)  # several programs share a row
    elif variant.kernel == "matmul_tail":
        yield from [Sizes(1, 40, 520, 24), *[Sizes(3, 259, 9000, 136)] * large]
    elif not variant.index32:
        yield Sizes(2, 67, 35, 65)
    else:
        yield from _edges_of_tiles(variant, large)


def _edges_of_tiles(variant: Variant, large: bool) -> Iterator[Sizes]:
    m, n, k = (variant.constants[f"BLOCK_{side}"] for side in "MNK")
    one_step = variant.kernel in ("matmul_strips", "matmul_odd_out")
    ragged_k = k - 8 if one_step else k + 8
    yield Sizes(2, m + 8, ragged_k, n + 8)
    yield Sizes(2, m + 3, ragged_k - 5, n + 1)
    if variant.constants.get("A_VECTOR") == 2:
        yield Sizes(2, m + 2, ragged_k - 6, n + 2)
    yield from _odd_beside_aligned(variant, m, ragged_k, n, large)
    # In these the pipeline wraps around, and a persistent program takes several tiles.
    if large and one_step:
        yield from [Sizes(3, 4 * m + 8, k, 8), Sizes(270, 4 * m + 8, 8, 8)]
    elif large:
        yield from [Sizes(1, m, 6 * k + 8, n), Sizes(1, m - 1, 6 * k + 3, n - 1)]
        yield from [Sizes(600, 8, k + 8, 8)] * (variant.kernel == "matmul_tma")
    if large and variant.constants.get("GRAM"):
        yield Sizes(2, 11 * m + 8, 16, 0)  # more than one band of tiles


def _odd_beside_aligned(variant: Variant, m: int, k: int, n: int, large: bool) -> Iterator[Sizes]:
    """One matrix has odd rows, and the others are aligned."""
    if variant.kernel == "matmul_odd_rows":
        yield from [Sizes(2, 11, k + 21, n + 8), *[Sizes(2, 8 * m + 3, 7 * k + 1, 24)] * large]
    elif variant.kernel == "matmul_odd_columns":
        yield from [Sizes(2, m + 3, k + 3, n + 8), *[Sizes(2, 3 * m - 1, 7 * k + 1, 24)] * large]
    elif variant.kernel == "matmul_odd_out":
        yield from [Sizes(1, 19, k, n + 13), *[Sizes(2, 16 * m + 3, k, 7 * n + 1)] * large]
