"""Times a training step of LoKr adapters: on gems, as their libraries have it, and beside LoRA."""

from __future__ import annotations

import argparse
import copy
import json
import logging
import math
import statistics
import time
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from torch import Tensor
from torch.nn import Module

import gems

LAYERS, RANK = 4, 16
ROUND_SECONDS = 0.12  # of one contender's steps
_NAMES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
WIDTHS = {"llama": (4096, 14336, 32, 8), "qwen2": (3584, 18944, 28, 4)}  # Llama 3 8B, Qwen2 7B
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Contender(NamedTuple):
    model: Module
    trained: list[Tensor]


class Result(NamedTuple):
    model: str
    tokens: int
    contender: str
    milliseconds: float
    mebibytes: float  # at the peak, beyond the parameters and the input


def base_model(kind: str, widths: tuple[int, ...], layers: int = LAYERS) -> Any:
    sizes = dict(zip(_NAMES, widths, strict=True))
    config = transformers.AutoConfig.for_model(
        kind, **sizes, num_hidden_layers=layers, vocab_size=8, use_cache=False
    )
    with torch.device(DEVICE):
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    return model.requires_grad_(False).train()


def _twin(base: Module) -> Module:
    """It shares the weights."""
    return copy.deepcopy(base, {id(x): x for x in base.parameters()})


def _trainable(model: Module, adapters: Module) -> Contender:
    trained: list[Tensor] = [x for x in adapters.parameters() if x.requires_grad]
    for parameter in trained:  # tensor cores are faster on the zeros that one factor starts as
        torch.nn.init.normal_(parameter, std=0.02)
    return Contender(model, trained)


def with_peft(base: Module, dtype: str = "bf16", factor: int | None = None) -> Contender:
    """LoRA, unless there is a `factor`."""
    shared = {"r": RANK, "target_modules": "all-linear"}
    config = (
        peft.LoraConfig(**shared, lora_alpha=2 * RANK)
        if factor is None
        else peft.LoKrConfig(**shared, alpha=2 * RANK, decompose_factor=factor)
    )
    model = peft.get_peft_model(_twin(base), config, autocast_adapter_dtype=dtype == "fp32")
    return _trainable(model, model)


def with_lycoris(base: Module, factor: int, bypass: bool) -> Contender:
    import lycoris

    logging.getLogger("LyCORIS").setLevel(logging.ERROR)
    model = _twin(base)
    network = lycoris.LycorisNetwork(
        model,
        lora_dim=RANK,
        alpha=2 * RANK,
        network_module="lokr",
        factor=factor,
        bypass_mode=bypass,
    )
    network.apply_to()
    return _trainable(model, network.to(DEVICE, torch.bfloat16))


def on_gems(stock: Callable[[], Contender]) -> Contender:
    contender = stock()
    if (report := gems.lokr.patch(contender.model)).left:
        raise SystemExit(str(report))
    return contender


def _two_matmuls(layer: Any, name: str, x: Tensor) -> Tensor:
    """With the second factor kept low-rank where it is much wider than the first."""
    a = layer.lokr_w1[name].to(x.dtype) * layer.scaling[name]
    up, down = layer.lokr_w2_a[name].to(x.dtype), layer.lokr_w2_b[name].to(x.dtype)
    tokens = x.unflatten(-1, (a.shape[1], -1))
    if len(a) <= RANK < down.shape[1] // 8:
        result: Tensor = a @ (tokens @ down.T) @ up.T
    else:
        result = a @ (tokens @ (up @ down).T)
    return result.flatten(-2)


def on_matmuls(stock: Callable[[], Contender]) -> Contender:
    contender = stock()
    for layer in contender.model.modules():
        if isinstance(layer, peft.tuners.lokr.Linear):
            layer._get_delta_activations = types.MethodType(_two_matmuls, layer)
    return contender


