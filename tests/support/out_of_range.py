"""Calls of gather with one bad index. As a program, makes each on a GPU in a process of its own."""

import os
import sys

import pytest
import torch

import gems
from gems import _C

# For each route: the source's length, and how many of the index's rows and columns are stored.
ROUTES = {
    "elements": (24, 16, 8),
    "rows": (24, 16, 1),
    "nothing to pick from": (0, 16, 8),
    "backward, on chip": (24, 512, 8),
    "backward, in memory": (40_000, 16, 8),
    "backward, one index a line": (40_000, 1, 8),
    "backward, nothing to add to": (0, 16, 8),
    "backward, sparse": (24, 16, 8),
    "backward, deterministic": (24, 16, 8),
}
FAULTS = ["the size", "negative", "in range if cut to 32 bits"]


def trips(route, fault, device):
    """The source has readable memory on both sides, so only a check can notice."""
    size, terms, stored = ROUTES[route]
    source = torch.zeros(3 * size, 8, device=device, dtype=torch.half)[size : 2 * size]
    dtype = torch.int32 if fault == "negative" else torch.int64
    values = torch.zeros(terms, stored, device=device, dtype=dtype)
    index, grad = values.expand(terms, 8), source.new_ones(terms, 8)

    def call():
        if route.startswith("backward"):
            torch.ops.gems.gather_backward(grad, source, 0, index, "sparse" in route)
        else:
            torch.ops.gems.gather(source, 0, index)
        if source.is_cuda:
            torch.cuda.synchronize()

    if "on chip" in route:
        symbol = f"gems_scatter_lines_f16_i{torch.iinfo(dtype).bits}_8192_scalar"
        _C.force(symbol)
        assert symbol in gems.explain("gather_backward", grad, source, 0, index, False)
    torch.use_deterministic_algorithms("deterministic" in route)
    try:
        if size:
            call()
        values[terms // 2, -1] = (size, -1, 2**32 + 1)[FAULTS.index(fault)]
        with pytest.raises(RuntimeError, match="device-side assert"):
            call()
    finally:
        torch.use_deterministic_algorithms(False)


def main(fault):
    """Before CUDA is initialised, which a fork would not survive."""
    torch.use_deterministic_algorithms(False)  # its imports are slow, and so done once
    children = {}
    for route in ROUTES:
        if (child := os.fork()) == 0:
            trips(route, fault, "cuda")
            os._exit(0)
        children[child] = route
    missed = [route for child, route in children.items() if os.waitpid(child, 0)[1]]
    sys.exit(f"not stopped: {missed}" if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1])
