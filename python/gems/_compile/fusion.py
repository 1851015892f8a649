"""Opens a call of gems to Inductor, where fusing it with its neighbours beats gems' kernel.

Times are counted as the bytes that DRAM moves in as long.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch._ops import OpOverload
from torch.fx import Graph, Node

from gems._compile.log import describe, log
from gems._compile.prices import hint

aten, ops = torch.ops.aten, torch.ops.gems

# From the benchmark's rows on an H200, as docs/compile.md explains.
LAUNCH = 7e6
SLOWER_IN_16_BITS, SLOWER_OTHERWISE, SLOWER_AT_MV = 0.2, 0.05, 0.25  # Inductor's kernel than gems'
DIVISION = 3  # of an element's index, as Inductor needs where rows are not whole vectors
VECTOR = 8

REDUCTIONS = {aten.sum, aten.mean, aten.amax, aten.amin, aten.max, aten.min, aten.prod}
REDUCTIONS |= {aten.var, aten.var_mean, aten.argmax, aten.argmin, aten.any}


def _kron(a: Tensor, b: Tensor) -> Tensor:
    rank, dtype = max(a.dim(), b.dim()), torch.promote_types(a.dtype, b.dtype)
    lefts, rights = ([1] * (rank - x.dim()) + [*x.shape] for x in (a, b))
    left = a.to(dtype).reshape([n for size in lefts for n in (size, 1)])
    right = b.to(dtype).reshape([n for size in rights for n in (1, size)])
    return (left * right).reshape([m * n for m, n in zip(lefts, rights, strict=True)])


def _wide(*tensors: Tensor) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors), torch.float32)
    return [x.to(dtype) for x in tensors]


def _addkron(
    addend: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1, late_alpha: Any = None
) -> Tensor:
    addend, a, b = _wide(addend, a, b)
    product: Tensor = _kron(a, b) * (alpha if late_alpha is None else late_alpha)
    return product + addend.mul(beta) if beta else product


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """Inductor would wrap a negative index. One past the end fails its check."""
    return torch.gather(x, dim, index.long().masked_fill(index < 0, x.shape[dim]))


COMPOSITIONS: dict[OpOverload, Callable[..., Tensor]] = {
    ops.kron.default: _kron,
    ops.outer.default: lambda a, b: _kron(a[:, None], b),
    ops.addkron.default: _addkron,
    ops._late_addkron.default: _addkron,
    ops.mv.default: lambda matrix, vector: torch.mul(*_wide(matrix, vector)).sum(1),
    ops.gather.default: _gather,
}


def _elements(node: Node) -> int:
    return math.prod(map(hint, node.meta["val"].shape))


def _bytes(node: Node) -> int:
    return _elements(node) * int(node.meta["val"].element_size())


def _is_view(node: Node) -> bool:
    """So is a copy that keeps its layout, which Inductor will drop."""
    target = node.target
    if target is aten.clone.default:
        own, source = ([*map(hint, x.meta["val"].stride())] for x in (node, *node.all_input_nodes))
        return own == source
    return isinstance(target, OpOverload) and (
        target.is_view or target is aten._unsafe_view.default
    )


def _is_elementwise(node: Node) -> bool:
    is_cast = node.target is torch.ops.prims.convert_element_type.default
    return is_cast or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        if _is_view(user):
            yield from _readers(user)
        elif user.target is not aten.sym_size.int:
            yield user


def _fuses(reader: Node) -> bool:
    return _is_elementwise(reader) or getattr(reader.target, "overloadpacket", None) in REDUCTIONS


def _saved(node: Node) -> float:
    """A tensor that is never stored saves its write and a read. One that is saves the read."""
    fused = [*map(_fuses, _readers(node))]
    saved = LAUNCH + (1 + all(fused)) * _bytes(node) if any(fused) else 0
    for source in node.all_input_nodes:
        while _is_view(source):
            source = source.all_input_nodes[0]
        has_no_other_use = all(x.target in COMPOSITIONS or _fuses(x) for x in _readers(source))
        if _is_elementwise(source) and has_no_other_use and source not in node.kwargs.values():
            saved += LAUNCH + 2 * _bytes(source)
    return saved


def _lost(node: Node) -> float:
    """What Inductor's kernel takes beyond gems'."""
    args: Any = node.args
    if node.target is ops.mv.default:
        return SLOWER_AT_MV * _bytes(args[0])
    result, own = node.meta["val"], _bytes(node)
    slower = SLOWER_IN_16_BITS if result.element_size() <= 2 else SLOWER_OTHERWISE
    if node.target is ops.gather.default:
        return slower * (2 * own + _bytes(args[2]))
    own += _bytes(args[0]) if len(args) == 3 else 0
    is_odd = hint(args[-1].meta["val"].shape[-1]) % VECTOR != 0
    divisions = 1 if node.target is ops.outer.default else 2 * result.dim() - 1
    return float(max(slower * own, is_odd * divisions * DIVISION * _elements(node) - own))


def _can_be_composed(node: Node) -> bool:
    """Inductor generates no code for complex numbers, and a beta of 0 must be known."""
    values = [x.meta["val"] for x in node.all_input_nodes]
    if "late_beta" in node.kwargs or not all(isinstance(x, Tensor) for x in values):
        return False
    operands: Any = [x.meta["val"] for x in node.args if isinstance(x, Node)]
    if node.target is ops.gather.default:
        suits = not operands[0].is_complex()
    else:
        suits = all(x.is_floating_point() and x.element_size() > 1 for x in operands)
    is_real = not any(isinstance(x, complex) for x in node.kwargs.values())
    return suits and is_real and _elements(node) > 0 and all(x.dim() > 0 for x in operands[-2:])


def _pays(match: Match) -> bool:
    node = match.output_node()
    return _can_be_composed(node) and _saved(node) > _lost(node)


def _open(match: Match, *args: Any, **kwargs: Any) -> None:
    node = match.output_node()
    inputs, dtype, op = node.all_input_nodes, node.meta["val"].dtype, node.target
    assert isinstance(op, OpOverload)

    def composed(*tensors: Tensor) -> Tensor:
        given = dict(zip(inputs, tensors, strict=True))
        own_args, own_kwargs = torch.fx.map_arg((args, kwargs), given.__getitem__)
        return COMPOSITIONS[op](*own_args, **own_kwargs).to(dtype).contiguous()

    operands = (x.meta["val"] for x in args if isinstance(x, Node))
    log(describe(op.name().replace("_late_", ""), *operands), "fused with its neighbours")
    match.replace_by_example(composed, inputs)


_patterns = PatternMatcherPass()
for _op in COMPOSITIONS:
    register_graph_pattern(CallFunctionVarArgs(_op), _pays, pass_dict=_patterns)(_open)


def fuse(graph: Graph) -> None:
    _patterns.apply(graph)
