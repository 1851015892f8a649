"""Import this module to use gems' operators on DTensors.

Each rule lists the ways in which one dimension of a mesh can share the work, as placements of the
result and then of each tensor argument. DTensor takes the one that needs least communication.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

__all__: list[str] = []

_ops = torch.ops.gems
_WHOLE, _SUMMANDS = Replicate(), Partial()
_Way = tuple[Placement, ...]
_Ways = Callable[..., Iterator[_Way]]


class _Spec(Protocol):
    """What a rule gets in the place of a tensor."""

    shape: torch.Size
    mesh: DeviceMesh


def _rule(*operators: torch._ops.OpOverloadPacket) -> Callable[[_Ways], _Ways]:
    """Adds the way that shares nothing, and serves `.out` too."""

    def register(ways: _Ways) -> _Ways:
        def shardings(*args: Any, out: _Spec | None = None, **kwargs: Any) -> list[Any]:
            tensors = sum(hasattr(x, "mesh") for x in args)
            return [
                ([result], [*inputs, result] if out else inputs)
                for result, *inputs in [(_WHOLE,) * (1 + tensors), *ways(*args, **kwargs)]
            ]

        register_sharding([getattr(op, name) for op in operators for name in op.overloads()])(
            shardings
        )
        return ways

    return register


def _kron_ways(a: Sequence[int], b: Sequence[int], ranks: int) -> Iterator[_Way]:
    """Along a dimension, the product is a's elements in order, each spread over b's."""
    rank = max(len(a), len(b))
    for d in range(rank):
        in_a, in_b = d - rank + len(a), d - rank + len(b)
        a_size, b_size = a[in_a] if in_a >= 0 else 1, b[in_b] if in_b >= 0 else 1
        # Uneven shards of a would not be the product's shards.
        if a_size > 1 and (b_size == 1 or (b_size > 1 and a_size % ranks == 0)):
            yield Shard(d), Shard(in_a), _WHOLE
        elif a_size == 1 and b_size > 1:
            yield Shard(d), _WHOLE, Shard(in_b)


@_rule(_ops.kron)
def _kron(a: _Spec, b: _Spec) -> Iterator[_Way]:
    return _kron_ways(a.shape, b.shape, a.mesh.size())


def _addend_way(addend: _Spec, rank: int, result: Placement) -> Placement:
    """For a tensor that broadcasts to a result of that rank."""
    if not isinstance(result, Shard):
        return result
    d = result.dim - rank + len(addend.shape)
    return Shard(d) if d >= 0 and addend.shape[d] != 1 else _WHOLE


@_rule(_ops.addkron, _ops.addkron_)
def _addkron(addend: _Spec, a: _Spec, b: _Spec, **scalars: complex) -> Iterator[_Way]:
    for result, *factors in _kron(a, b):
        yield result, _addend_way(addend, max(len(a.shape), len(b.shape)), result), *factors


@_rule(_ops.bkron)
def _bkron(a: _Spec, b: _Spec) -> Iterator[_Way]:
    """Only what the gradient's reshapes can keep: a single batch dimension that both have."""
    if len(a.shape) == len(b.shape) == 3 and a.shape[0] == b.shape[0] > 1:
        yield Shard(0), Shard(0), Shard(0)


@_rule(_ops.outer)
def _outer(a: _Spec, b: _Spec) -> Iterator[_Way]:
    return _kron_ways((*a.shape, 1), b.shape, a.mesh.size())


@_rule(_ops.mv)
def _mv(matrix: _Spec, vector: _Spec) -> Iterator[_Way]:
    yield Shard(0), Shard(0), _WHOLE
    yield _SUMMANDS, Shard(1), Shard(0)


@_rule(_ops.bmm)
def _bmm(a: _Spec, b: _Spec) -> Iterator[_Way]:
    yield Shard(0), Shard(0), Shard(0)
    yield Shard(1), Shard(1), _WHOLE
    yield Shard(2), _WHOLE, Shard(2)
    yield _SUMMANDS, Shard(2), Shard(1)


@_rule(_ops.baddbmm, _ops.baddbmm_)
def _baddbmm(bias: _Spec, a: _Spec, b: _Spec, **scalars: complex) -> Iterator[_Way]:
    for result, *batches in _bmm(a, b):
        yield result, _addend_way(bias, 3, result), *batches


@_rule(_ops.gather)
def _gather(source: _Spec, dim: int, index: _Spec, sparse_grad: bool = False) -> Iterator[_Way]:
    rank = len(source.shape)
    for d in range(rank if rank == len(index.shape) else 0):
        if d == dim % rank:
            yield Shard(d), _WHOLE, Shard(d)
        elif source.shape[d] == index.shape[d]:
            yield Shard(d), Shard(d), Shard(d)


