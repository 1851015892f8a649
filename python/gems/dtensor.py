"""Import this module to use gems' operators on DTensors.

A sharding rule lists the ways in which the work can be shared, and DTensor takes the one that needs
least communication.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import register_sharding

from gems import _rules
from gems._dtensors import placement

__all__: list[str] = []

_library = _rules.library_of(__name__)


def _register_sharding(op: OpOverloadPacket, rule: Callable[..., _rules.Ways]) -> None:
    """Adds the way that shares nothing, and serves `.out` too."""

    def shardings(*args: Any, out: _rules.Spec | None = None, **kwargs: Any) -> list[Any]:
        tensors = sum(hasattr(x, "mesh") for x in args)
        ways = [(_rules.WHOLE,) * (1 + tensors), *rule(*args, **kwargs)]
        return [
            ([result], [*inputs, result] if out else inputs)
            for result, *inputs in (map(placement, way) for way in ways)
        ]

    register_sharding(_rules.own_overloads(op))(shardings)


def _register_dispatch(op: OpOverloadPacket, rule: Callable[..., Any]) -> None:
    def dispatch(
        cls: type, call: OpOverload, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return rule(call, *args, **kwargs)

    torch.library.register_torch_dispatch(op.default, DTensor, dispatch, lib=_library)


for _op, _rule in _rules.sharding.items():
    _register_sharding(_op, _rule)
for _op, _rule in _rules.on_dtensors.items():
    _register_dispatch(_op, _rule)
