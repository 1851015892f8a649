"""Times an fp32 training step of BERT-large layers in each precision, and measures its error."""

from __future__ import annotations

import argparse
import contextlib
import copy
import statistics
import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import gems
from gems._variants import fp32_precision

WIDTH, HEADS, HIDDEN = 1024, 16, 4096
# Whether gems is enabled, and the precision.
CONTENDERS = {
    "cuBLAS": (False, "exact"),
    "gems.enable()": (True, "exact"),
    'gems.enable(), "fast"': (True, "fast"),
    "cuBLAS, TF32": (False, "tf32"),
}


@contextlib.contextmanager
def contender(name: str) -> Iterator[None]:
    is_enabled, precision = CONTENDERS[name]
    with gems.enable() if is_enabled else gems.disable(), fp32_precision(precision):
        yield


def encoder(layers: int) -> nn.Module:
    """With no dropout, so that every contender computes the same function."""
    layer = partial(nn.TransformerEncoderLayer, WIDTH, HEADS, HIDDEN, 0, "gelu", batch_first=True)
    return nn.Sequential(*(layer(device="cuda") for _ in range(layers)))


def gradients(model: nn.Module, input: Tensor, target: Tensor) -> Tensor:
    loss = nn.functional.mse_loss(model(input), target)
    return nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))


def errors(model: nn.Module, input: Tensor, target: Tensor) -> Iterator[float]:
    """Of each contender's gradients: the norm of the difference from float64's, over their norm."""
    want = gradients(copy.deepcopy(model).double(), input.double(), target.double())
    for name in CONTENDERS:
        with contender(name):
            yield float((gradients(model, input, target) - want).norm() / want.norm())


def milliseconds(model: nn.Module, input: Tensor, target: Tensor, rounds: int) -> Iterator[float]:
    """Of each contender's step, with AdamW. They take turns, and so see the same clocks."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step(name: str) -> float:
        with contender(name):
            torch.cuda.synchronize()
            start = time.perf_counter()
            nn.functional.mse_loss(model(input), target).backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
            return 1000 * (time.perf_counter() - start)

    turns = [[*map(step, CONTENDERS)] for _ in range(1 + rounds)]
    return map(statistics.median, zip(*turns[1:], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fp32_step", description=__doc__)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=512, help="in each sequence")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    torch.manual_seed(0)
    model = encoder(options.layers)
    input, target = torch.randn(2, options.batch, options.tokens, WIDTH, device="cuda")
    wrong = [*errors(model, input, target)]
    times = [*milliseconds(model, input, target, options.rounds)]
    print(
        f"On {torch.cuda.get_device_name()}: a step in ms, its speed-up, and its gradients' error"
    )
    for name, own, error in zip(CONTENDERS, times, wrong, strict=True):
        print(f"  {name:24}{own:8.1f}{times[0] / own:6.2f}{error:10.1e}")


if __name__ == "__main__":
    main()