def contenders(base: Module) -> Iterator[tuple[str, Callable[[], Contender]]]:
    yield "no adapter", lambda: Contender(base, [])
    yield "LoRA, bf16", lambda: with_peft(base)
    for factor in (-1, 8):
        for dtype in DTYPES:
            stock = partial(with_peft, base, dtype, factor)
            yield f"peft, {dtype}, factor {factor}", stock
            yield f"peft on gems, {dtype}, factor {factor}", partial(on_gems, stock)
        stock = partial(with_peft, base, "bf16", factor)
        yield f"peft on two matmuls, bf16, factor {factor}", partial(on_matmuls, stock)
        for bypass, mode in enumerate(("rebuild", "bypass")):
            stock = partial(with_lycoris, base, factor, bool(bypass))
            yield f"LyCORIS, {mode}, factor {factor}", stock
        yield f"LyCORIS on gems, factor {factor}", partial(on_gems, stock)


def step(contender: Contender, input: Tensor, grad: Tensor) -> None:
    """Forward and backward. The optimizer's step would be the same for every way to run LoKr."""
    for leaf in (input, *contender.trained):
        leaf.grad = None
    contender.model(inputs_embeds=input).last_hidden_state.backward(grad)


def _measure(contender: Contender, input: Tensor, grad: Tensor) -> tuple[float, float]:
    """The steps run back to back, as in training, so that the host can get ahead of the GPU."""
    start = time.perf_counter()
    step(contender, input, grad)
    torch.cuda.synchronize()
    steps = math.ceil(ROUND_SECONDS / (time.perf_counter() - start))
    torch.cuda.reset_peak_memory_stats()
    gradients = sum(x.nbytes for x in (input, *contender.trained))
    before, start = torch.cuda.memory_allocated() - gradients, time.perf_counter()
    for _ in range(steps):
        step(contender, input, grad)
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / steps
    return 1000 * seconds, (torch.cuda.max_memory_allocated() - before) / 2**20


def compare(kind: str, made: Mapping[str, Contender], tokens: int, rounds: int) -> Iterator[Result]:
    """The contenders take turns, so that all see the same clocks and the same host."""
    shape = (1, tokens, WIDTHS[kind][0])
    input, grad = (torch.randn(shape, dtype=torch.bfloat16, device=DEVICE) for _ in range(2))
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in made}
    for _ in range(rounds):
        for name, contender in made.items():
            runs[name].append(_measure(contender, input.requires_grad_(), grad))
    for name, own in runs.items():
        times, peaks = zip(*own, strict=True)
        yield Result(kind, tokens, name, statistics.median(times), max(peaks))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lokr", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WIDTHS, default=list(WIDTHS))
    parser.add_argument("--tokens", nargs="+", type=int, default=[4096, 512])
    parser.add_argument("--without", nargs="+", default=[], metavar="TEXT", help="in a row's name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write every result")
    options = parser.parse_args()
    if DEVICE != "cuda":
        parser.error("timing needs a GPU")
    print(f"On {torch.cuda.get_device_name()}: a step in ms, over LoRA's, and its peak in MiB")
    results: list[Result] = []
    for kind in options.models:
        torch.compiler.reset()  # LyCORIS compiles for some shapes, up to a limit
        every = contenders(base_model(kind, WIDTHS[kind]))
        made = {name: make() for name, make in every if not any(x in name for x in options.without)}
        for tokens in options.tokens:
            own = [*compare(kind, made, tokens, options.rounds)]
            lora = next((x for x in own if x.contender.startswith("LoRA")), own[0]).milliseconds
            print(f"{kind}, {tokens} tokens")
            for *_, name, milliseconds, peak in own:
                print(f"  {name:40}{milliseconds:8.1f}{milliseconds / lora:6.2f}{peak:7.0f}")
            results += own
    if options.json:
        options.json.write_text(json.dumps([x._asdict() for x in results], indent=1))


if __name__ == "__main__":
    main()
