"""vmap's batching rules. Each folds the mapped dimension into one call of an operator.

They are in Python because functorch's C++ headers need a library that torch does not ship.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ops = torch.ops.gems
_SIXTEEN_BITS = (torch.float16, torch.bfloat16)


class _Operand(NamedTuple):
    """A tensor with the mapped dimension first. That has size 1 where the samples share it."""

    value: Tensor
    mapped: bool

    @property
    def rank(self) -> int:
        """Of a sample."""
        return self.value.dim() - 1

    def with_rank(self, rank: int) -> _Operand:
        """Each sample gets leading 1s."""
        return _Operand(self.value[(slice(None), *[None] * (rank - self.rank))], self.mapped)

    def expanded(self, count: int) -> Tensor:
        return self.value.expand(count, *self.value.shape[1:])


def _operand(argument: Any, dim: int | None) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return _Operand(argument[None] if dim is None else argument.movedim(dim, 0), dim is not None)


def _check(op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Raises what the operator would for one sample. Folding could hide a bad rank or size."""

    def sample(x: Any) -> Any:
        if not isinstance(x, _Operand):
            return x
        # Autocast comes after the rule, so the dtypes that it casts are left to the real call.
        dtype = x.value.dtype
        cast = dtype.is_floating_point and dtype != torch.float64
        return torch.empty(x.value.shape[1:], dtype=torch.float32 if cast else dtype, device="meta")

    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        op(*map(sample, args), **kwargs)


def _rule(op: torch._ops.OpOverload) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function of the number of samples and the arguments, with tensors as _Operands.

    It returns the result and that one's mapped dimension, unless the operator works in place.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def batched(info: Any, dims: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            operands = [_operand(x, dim) for x, dim in zip(args, dims, strict=True)]
            _check(op, operands, kwargs)
            if op._schema.is_mutable and dims[0] is None:
                raise RuntimeError(
                    f"{op.name()}: under vmap, self must be mapped if another argument is; use "
                    f"{op.name().removesuffix('_')}"
                )
            result = function(info.batch_size, *operands, **kwargs)
            return (args[0], dims[0]) if op._schema.is_mutable else result

        torch.library.register_vmap(op, batched)
        return function

    return register


@_rule(_ops.bkron.default)
def _bkron(count: int, a: _Operand, b: _Operand) -> tuple[Tensor, int]:
    rank = max(a.rank, b.rank)
    return _ops.bkron(a.with_rank(rank).value, b.with_rank(rank).value), 0


@_rule(_ops.kron.default)
def _kron(count: int, a: _Operand, b: _Operand) -> tuple[Tensor, int]:
    rank = max(a.rank, b.rank)
    left, right = a.with_rank(rank).value, b.with_rank(rank).value
    if not (a.mapped and b.mapped):
        return _ops.kron(left, right), 0
    sizes = [x * y for x, y in zip(left.shape[1:], right.shape[1:], strict=True)]
    left, right = a.with_rank(max(rank, 2)).value, b.with_rank(max(rank, 2)).value
    for d in range(rank - 2, 0, -1):  # a product of sizes is two dimensions that broadcast
        left, right = left.unsqueeze(d + 1), right.unsqueeze(d)
    return _ops.bkron(left, right).view(count, *sizes), 0


def _promoted(*operands: _Operand) -> torch.dtype:
    return functools.reduce(torch.promote_types, (x.value.dtype for x in operands))


def _sum_terms(count: int, addend: _Operand, a: _Operand, b: _Operand) -> tuple[Tensor, ...]:
    """addkron's tensors. With both factors mapped, their product is formed first, unrounded."""
    rank = max(a.rank, b.rank)
    a, b, own = a.with_rank(rank), b.with_rank(rank), addend.with_rank(rank).value
    if a.mapped and b.mapped:
        dtype = _promoted(addend, a, b)
        wide = _Operand(a.value.to(torch.float32 if dtype in _SIXTEEN_BITS else dtype), True)
        product, _ = _kron(count, wide, b)
        return own, product, product.new_ones(())
    return own, a.value if b.mapped else a.expanded(count), b.value


@_rule(_ops.addkron.default)
def _addkron(count: int, *terms: _Operand, **scalars: complex) -> tuple[Tensor, int]:
    return _ops.addkron(*_sum_terms(count, *terms), **scalars).to(_promoted(*terms)), 0


@_rule(_ops.addkron_.default)
def _addkron_in_place(count: int, *terms: _Operand, **scalars: complex) -> None:
    _ops.addkron_(*_sum_terms(count, *terms), **scalars)


def _kron_linear(info: Any, dims: Sequence[Any], input: Tensor, *shared: Any) -> tuple[Tensor, int]:
    """kron_linear's own rule is in C++, and comes here where only the input is mapped."""
    return _ops.kron_linear(input.movedim(dims[0], 0), *shared), 0


torch.library.register_vmap(_ops._kron_linear_of_tokens.default, _kron_linear)


@_rule(_ops.outer.default)
def _outer(count: int, a: _Operand, b: _Operand) -> Any:
    return _kron(count, _Operand(a.value[..., None], a.mapped), b)


