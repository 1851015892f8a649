"""What the patched layers of both libraries share."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

_lokr_linear = torch.ops.gems._lokr_linear.default
_STOCK_FORWARDS = (nn.Linear.forward, nn.Conv1d.forward, nn.Conv2d.forward)


class Patched:
    """A layer is patched by a change of its class, to one of the same name that adds no state."""

    stock: ClassVar[Any]  # the class that it had
    __setstate__: Callable[[object], None]  # a Module's

    @staticmethod
    def objection(layer: Any) -> str | None:
        """Why a stock layer must be left alone."""
        return None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A pickle holds the stock layer, and so loads without gems."""
        return object.__new__, (self.stock,), self.__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


def change_class(layer: Any, new: Any) -> None:
    """accelerate's hooks keep the layer's bound `forward`, which must follow."""
    for name in ("forward", "_old_forward"):
        if vars(layer).get(name) == MethodType(type(layer).forward, layer):
            setattr(layer, name, MethodType(new.forward, layer))
    layer.__class__ = new


class Adapter(NamedTuple):
    """The weight `scale * kron(a, b)`. Each factor is one matrix, or two whose product it is."""

    first: list[Tensor]
    second: list[Tensor]
    scale: float | Tensor

    def apply(self, x: Tensor, weight: Tensor | None, addend: Tensor | None) -> Tensor:
        """`addend + x @ (weight + its own).T`"""
        first, second, scale = self
        # Inductor's cache can keep an old value of a float that an operator takes, but not of one
        # that multiplies a tensor.
        if isinstance(scale, Tensor) or torch.compiler.is_compiling():
            first, scale = [first[0] * scale, *first[1:]], 1.0
        result: Tensor = _lokr_linear(x, weight, addend, first, second, scale)
        return result

    def added_to(self, result: Tensor, x: Tensor) -> Tensor:
        """For the `result` of a base layer that gems cannot stand in for."""
        return self.apply(x.to(result.dtype), None, result).to(result.dtype)

    def factors(self) -> tuple[Tensor, Tensor]:
        a, b = (x[0] if len(x) == 1 else x[0] @ x[1] for x in (self.first, self.second))
        return a, b


def is_dense(x: Tensor) -> bool:
    """The operator takes no sparse or nested tensors, nor DTensors."""
    return x.layout == torch.strided and not (x.is_nested or hasattr(x, "device_mesh"))


def is_plain(weight: Tensor) -> bool:
    """Whether its elements are its values, which a quantised one's are not."""
    return type(weight) in (nn.Parameter, Tensor) and weight.is_floating_point()


def can_merge_into(base: nn.Module) -> bool:
    """A layer with a forward pass of its own may scale or decode its weight."""
    # The hooks of accelerate and diffusers only move or cast it.
    is_hooked = hasattr(base, "_hf_hook") or hasattr(base, "_diffusers_hook")
    own = getattr(base, "_lycoris_original_forward", base.forward)
    if (type(base).forward if is_hooked else getattr(own, "__func__", own)) not in _STOCK_FORWARDS:
        return False
    weight: Any = base.weight
    return is_plain(weight if is_dense(weight) else weight.to_local())


def merge(weight: Tensor, a: Tensor, b: Tensor, scale: float | Tensor) -> None:
    """The product lies in the weight's elements in order, whatever its shape."""
    if not is_dense(weight):
        import gems.dtensor  # noqa: F401

    shape = torch.Size(
        x * y for x, y in zip((1,) * (b.dim() - a.dim()) + a.shape, b.shape, strict=True)
    )
    target = weight if weight.shape == shape else weight.view(shape)
    torch.ops.gems.addkron_(target, a.detach(), b.detach(), alpha=float(scale))


def kept_rows(count: int, probability: float, rescales: bool, like: Tensor) -> Tensor:
    """Rank dropout's mask. Both libraries draw it on the CPU, so a seed gives the same one."""
    mask = (torch.rand(count) > probability).float()
    return (mask / mask.mean() if rescales else mask).to(like)
