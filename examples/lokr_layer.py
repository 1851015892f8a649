"""Trains a LoKr layer with kron_linear and merges it with addkron_, beside the usual way.

The usual way builds the adapter's weight, kron(a, b), on every step and again for the merge.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

import gems
from comparison import DEVICE, ON_GPU, run_once

SCALE = 0.5


class Usual(torch.nn.Module):
    """A frozen weight, and two factors that are trained in fp32."""

    def __init__(self, weight: Tensor, a: Tensor, b: Tensor) -> None:
        super().__init__()
        self.weight = weight.clone()
        self.a, self.b = torch.nn.Parameter(a.clone()), torch.nn.Parameter(b.clone())

    def update(self, x: Tensor) -> Tensor:
        return functional.linear(x, torch.kron(self.a.to(x.dtype), self.b.to(x.dtype)))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight).add_(self.update(x), alpha=SCALE)

    def merge(self) -> None:
        self.weight.add_(torch.kron(self.a, self.b), alpha=SCALE)


class WithGems(Usual):
    def update(self, x: Tensor) -> Tensor:
        return gems.kron_linear(x, [self.a, self.b])

    def merge(self) -> None:
        gems.addkron_(self.weight, self.a, self.b, alpha=SCALE)


def costs(call: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The median milliseconds, and MiB at the peak beyond what is kept between calls."""
    times, peaks = zip(*(run_once(call) for _ in range(repeats)), strict=True)
    return statistics.median(times), peaks[-1] - torch.cuda.memory_allocated() / 2**20


def train_and_merge(layer: Usual, x: Tensor, target: Tensor, steps: int) -> str:
    """A line of the table. Exits unless the layer has learnt, and the merge has kept that."""
    optimizer = torch.optim.Adam(layer.parameters(), lr=2e-3)

    def loss(result: Tensor) -> Tensor:
        return functional.mse_loss(result, target)

    def step() -> None:
        optimizer.zero_grad()
        loss(layer(x)).backward()
        optimizer.step()

    untrained = float(loss(functional.linear(x, layer.weight)))
    figures = costs(step, steps)
    with torch.no_grad():
        trained, frozen = float(loss(layer(x))), layer.weight.clone()
        merging = costs(layer.merge, 3)
        layer.weight.copy_(frozen)
        layer.merge()
        merged = float(loss(functional.linear(x, layer.weight)))
    if not max(trained, merged) < untrained / 10:
        raise SystemExit(f"the loss went from {untrained} to {trained}, and {merged} once merged")
    columns = "".join(f"{figure:12.2f}" for figure in (*figures, *merging))
    return f"{columns}{untrained:12.4f}{trained:12.4f}{merged:12.4f}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="sizes for a CPU; the default there")
    small = parser.parse_args(arguments).small or not ON_GPU
    tokens, a_size, b_shape = (32, 4, (24, 16)) if small else (4608, 8, (1536, 384))
    torch.manual_seed(0)

    def random(rows: int, columns: int) -> Tensor:
        return torch.div(torch.randn(rows, columns, device=DEVICE), columns**0.5)

    a, b = random(a_size, a_size), random(*b_shape)
    weight = random(a_size * b_shape[0], a_size * b_shape[1]).bfloat16()
    x = torch.randn(tokens, weight.shape[1], device=DEVICE).bfloat16()
    target = functional.linear(x, weight + torch.kron(a, b / 10).bfloat16())

    print(f"On {torch.cuda.get_device_name()}" if ON_GPU else "No GPU: both ran PyTorch's kernels")
    print(f"{tokens} tokens, weight {tuple(weight.shape)} + kron({tuple(a.shape)}, {b_shape})")
    heads = ("step, ms", "peak, MiB", "merge, ms", "peak, MiB", "first loss", "last loss", "merged")
    print(f"{'':8}{''.join(f'{head:>12}' for head in heads)}")
    for name, kind in {"torch": Usual, "gems": WithGems}.items():
        print(f"{name:8}{train_and_merge(kind(weight, a, torch.zeros_like(b)), x, target, 60)}")


if __name__ == "__main__":
    main()