@_rule(_ops._kron_backward.default)
def _kron_backward(
    count: int,
    grad: _Operand,
    a: _Operand | None,
    b: _Operand | None,
    a_sizes: Sequence[int],
    b_sizes: Sequence[int],
    alpha: complex = 1,
) -> tuple[tuple[Tensor | None, ...], tuple[int | None, ...]]:
    def gradient(sizes: Sequence[int], other: _Operand | None, first: bool) -> Tensor | None:
        if other is None:
            return None
        factor = other.with_rank(grad.rank).value
        lead = count if grad.mapped or other.mapped else 1
        own = [lead, *[1] * (grad.rank - len(sizes)), *sizes]
        if other.mapped:
            found = _ops._bkron_gradient(grad.expanded(count), factor, own, 1, first, alpha)
        elif first:  # the samples are one larger factor's first dimension
            found, _ = _ops._kron_backward(grad.value, None, factor, own, factor.shape, alpha=alpha)
        else:
            _, found = _ops._kron_backward(grad.value, factor, None, factor.shape, own, alpha=alpha)
        result: Tensor = found.view(lead, *sizes).expand(count, *sizes)
        return result

    results = gradient(a_sizes, b, first=True), gradient(b_sizes, a, first=False)
    return results, tuple(None if x is None else 0 for x in results)


def _fold_axis(a: _Operand, b: _Operand) -> int:
    """Which of a product's (batch, row, column) takes the samples, so that nothing is repeated."""
    return 0 if a.mapped and b.mapped else 2 if b.mapped else 1


def _fold(x: _Operand, count: int, axis: int) -> Tensor:
    return x.expanded(count).movedim(0, axis).flatten(axis, axis + 1)


def _fold_batches(count: int, a: _Operand, b: _Operand, axis: int) -> tuple[Tensor, Tensor]:
    left = a.value[0] if axis == 2 else _fold(a, count, axis)
    return left, b.value[0] if axis == 1 else _fold(b, count, axis)


def _size_along(axis: int, a: _Operand, b: _Operand) -> int:
    return (b if axis == 2 else a).value.shape[axis + 1]


@_rule(_ops.bmm.default)
def _bmm(count: int, a: _Operand, b: _Operand) -> tuple[Tensor, int]:
    axis = _fold_axis(a, b)
    products = _ops.bmm(*_fold_batches(count, a, b, axis))
    return products.unflatten(axis, (count, _size_along(axis, a, b))), axis


@_rule(_ops.mv.default)
def _mv(count: int, matrix: _Operand, vector: _Operand) -> tuple[Tensor, int]:
    if matrix.mapped:
        return _ops.bmm(matrix.value, vector.expanded(count)[..., None])[..., 0], 0
    return _ops.bmm(vector.value[None], matrix.value.mT)[0], 0


def _fold_terms(
    count: int, bias: _Operand, a: _Operand, b: _Operand, axis: int
) -> tuple[Tensor, ...]:
    addend = bias.with_rank(3).value
    if bias.mapped or addend.shape[axis + 1] != 1:
        shape = [_size_along(axis, a, b) if d == axis + 1 else -1 for d in range(4)]
        addend = _fold(_Operand(addend.expand(shape), bias.mapped), count, axis)
    else:
        addend = addend[0]
    return addend, *_fold_batches(count, a, b, axis)


@_rule(_ops.baddbmm.default)
def _baddbmm(
    count: int, bias: _Operand, a: _Operand, b: _Operand, **scalars: complex
) -> tuple[Tensor, int]:
    axis = _fold_axis(a, b)
    sums = _ops.baddbmm(*_fold_terms(count, bias, a, b, axis), **scalars)
    return sums.unflatten(axis, (count, _size_along(axis, a, b))), axis


@_rule(_ops.baddbmm_.default)
def _baddbmm_in_place(
    count: int, target: _Operand, a: _Operand, b: _Operand, **scalars: complex
) -> None:
    axis = _fold_axis(a, b)
    addend, *batches = _fold_terms(count, target, a, b, axis)  # a view of the target, or a copy
    sums = _ops.baddbmm_(addend.clone(), *batches, **scalars)
    target.value.copy_(sums.unflatten(axis, (count, _size_along(axis, a, b))).movedim(axis, 0))


def _past_the_samples(dim: int, source: _Operand) -> int:
    return dim % max(source.rank, 1) + 1


@_rule(_ops.gather.default)
def _gather(
    count: int, source: _Operand, dim: int, index: _Operand, sparse_grad: bool = False
) -> tuple[Tensor, int]:
    values, places = (x.with_rank(1).expanded(count) for x in (source, index))
    picked = _ops.gather(values, _past_the_samples(dim, source), places, sparse_grad=sparse_grad)
    return picked.view(count, *index.value.shape[1:]), 0


@_rule(_ops.gather_backward.default)
def _gather_backward(
    count: int, grad: _Operand, source: _Operand, dim: int, index: _Operand, sparse_grad: bool
) -> tuple[Tensor, int]:
    if sparse_grad:
        raise NotImplementedError("gems::gather_backward: vmap cannot batch a sparse gradient")
    terms, like, places = (x.with_rank(1).expanded(count) for x in (grad, source, index))
    sums = _ops.gather_backward(terms, like, _past_the_samples(dim, source), places, False)
    return sums.view(count, *source.value.shape[1:]), 0
