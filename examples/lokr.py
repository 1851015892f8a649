"""Builds a LoKr adapter's weight with gems, checks it against PyTorch, and times both.

LoKr trains two small factors whose Kronecker product is the update to a large weight.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import torch

import gems

Kron = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
ON_GPU = torch.cuda.is_available()


def microseconds(call: Callable[[], object], repeats: int = 1) -> float:
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return 1e6 * (time.perf_counter() - start) / repeats


def step(kron: Kron, a: torch.Tensor, b: torch.Tensor, grad: torch.Tensor) -> list[torch.Tensor]:
    """The weight, and the factors' gradients."""
    factors = [x.detach().requires_grad_() for x in (a, b)]
    weight = kron(*factors)
    return [weight, *torch.autograd.grad(weight, factors, grad)]


def main() -> None:
    if ON_GPU:
        print(f"On {torch.cuda.get_device_name()}")
    else:
        print("No GPU: running on the CPU, where gems passes the work to PyTorch's own kernels")
    torch.manual_seed(0)
    random = partial(torch.randn, dtype=torch.bfloat16, device="cuda" if ON_GPU else "cpu")
    a, b, grad = random(8, 8), random(1536, 384), random(12288, 3072)
    print(f"weight {tuple(grad.shape)} = kron({tuple(a.shape)}, {tuple(b.shape)}), bfloat16")
    torch.empty_like(grad)  # so that neither first call pays for fetching memory

    krons: dict[str, Kron] = {"gems": torch.ops.gems.kron, "torch": torch.kron}
    first = [microseconds(partial(kron, a, b)) for kron in krons.values()]

    weight, *gradients = step(krons["gems"], a, b, grad)
    torch.testing.assert_close(weight, torch.kron(a, b), rtol=0, atol=0)
    # The reference is fp32: in bfloat16 PyTorch rounds every product before it sums them.
    _, *expected = step(torch.kron, a.float(), b.float(), grad.float())
    for got, want in zip(gradients, expected, strict=True):
        assert (got.float() - want).norm() < 2**-7 * want.norm()
    print("The weight equals PyTorch's, and both gradients match")
    print(f"runs as: {gems.explain('kron', a, b)}\n")

    def steady(call: Callable[[], object]) -> float:
        call()
        return microseconds(call, repeats=200 if ON_GPU else 2)

    times = {
        "first call": first,
        "forward": [steady(partial(kron, a, b)) for kron in krons.values()],
        "forward + backward": [steady(partial(step, kron, a, b, grad)) for kron in krons.values()],
    }
    print(f"{'wall time, us':20}{'gems':>12}{'torch':>12}")
    for name, (ours, theirs) in times.items():
        print(f"{name:20}{ours:12.1f}{theirs:12.1f}")


if __name__ == "__main__":
    main()