@_rule(_ops.gather_backward)
def _gather_backward(
    grad: _Spec, source: _Spec, dim: int, index: _Spec, sparse_grad: bool
) -> Iterator[_Way]:
    for picked, values, places in _gather(source, dim, index):
        yield _SUMMANDS if values == _WHOLE else values, picked, values, places


def _on_one_mesh(tensors: Sequence[Any]) -> tuple[DeviceMesh, list[Any]]:
    """A plain tensor among them is taken to be replicated."""
    mesh = next(x.device_mesh for x in tensors if isinstance(x, DTensor))
    return mesh, [
        x if x is None or isinstance(x, DTensor) else DTensor.from_local(x.detach(), mesh)
        for x in tensors
    ]


def _local(tensor: Any, placements: Sequence[Placement]) -> Any:
    if tensor is None:
        return None
    return tensor.detach().redistribute(tensor.device_mesh, placements).to_local()


def _whole(
    local: torch.Tensor, mesh: DeviceMesh, placements: Sequence[Placement], shape: Sequence[int]
) -> DTensor:
    like = torch.empty(shape, device="meta")
    return DTensor.from_local(local, mesh, placements, shape=like.shape, stride=like.stride())


def _by_tokens(input: DTensor) -> list[Placement]:
    """kron_linear keeps the input's shards of its leading dimensions. Its factors are whole."""
    return [
        x if isinstance(x, Shard) and x.dim < input.ndim - 1 else _WHOLE for x in input.placements
    ]


def _kron_linear(
    cls: type, op: Callable[..., Any], types: object, args: Sequence[Any], kwargs: object
) -> DTensor:
    """Its list of factors is more than a sharding rule can describe."""
    mesh, (input, bias, *factors) = _on_one_mesh([args[0], (*args, None)[2], *args[1]])
    tokens, whole = _by_tokens(input), [_WHOLE] * mesh.ndim
    local = op(_local(input, tokens), [_local(x, whole) for x in factors], _local(bias, whole))
    return _whole(local, mesh, tokens, (*input.shape[:-1], local.shape[-1]))


def _kron_linear_backward(
    cls: type, op: Callable[..., Any], types: object, args: Sequence[Any], kwargs: object
) -> list[DTensor]:
    mesh, (grad, *operands) = _on_one_mesh([*args[:2], *args[2]])
    tokens, whole, wanted = _by_tokens(operands[0]), [_WHOLE] * mesh.ndim, args[3]
    factors = [_local(x, whole) for x in operands[1:]]
    results = op(_local(grad, tokens), _local(operands[0], tokens), factors, wanted)
    summands = [_SUMMANDS if x.is_shard() else x for x in tokens]
    return [
        _whole(x, mesh, summands if i else tokens, operands[i].shape)
        for i, x in zip(wanted, results, strict=True)
    ]


def _kron_backward(
    cls: type, op: Callable[..., Any], types: object, args: Sequence[Any], kwargs: Any
) -> tuple[DTensor | None, ...]:
    """Its arguments hold the factors' sizes, which a sharding rule could not make local."""
    mesh, tensors = _on_one_mesh(args[:3])
    grad, factors, sizes = tensors[0], tensors[1:], args[3:]
    ways = list(_kron_ways(sizes[0], sizes[1], mesh.size()))

    def choose(mesh_dim: int) -> _Way:
        """The way that leaves the gradient where it is, or failing that a factor."""
        for which, tensor in enumerate(tensors):
            for way in ways if tensor is not None else ():
                if way[which].is_shard() and way[which] == tensor.placements[mesh_dim]:
                    return way
        return (_WHOLE,) * 3

    chosen = [choose(mesh_dim) for mesh_dim in range(mesh.ndim)]
    local_grad, *local_factors = (
        _local(x, [way[which] for way in chosen]) for which, x in enumerate(tensors)
    )
    local_sizes = [list(shape) for shape in sizes]
    for product, *parts in chosen:
        for shape, part in zip(local_sizes, parts, strict=True):
            if isinstance(product, Shard) and isinstance(part, Shard):
                whole = sizes[parts.index(part)][part.dim]
                shape[part.dim] = local_grad.shape[product.dim] * whole // grad.shape[product.dim]

    def assemble(which: int, local: torch.Tensor) -> DTensor:
        placements = [_SUMMANDS if way[2 - which].is_shard() else way[1 + which] for way in chosen]
        return _whole(local, mesh, placements, sizes[which])

    results = op(local_grad, *local_factors, *local_sizes, **kwargs)
    return tuple(None if factors[1 - i] is None else assemble(i, x) for i, x in enumerate(results))


torch.library.register_torch_dispatch(_ops.kron_linear.default, DTensor, _kron_linear)
torch.library.register_torch_dispatch(
    _ops._kron_linear_backward.default, DTensor, _kron_linear_backward
)
torch.library.register_torch_dispatch(_ops._kron_backward.default, DTensor, _kron_backward)
