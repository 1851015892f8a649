"""Times torch.compile's gems backend against Inductor alone, on small graphs and peft's LoKr."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float32

import gems
from benchmarks.timing import MAX_CALLS, ROTATION_BYTES
from gems._tuning.timer import DeviceTimer

PLAIN = SimpleNamespace(
    kron=torch.kron,
    outer=torch.outer,
    mv=torch.mv,
    gather=torch.gather,
    addkron=lambda w, a, b, alpha: w + alpha * torch.kron(a, b),
)
# The namespace of the call, and the backend.
WAYS = {"plain": (PLAIN, "inductor"), "opaque": (gems, "inductor"), "gems": (gems, "gems")}


class Graph(NamedTuple):
    """One call among elementwise neighbours."""

    name: str
    function: Callable[..., Tensor]  # of a namespace and the tensors
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype = bfloat16

    def inputs(self, device: str) -> list[Tensor]:
        """The last of a gather's is an index of its source's last dimension."""
        tensors = [torch.randn(shape, dtype=self.dtype, device=device) for shape in self.shapes]
        if "gather" in self.name:
            tensors[-1] = torch.randint(self.shapes[0][-1], self.shapes[-1], device=device)
        return tensors


def _rotary(o: Any, positions: Tensor, frequencies: Tensor) -> Tensor:
    angles: Tensor = o.outer(positions, frequencies)
    return angles.cos() + angles.sin()


GRAPHS = [
    Graph(
        "gelu(mv(W.float(), v))",
        lambda o, w, v: F.gelu(o.mv(w.float(), v.float())),
        [(14336, 4096), (4096,)],
    ),
    Graph(
        "silu(mv(W, v)) * u",
        lambda o, w, v, u: F.silu(o.mv(w, v)) * u,
        [(14336, 4096), (4096,), (14336,)],
    ),
    Graph(
        "mv(W.T, v.tanh()), small",
        lambda o, w, v: o.mv(w.T, v.tanh()),
        [(1024, 1024), (1024,)],
        float32,
    ),
    Graph(
        "kron(a, b) * mask",
        lambda o, a, b, m: o.kron(a, b) * m,
        [(64, 64), (128, 64), (8192, 4096)],
    ),
    Graph(
        "kron(a, b).bfloat16()",
        lambda o, a, b: o.kron(a, b).bfloat16(),
        [(112, 64), (128, 64)],
        float32,
    ),
    Graph("kron(a.sigmoid(), b)", lambda o, a, b: o.kron(a.sigmoid(), b), [(16, 16), (192, 192)]),
    Graph("kron(a, b).relu(), odd", lambda o, a, b: o.kron(a, b).relu(), [(127, 127), (101, 101)]),
    Graph("cos + sin of outer(t, f)", _rotary, [(131072,), (64,)], float32),
    Graph(
        "0.9 * W + outer(u, v)",
        lambda o, w, u, v: 0.9 * w + o.outer(u, v),
        [(14336, 4096), (14336,), (4096,)],
    ),
    Graph(
        "addkron(W * mask, a, b)",
        lambda o, w, m, a, b: o.addkron(w * m, a, b, alpha=0.5),
        [(4096, 4096), (4096, 1), (64, 64), (64, 64)],
    ),
    Graph(
        "addkron(W, a, b).clamp(-1, 1)",
        lambda o, w, a, b: o.addkron(w, a, b, alpha=0.5).clamp(-1, 1),
        [(12288, 3072), (8, 8), (1536, 384)],
    ),
    Graph(
        "gather(x.float() / t, i)",
        lambda o, x, i: o.gather(x.float() / 0.7, -1, i),
        [(2048, 32000), (2048, 1)],
    ),
    Graph(
        "gather(x, i).exp()", lambda o, x, i: o.gather(x, -1, i).exp(), [(4096, 4096), (4096, 4096)]
    ),
    Graph(
        "gather(x, i) * 2, small",
        lambda o, x, i: o.gather(x, -1, i) * 2,
        [(8192, 256), (8192, 8)],
        float32,
    ),
]


def time_graph(graph: Graph, timer: DeviceTimer) -> dict[str, float]:
    """Microseconds of device time for each way, on inputs that are not in L2."""
    first = graph.inputs("cuda")
    want = graph.function(PLAIN, *first)
    count = min(ROTATION_BYTES // sum(x.nbytes for x in (*first, want)) + 2, MAX_CALLS)
    sets, times = [graph.inputs("cuda") for _ in range(count)], {}
    for way, (namespace, backend) in WAYS.items():
        torch.compiler.reset()
        function = torch.compile(
            partial(graph.function, namespace), backend=backend, fullgraph=True
        )
        if not (function(*first) - want).float().norm() <= 0.02 * want.float().norm():
            raise SystemExit(f"{graph.name}: the {way} way differs from eager")
        times[way] = timer([partial(function, *each) for each in sets])
    return times


def report_graphs() -> Iterator[str]:
    yield f"{'device us':34}" + "".join(f"{way:>8}" for way in WAYS) + "  gems / plain"
    timer = DeviceTimer()
    for graph in GRAPHS:
        times = time_graph(graph, timer)
        figures = "".join(f"{time:8.1f}" for time in times.values())
        yield f"{graph.name:34}{figures}{times['gems'] / times['plain']:14.2f}"


def report_lokr(kind: str, factor: int, tokens: int) -> Iterator[str]:
    """The backends cannot take turns: together they would pass Dynamo's limit on recompiling.

    In training mode peft draws a number for its module dropout, even at a rate of 0, which breaks
    the graph at each layer. In evaluation mode the same step is one graph.
    """
    from benchmarks import lokr  # it needs peft and transformers

    stock = lokr.with_peft(lokr.base_model(kind, lokr.WIDTHS[kind]), "bf16", factor)
    yield f"peft's LoKr, {kind}, factor {factor}, {tokens} tokens: ms a step, and peak MiB"
    for mode, backend in itertools.product(("train", "eval"), ("inductor", "gems")):
        torch.compiler.reset()
        model: Any = torch.compile(stock.model.train(mode == "train"), backend=backend)
        (result,) = lokr.compare(kind, {backend: stock._replace(model=model)}, tokens, rounds=7)
        yield f"  {mode:7}{backend:10}{result.milliseconds:8.1f}{result.mebibytes:8.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compiled", description=__doc__)
    parser.add_argument("--only", choices=["graphs", "lokr"])
    parser.add_argument("--model", default="llama", help="one of benchmarks.lokr's")
    parser.add_argument("--factor", type=int, default=-1, help="peft's decompose_factor")
    parser.add_argument("--tokens", type=int, default=4096)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    print(f"On {torch.cuda.get_device_name()}")
    if options.only != "lokr":
        print(*report_graphs(), sep="\n")
    if options.only != "graphs":
        print(*report_lokr(options.model, options.factor, options.tokens), sep="\n")


if __name__ == "__main__":
    main()
