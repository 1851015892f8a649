"""DDP, FSDP2 and DTensor: in two processes that talk through gloo, or as one rank of many."""

import contextlib
import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import gems
import gems.dtensor
from support import DEVICE
from support import tensors as t
from support.compare import assert_equal
from support.processes import SUPPORT, python


@pytest.mark.parametrize("job", ["data_parallel", "sharded_tensors", "adapters"])
def test_on_two_processes(job, tmp_path):
    output = python("-m", "support.distributed", job, tmp_path / "store", path=SUPPORT).stdout
    assert sorted(output.splitlines()) == [f"{job}: rank {rank} passed" for rank in (0, 1)]


@contextlib.contextmanager
def mesh_of(sizes, rank):
    """Its collectives move nothing."""
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=math.prod(sizes))
    try:
        yield init_device_mesh(DEVICE, sizes)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    "sizes, placements",
    [
        ((2,), [Shard(0)]),
        ((5,), [Shard(0)]),
        ((7,), [Shard(0)]),  # the last rank has no rows
        ((3,), [Shard(1)]),
        ((2, 3), [Shard(0), Shard(0)]),
        ((3, 2), [Shard(1), Shard(0)]),
        ((2, 2), [_StridedShard(0, split_factor=2), Shard(0)]),
    ],
    ids=str,
)
def test_each_rank_merges_into_its_own_shard(sizes, placements, must_launch):
    weight, a, b = t.whole(12, 10), t.whole(3, 2), t.whole(4, 5)
    for rank in range(math.prod(sizes)):
        with mesh_of(sizes, rank) as mesh:
            got, want = (
                distribute_tensor(x, mesh, placements, src_data_rank=None)
                for x in (weight.clone(), 2 * weight - 3 * torch.kron(a, b))
            )
            factors = (DTensor.from_local(x, mesh) for x in (a, b))
            assert gems.addkron_(got, *factors, beta=2, alpha=-3) is got
            assert got.placements == want.placements
            assert_equal(got.to_local(), want.to_local())


def test_a_partial_sum_cannot_be_merged_into():
    with mesh_of((2,), 0) as mesh, pytest.raises(RuntimeError, match="addkron_: self is a partial"):
        gems.addkron_(DTensor.from_local(t.whole(4), mesh, [Partial()]), t.whole(2), t.whole(2))
