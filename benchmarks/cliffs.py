"""Times calls on which a kernel could be much slower than PyTorch: known ones, or drawn extremes.

Each is timed with PyTorch's best way, under gems.enable(), and on gems' own operator. A ratio above
1 is a loss.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

import gems
from benchmarks import timing
from benchmarks.compositions import Function, compositions
from gems._calls import OPERATORS
from gems._tuning.extremes import MATRICES, Extreme
from gems._tuning.problems import Problem

BOUNDS = (1.15, 1.5, 2)
# Batches, M, K and N: for planes, a K of one step, small tiles, and odd rows.
FP32_PRODUCTS = (8, 2048, 2048, 2048), (96, 512, 64, 512), (256, 128, 128, 128), (192, 197, 197, 64)


class Case(NamedTuple):
    name: str
    tensors: Sequence[Tensor]
    rivals: Sequence[Function]  # the first is the one that gems.enable() may route
    ours: Function | None = None
    routed: bool = True
    backward: bool = False
    problem: Problem | None = None  # if it is one call of an operator


class Times(NamedTuple):
    name: str
    torch: float
    enable: float | None
    direct: float | None


def of_operator(
    op: str, *args: Any, backward: bool = False, note: str = "", is_gram: bool = False
) -> Case:
    index_limit = args[0].shape[args[1]] if op == "gather" else 0
    problem = Problem.of(op, *args, index_limit=index_limit, is_gram=is_gram)

    def bound(function: Function) -> Function:
        return lambda *tensors: function(*problem.arguments(*tensors))

    if op == "addkron":
        rivals: list[Function] = [lambda addend, a, b: addend + torch.kron(a, b)]
    else:  # kron's reference makes its factors contiguous, since torch.kron raises on some
        rivals = compositions(op, [x.shape for x in problem.operands]) or [
            bound(OPERATORS[op].reference if op == "kron" else getattr(torch, op))
        ]
    tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
    ours = bound(getattr(torch.ops.gems, op))
    return Case(f"{problem}{note}", tensors, rivals, ours, hasattr(torch, op), backward, problem)


def known(device: str) -> Iterator[Case]:
    single = partial(torch.randn, device=device)
    half, wide = (partial(single, dtype=x) for x in (torch.bfloat16, torch.float64))
    c64, c128 = (partial(single, dtype=x) for x in (torch.complex64, torch.complex128))
    indices = partial(torch.randint, device=device)

    pairs = [half(1, 768, 768, 128) for _ in "ab"]
    yield Case("ESMFold's triangle update", pairs, [partial(torch.einsum, "bikc,bjkc->bijc")])
    yield of_operator("bmm", *(half(4, 4096, 8192)[..., ::2] for _ in "ab"))
    squares = [half(8, 2048, 2048) for _ in "ab"]
    yield Case("bmm, then sum", squares, [lambda a, b: (a @ b).sum(2)], backward=True)
    yield of_operator("bmm", single(1024, 1, 128), single(1024, 128, 1))
    yield of_operator("bmm", half(16384, 1, 768), half(16384, 768, 1))
    yield of_operator("bmm", half(1024, 1024).expand(512, -1, -1), half(512, 1024, 1))
    bilinear = [half(512, 128), half(512, 128), half(16, 128, 128)]
    yield Case("F.bilinear", bilinear, [torch.nn.functional.bilinear])
    for batches, m, k, n in FP32_PRODUCTS:
        a, b, first = single(batches, m, k), single(batches, k, n), indices(1, (1,))
        yield of_operator("bmm", a * 1e12, b * 1e12, note=" of 1e12")
        yield of_operator("bmm", a, b.index_fill(1, first, math.nan), note=" with NaNs")
        yield of_operator("bmm", a, b.index_fill(2, first, math.inf), note=" with infs")
    yield of_operator("mv", c64(2**23, 3), c64(3))
    qubits = (2,) * 22
    yield of_operator("gather", single(qubits).permute(*range(22)[::-1]), 0, indices(2, qubits))
    yield of_operator("gather", single(1520640, 15), 1, indices(15, (1520640, 1)), backward=True)
    rows = [half(2**16, 1024), indices(2**16, (2**16, 1)).expand(-1, 1024)]
    eager, ours = ((lambda x, index, op=op: op(x, 0, index)) for op in (torch.gather, gems.gather))
    compiled = torch.compile(eager, dynamic=False) if device == "cuda" else eager
    yield Case(
        "gather of whole rows, beside torch.compile", rows, [eager, compiled], ours, backward=True
    )
    yield of_operator("kron", c64(35, 2, 37, 2), c64(8, 44, 7, 1))
    yield of_operator("kron", c128(2048, 2048), c128(2, 2))
    for addend in (half(4096), half(4096, 4096).T, half(4096, 4104)[:, :4096], wide(4096, 4096)):
        factors = (single(size, size, dtype=addend.dtype) for size in (2048, 2))
        yield of_operator("addkron", addend, *factors)

    def layer(
        tokens: int, *shapes: tuple[int, int], make: Function = half, backward: bool = False
    ) -> Case:
        input = make(tokens, math.prod(width for _, width in shapes))
        return of_operator(
            "kron_linear", input, [make(x) / x[1] ** 0.5 for x in shapes], backward=backward
        )

    yield from (layer(4096, (1024, 1024), (side, side)) for side in (2, 8))
    yield layer(4096, *[(2, 2)] * 12)
    yield layer(4096, (1024, 1024), (32, 32), backward=True)
    yield layer(4096, (1536, 384), (8, 8), backward=True)
    yield layer(1, *[(2, 2)] * 22, make=c64, backward=True)


def drawn(seeds: range, device: str, only: Sequence[str] = ()) -> Iterator[Case]:
    """mm and addmm have draws of their own, which `only` asks for by naming no others."""
    of_matrices = bool(only) and {*only} <= MATRICES.keys()
    for extreme in (Extreme(x, MATRICES) if of_matrices else Extreme(x) for x in seeds):
        problem = extreme.problem
        if only and problem.op not in only:
            continue
        arguments = problem.arguments(*problem.random(device))
        yield of_operator(
            problem.op, *arguments, backward=extreme.backward, is_gram=problem.is_gram
        )


def measure(case: Case) -> Times:
    def time(function: Function) -> float:
        if not case.backward:
            return timing.single_call(partial(function, *case.tensors))
        leaves = [x.detach().requires_grad_(x.dtype != torch.int64) for x in case.tensors]
        wanted = [x for x in leaves if x.requires_grad]
        grad = torch.randn_like(function(*leaves).contiguous())
        return timing.single_call(
            lambda: torch.autograd.grad(function(*leaves), wanted, grad, allow_unused=True)
        )

    theirs = min(map(time, case.rivals))
    with gems.enable():
        routed = time(case.rivals[0]) if case.routed else None
    name = case.name + ", with backward" * case.backward
    return Times(name, theirs, routed, time(case.ours) if case.ours else None)


def summary(results: Sequence[Times], shown: int) -> Iterator[str]:
    for way in ("enable", "direct"):
        ratios = [(time / x.torch, x) for x in results if (time := getattr(x, way))]
        for ratio, x in sorted(ratios, key=lambda pair: -pair[0])[:shown]:
            yield f"{way} {ratio:5.2f} times {x.torch:6.0f} us  {x.name[:130]}"
        if ratios:
            counts = (f"{sum(x > bound for x, _ in ratios)} over {bound}" for bound in BOUNDS)
            mean = 1 / statistics.geometric_mean(ratio for ratio, _ in ratios)
            yield f"{way}: {len(ratios)} calls, mean speed-up {mean:.2f}; {', '.join(counts)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("--drawn", nargs=2, type=int, metavar=("FIRST", "END"), help="seeds")
    parser.add_argument("--without", nargs="+", default=[], metavar="OP", help="to leave out")
    parser.add_argument("--only", nargs="+", default=[], metavar="OP", help="of the drawn calls")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write every time")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    cases = drawn(range(*options.drawn), "cuda", options.only) if options.drawn else known("cuda")
    results = [measure(x) for x in tqdm(cases) if x.name.split()[0] not in options.without]
    print(f"On {torch.cuda.get_device_name()}, device time over PyTorch's:")
    print(*summary(results, 12 if options.drawn else len(results)), sep="\n")
    if options.json:
        options.json.write_text(json.dumps([x._asdict() for x in results]))


if __name__ == "__main__":
    main()
