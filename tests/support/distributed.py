"""The jobs of test_distributed.py. As a program, runs one on two processes that share a device."""

import copy
import faulthandler
import itertools
import os
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication

import gems
import gems.dtensor
from support import DEVICE
from support import tensors as t
from support.adapters import IN, mlp, twins, with_peft
from support.compare import assert_close
from support.launches import watch
from support.operators import OURS, PUBLIC, THEIRS, differentiable, inputs, step

RANKS = 2
WHOLE = None
# The dimension along which each input is sharded, and the result then is. "sum" is Partial.
LAYOUTS = [
    ("kron", (0, WHOLE), 0),
    ("kron", (1, WHOLE), 1),
    ("outer", (0, WHOLE), 0),
    ("outer", (WHOLE, 0), 1),
    ("mv", (0, WHOLE), 0),
    ("mv", (1, 0), "sum"),
    ("bmm", (0, 0), 0),
    ("bmm", (1, WHOLE), 1),
    ("bmm", (WHOLE, 2), 2),
    ("bmm", (2, 1), "sum"),
    ("mm", (0, WHOLE), 0),
    ("mm", (1, 0), "sum"),
    ("addmm", (0, WHOLE, 1), 1),
    ("addmm_", (0, 0, WHOLE), 0),
    ("baddbmm", (WHOLE, 0, 0), 0),
    ("baddbmm", (0, 1, WHOLE), 1),
    ("baddbmm", (1, WHOLE, 2), 2),
    ("baddbmm", (WHOLE, 2, 1), "sum"),
    ("baddbmm_", (0, 0, 0), 0),
    ("bkron", (0, 0), 0),
    ("addkron", (WHOLE, 0, WHOLE), 0),
    ("addkron", (0, 1, WHOLE), 1),
    ("addkron_", (0, 0, WHOLE), 0),
    ("kron_linear", (0, WHOLE, WHOLE, WHOLE), 0),
    ("addkron_linear", (0, 0, WHOLE, WHOLE), 0),
    ("addkron_linear_", (0, 0, WHOLE, WHOLE), 0),
    ("gather", (0, 0), 0),
    ("gather", (WHOLE, 1), 1),
]


class Model(torch.nn.Module):
    """A parameter for each input of each operator that has a gradient."""

    def __init__(self, functions):
        super().__init__()
        self.functions, self.groups, self.others = functions, torch.nn.ModuleDict(), {}
        for name in PUBLIC:
            tensors, count = inputs(name, t.f32), len(differentiable(name))
            self.groups[name] = torch.nn.ParameterList(tensors[:count])
            self.others[name] = tensors[count:]

    def forward(self, scale):
        results = (
            self.functions[name](*group, *self.others[name]) for name, group in self.groups.items()
        )
        return sum((scale * result).sin().sum() for result in results)


def whole(tensor):
    """By an all-reduce, the one collective that gloo has for every device and size."""
    if not isinstance(tensor, DTensor):
        return tensor
    (placement,), local = tensor.placements, tensor.to_local().detach()
    if placement.is_replicate():
        return local
    total = local.new_zeros(tensor.shape)
    part(total, placement.dim if placement.is_shard() else WHOLE).copy_(local)
    dist.all_reduce(total)
    return total


def part(tensor, dim):
    return tensor if dim is WHOLE else tensor.chunk(RANKS, dim)[dist.get_rank()]


def data_parallel(mesh, launches):
    reference = Model(THEIRS)
    initial = copy.deepcopy(reference.state_dict())
    (sum(reference(1 + rank) for rank in range(RANKS)) / RANKS).backward()
    torch.optim.SGD(reference.parameters(), lr=0.1).step()
    wrappers = (torch.nn.parallel.DistributedDataParallel, lambda x: fully_shard(x, mesh=mesh))
    for wrap in wrappers:
        for functions, switch in [(OURS, gems.disable), (THEIRS, gems.enable)]:
            model = Model(functions)
            model.load_state_dict(initial)
            model.others, wrapped = reference.others, wrap(model)
            launches.clear()
            with switch():
                wrapped(1 + dist.get_rank()).backward()
            torch.optim.SGD(model.parameters(), lr=0.1).step()
            assert "kron_backward" in launches.kernels
            assert_close([whole(x) for x in model.parameters()], list(reference.parameters()))


def distribute(tensor, dim, mesh):
    placement = Replicate() if dim is WHOLE else Shard(dim)
    local = part(tensor, dim).clone()
    return DTensor.from_local(local, mesh, [placement], shape=tensor.shape, stride=tensor.stride())


def check_layout(mesh, name, dims, result_dim, arguments):
    want = step(THEIRS[name], name, arguments)
    sharded = [distribute(x, dim, mesh) for x, dim in zip(arguments, dims, strict=True)]
    wanted = [sharded[i].requires_grad_() for i in differentiable(name)]
    grad = distribute(2 * want[0], WHOLE if result_dim == "sum" else result_dim, mesh)
    with CommDebugMode() as traffic:
        result = OURS[name](*sharded)
        gradients = torch.autograd.grad(result, wanted, grad)
    assert traffic.get_total_counts() == 0, (name, dims, traffic.get_comm_counts())
    (placement,) = result.placements
    assert placement.is_partial() if result_dim == "sum" else placement.is_shard(result_dim)
    assert_close([whole(x) for x in (result, *gradients)], want)
    if name in PUBLIC and "linear" not in name and result_dim != "sum":
        out = distribute(torch.zeros_like(want[0]), result_dim, mesh)
        assert_close(whole(OURS[name](*(x.detach() for x in sharded), out=out)), want[0])


