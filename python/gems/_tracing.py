"""What `torch.compile` traces in the place of an operator that has coefficients.

- The compiler makes a float argument that changes into a tensor, for the operators that it knows.
  For any other it fixes the value, and its cache may forget that. So such a coefficient is passed
  as a tensor here.
- It keeps a mutation in place only for an operator that returns nothing.

csrc/dispatch/derived.h defines those forms. They are private, and so stay out of exported programs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from gems._rules import library, own_overloads

ops = torch.ops.gems


def _late_symbols(value: object) -> list[Any]:
    """Those in it that are known only as the graph runs, and do not follow from shapes."""
    symbols = value.node.expr.free_symbols if isinstance(value, torch.SymFloat) else ()
    return sorted((symbol for symbol in symbols if not symbol.is_integer), key=str)


def _makes_cuda_graphs() -> bool:
    from torch._inductor import config  # slow to import, and loaded by now

    return bool(config.triton.cudagraphs)


def _as_tensor(value: Any, operands_device: torch.device) -> torch.Tensor:
    """On the CPU, where reading it waits for nothing, unless there are CUDA graphs.

    For those torch 2.11 moves saved scalars to the GPU, and its backward pass still reads them as
    the CPU's. A copy between devices is never recomputed, so it is saved in their place.
    """
    from torch.utils._sympy.symbol import SymT, symbol_is_type  # sympy is slow to import

    one = torch.ones((), dtype=torch.float64, device="cpu")
    if _makes_cuda_graphs():
        return torch.mul(one, value).to(operands_device)
    # torch 2.11 recompiles for a float that is only part of an expression, so each gets a use.
    # With CUDA graphs that would expose the caller's own operators to the fault above.
    for symbol in _late_symbols(value):
        if symbol_is_type(symbol, SymT.FLOAT) and symbol != value.node.expr:
            bare = value.node.shape_env.create_symfloatnode(symbol, hint=None)
            one = one.masked_fill(torch.eq(one, bare), 1)
    return torch.mul(one, value)


def _form(prefix: str, op: OpOverload) -> Any:
    overload = op._overloadname.removesuffix("out").removesuffix("_") or "default"
    return getattr(getattr(ops, prefix + op._opname), overload)


def _functionalize(
    mode: FunctionalTensorMode,
    op: OpOverload,
    types: Sequence[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    late = {name: value for name, value in kwargs.items() if _late_symbols(value)}
    in_place = op._opname.endswith("_")
    is_desugared = all(each is FunctionalTensor for each in types)
    if mode.export or torch.compiler.is_exporting() or not (is_desugared and (late or in_place)):
        return mode.__torch_dispatch__(op, types, args, kwargs)
    fixed = {**kwargs, **dict.fromkeys(late, 1.0)}
    out = fixed.pop("out", None)
    with mode:
        tensors = {
            f"late_{name}": _as_tensor(value, args[0].device) for name, value in late.items()
        }
        result = _form("_late_" if late else "_void_", op)(*args, **fixed, **tensors)
        if out is not None:  # the operator checks and resizes it
            return op(*args, **fixed, out=out).copy_(result)
    return args[0] if in_place else result


def _scaled(x: torch.Tensor, factor: Any) -> torch.Tensor:
    """From C++ this would be mul.Scalar, which the compiler does not know in that way."""
    if not (_late_symbols(factor) and _makes_cuda_graphs()):
        return torch.mul(x, factor)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * _as_tensor(factor, x.device)).to(x.dtype)


ops._scaled.default.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd] = _scaled


def register(*operators: OpOverloadPacket) -> None:
    for operator in operators:
        for op in own_overloads(operator):
            torch.library.register_torch_dispatch(
                op, FunctionalTensorMode, _functionalize, lib=library
            )
