"""Decorators with which an operator's module declares itself. `_vmap.py` has vmap's.

DTensor and the FLOP counter are slow to import. So their rules are plain functions, which wait here
until `gems.dtensor` or `gems.flops` registers them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeAlias, TypeVar

import torch
from torch._ops import OpOverloadPacket
from torch.jit._builtins import _register_builtin
from torch.utils._pytree import tree_map_only

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Function = TypeVar("Function", bound=Callable[..., Any])
Shape: TypeAlias = Sequence[int]

# How a tensor lies along one dimension of a mesh: sharded along a dimension of its own, or these.
WHOLE: Final = "replicate"
SUMMANDS: Final = "partial"
Placing: TypeAlias = int | str
Ways: TypeAlias = Iterator[tuple[Placing, ...]]


class Spec(Protocol):
    """What a sharding rule gets in the place of a tensor."""

    shape: torch.Size
    mesh: DeviceMesh


class Deferred(dict[OpOverloadPacket, Callable[..., Any]]):
    """A rule for each of some operators. Called with operators, it gives a decorator."""

    def __call__(self, *operators: OpOverloadPacket) -> Callable[[Function], Function]:
        def add(rule: Function) -> Function:
            self.update(dict.fromkeys(operators, rule))
            return rule

        return add


# Takes the arguments, with Specs for tensors. Yields each way in which one dimension of a mesh can
# share the work: a Placing for the result, then one for each tensor. Sharing nothing is implied.
sharding = Deferred()
# Takes the operator and its arguments, and runs it on local tensors. It is for what a sharding rule
# cannot describe.
on_dtensors = Deferred()
# Takes the arguments, with Shapes for tensors, and `out_shape`.
flops = Deferred()


def library_of(module: str) -> torch.library.Library:
    """It holds a module's registrations, and replaces those of the module's last import."""
    libraries = vars(torch.ops.gems).setdefault("_libraries", {})  # which outlives the modules
    if module in libraries:
        libraries[module]._destroy()
    libraries[module] = library = torch.library.Library("gems", "FRAGMENT")
    return library


library = library_of(__name__)  # for the operators' modules


def own_overloads(op: torch._ops.OpOverloadPacket) -> list[torch._ops.OpOverload]:
    """All but those with tensors for coefficients, which call the others and so need no rule."""
    return [getattr(op, name) for name in op.overloads() if not name.startswith("Tensor")]


def function(wrapper: Function) -> Function:
    """For the public function that calls its namesake in `torch.ops.gems`."""
    # TorchScript cannot compile keyword-only defaults, so it is told which operator this is.
    _register_builtin(wrapper, f"gems::{wrapper.__name__}")
    wrapper.__module__ = "gems"  # where a pickle looks for it
    return wrapper


def on_meta(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Checks a call on the tensors' whole shapes, which their shards could hide."""

    def like(x: torch.Tensor) -> torch.Tensor:
        return torch.empty(x.shape, dtype=x.dtype, device="meta")

    return op(*tree_map_only(torch.Tensor, like, args), **kwargs)


def broadcast_placing(tensor: Spec, rank: int, result: Placing) -> Placing:
    """For a tensor that broadcasts to a result of that rank."""
    if not isinstance(result, int):
        return result
    d = result - rank + len(tensor.shape)
    return d if d >= 0 and tensor.shape[d] != 1 else WHOLE
