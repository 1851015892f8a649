"""Reads a prompt with transformers' BLOOM, without and with gems.enable(). Needs `.[examples]`.

BLOOM adds its ALiBi bias to the attention scores with torch.baddbmm. The model is randomly
initialised, with the sizes of BLOOM-1b7.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import comparison

LARGE = {"hidden_size": 2048, "n_head": 16, "n_layer": 24, "vocab_size": 250880}
SMALL = {"hidden_size": 32, "n_head": 2, "n_layer": 1, "vocab_size": 64}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a toy model in fp32")
    parser.add_argument("--compile", action="store_true", help="time it under torch.compile")
    options = parser.parse_args(arguments)
    small = options.small or not comparison.ON_GPU
    prompts, tokens = (2, 16) if small else (4, 2048)
    dtype = torch.float32 if small else torch.bfloat16

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("bloom", **(SMALL if small else LARGE))
    with torch.device(comparison.DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    text = torch.randint(config.vocab_size, (prompts, tokens), device=comparison.DEVICE)
    print(f"BLOOM of width {config.hidden_size}, {prompts} prompts of {tokens} tokens, {dtype}")

    @torch.inference_mode()
    def prefill(forward: Callable[..., Any] = model) -> torch.Tensor:
        logits: torch.Tensor = forward(input_ids=text, logits_to_keep=1).logits
        return logits

    def results() -> dict[str, torch.Tensor]:
        """A prefill has no gradients, so those are of the loss on the first prompt."""
        loss = model(input_ids=text[:1], labels=text[:1], use_cache=False).loss
        gradients = torch.autograd.grad(loss, list(model.transformer.h[0].parameters()))
        flat = torch.cat([x.flatten() for x in gradients])
        return {"logits": prefill(), "loss": loss.detach(), "first layer's gradients": flat}

    timed = partial(prefill, torch.compile(model) if options.compile else model)
    comparison.report(timed, repeats=1 if small else 10)
    comparison.check(results, model, dtype)


if __name__ == "__main__":
    main()