def sharded_tensors(mesh, launches):
    for name, dims, result_dim in LAYOUTS:
        for grow in (0, 1):  # so that shards are uneven as well as even
            arguments = inputs(name, t.f32, grow)
            if name == "gather":
                arguments[0] = arguments[0][: len(arguments[1])].clone()
            launches.clear()
            is_product = name in ("kron", "addkron", "addkron_")
            if not is_product or arguments[-2].shape[result_dim] % RANKS == 0:
                check_layout(mesh, name, dims, result_dim, arguments)
                assert launches
    check_layout(mesh, "kron", (WHOLE, 0), 0, [t.normal(4), t.normal(5, 3)])
    a, b = t.normal(4, 2), t.normal(2, 3)
    with implicit_replication():
        got = step(lambda x: gems.kron(x, b), "kron", [distribute(a, 0, mesh)])
    assert_close([whole(x) for x in got], step(torch.kron, "kron", [a, b])[:2])
    # Uneven shards of a factor are not the product's, so this one does communicate.
    a, b, mesh = (
        torch.randn(3, 3),
        torch.randn(2, 2),
        DeviceMesh.from_group(dist.group.WORLD, "cpu"),
    )
    got = step(OURS["kron"], "kron", [distribute(a, 0, mesh), distribute(b, 1, mesh)])
    assert_close([whole(x) for x in got], step(torch.kron, "kron", [a, b]))
    # Nor does addkron_ move `self` for them.
    arguments = [torch.randn(6, 6), a, b]
    for dims in itertools.product((WHOLE, 0, 1), repeat=3):
        got = step(
            OURS["addkron_"], "addkron_", [*map(partial(distribute, mesh=mesh), arguments, dims)]
        )
        assert_close(
            [x.full_tensor() for x in got], step(THEIRS["addkron_"], "addkron_", arguments)
        )
    # bkron's gradient reads its factors as they were sharded before the forward pass.
    arguments = [torch.randn(3, 2, 2), torch.randn(3, 2, 4)]
    for dims in itertools.product((WHOLE, 0, 1, 2), repeat=2):
        got = step(OURS["bkron"], "bkron", [*map(partial(distribute, mesh=mesh), arguments, dims)])
        assert_close([x.full_tensor() for x in got], step(THEIRS["bkron"], "bkron", arguments))
    # Only the tokens keep their shards. `self` is moved to the result, and in place back again.
    arguments = [torch.randn(shape) for shape in [(3, 5, 8), (3, 5, 6), (3, 2, 3), (4, 2)]]
    for name, *dims in itertools.product(("addkron_linear", "addkron_linear_"), (WHOLE, 2), (0, 1)):
        sharded = [*map(partial(distribute, mesh=mesh), arguments, (*dims, 0, WHOLE))]
        got = step(OURS[name], name, sharded)
        assert_close([x.full_tensor() for x in got], step(THEIRS[name], name, arguments))
    tokens, factors = distribute(torch.randn(4, 4), 0, mesh), [torch.randn(2, 2)] * 2
    with pytest.raises(RuntimeError, match=r"gems::addkron_linear: self, of shape \(2, 4\)"):
        gems.addkron_linear(distribute(torch.randn(2, 4), WHOLE, mesh), tokens, factors)
    with pytest.raises(RuntimeError, match="gems::addkron_linear_: self is a partial sum"):
        gems.addkron_linear_(
            DTensor.from_local(torch.randn(4, 4), mesh, [Partial()]), tokens, factors
        )


def adapters(mesh, launches):
    """A step of a patched peft model, and then a merge into its sharded weights."""
    stock, tokens = with_peft(mlp(), decompose_factor=3), t.normal(RANKS, 3, IN)
    initial = copy.deepcopy(stock)
    (stock(tokens).square().sum() / RANKS).backward()
    torch.optim.SGD(stock.parameters(), lr=0.01).step()
    merged = copy.deepcopy(stock)
    merged.merge_adapter()
    for wrap in (torch.nn.parallel.DistributedDataParallel, partial(fully_shard, mesh=mesh)):
        model = twins(initial)[1]
        launches.clear()
        wrapped = wrap(model)
        wrapped(tokens[dist.get_rank()]).square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
        assert "small_products" in launches.kernels
        assert_close([whole(x) for x in model.parameters()], list(stock.parameters()))
        if DEVICE == "cpu":  # gloo crashes as DTensor gathers the factors on a GPU
            model.merge_adapter()
            assert_close([whole(x) for x in model.parameters()], list(merged.parameters()))


def run(rank, job, store):
    faulthandler.enable()
    faulthandler.dump_traceback_later(300, exit=True)
    torch.manual_seed(0)
    if DEVICE == "cuda":
        torch.cuda.set_device(0)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    # A mesh with groups of its own would use NCCL, which refuses two ranks on one GPU.
    globals()[job](DeviceMesh.from_group(dist.group.WORLD, DEVICE), watch())
    dist.barrier()
    dist.destroy_process_group()
    print(f"{job}: rank {rank} passed\n", end="", flush=True)
    # One of gloo's threads may still hold a tensor, and aborts if it frees that as Python ends.
    os._exit(0)


if __name__ == "__main__":
    start = "spawn" if DEVICE == "cuda" else "fork"  # which spares the ranks seconds of imports
    torch.multiprocessing.start_processes(run, sys.argv[1:], RANKS, start_method=start)
