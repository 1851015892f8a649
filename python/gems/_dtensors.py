"""Between DTensors and local tensors, for the rules that `_rules.on_dtensors` holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from gems._rules import SUMMANDS, WHOLE, Placing, Shape


def placement(placing: Placing) -> Placement:
    if isinstance(placing, int):
        return Shard(placing)
    return Partial() if placing == SUMMANDS else Replicate()


def shards(tensor: DTensor) -> list[Placing]:
    """For each dimension of its mesh: the dimension that is sharded, or else WHOLE."""
    return [x.dim if isinstance(x, Shard) else WHOLE for x in tensor.placements]


def has_boxes(tensor: DTensor) -> bool:
    """Whether each rank holds one range of each dimension, which a strided shard need not."""
    return all(type(x) in (Shard, Replicate) for x in tensor.placements)


def corner(tensor: DTensor) -> Sequence[int]:
    """Where this rank's box starts."""
    return compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )[1]


def part_like(tensor: DTensor, whole: torch.Tensor) -> torch.Tensor:
    """The same elements of `whole` as this rank holds of the tensor."""
    mesh, placements = tensor.device_mesh, tensor.placements
    return distribute_tensor(whole, mesh, placements, src_data_rank=None).to_local()


def on_one_mesh(tensors: Sequence[Any]) -> tuple[DeviceMesh, list[Any]]:
    """A plain tensor among them is taken to be replicated."""
    mesh = next(x.device_mesh for x in tensors if isinstance(x, DTensor))
    return mesh, [
        x if x is None or isinstance(x, DTensor) else DTensor.from_local(x.detach(), mesh)
        for x in tensors
    ]


def local(tensor: Any, placings: Sequence[Placing]) -> Any:
    if tensor is None:
        return None
    return tensor.detach().redistribute(tensor.device_mesh, [*map(placement, placings)]).to_local()


def assemble(
    own: torch.Tensor, mesh: DeviceMesh, placings: Sequence[Placing], shape: Shape
) -> DTensor:
    """The contiguous DTensor of that shape, of which this rank holds `own`."""
    like, placements = torch.empty(shape, device="meta"), [*map(placement, placings)]
    return DTensor.from_local(own, mesh, placements, shape=like.shape, stride=like.stride())
