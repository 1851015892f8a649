"""Trains LoKr adapters through peft, without and with gems.enable(). Needs `.[examples]`.

peft builds each adapter's weight with torch.kron at every step. The model is randomly initialised,
with the widths of Llama 3 8B and fewer layers.
"""

from __future__ import annotations

import argparse

import peft
import torch
import transformers

import comparison

WIDE = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 8}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a toy model in fp32")
    parser.add_argument("--tokens", type=int, default=2048, help="in a step of the large model")
    options = parser.parse_args(arguments)
    small = options.small or not comparison.ON_GPU
    layers, tokens, words = (1, 16, 64) if small else (8, options.tokens, 32000)
    dtype = torch.float32 if small else torch.bfloat16

    torch.manual_seed(0)
    widths = SMALL if small else WIDE
    config = transformers.AutoConfig.for_model(
        "llama", **widths, num_key_value_heads=8, num_hidden_layers=layers, vocab_size=words
    )
    with torch.device(comparison.DEVICE):
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    adapters = peft.LoKrConfig(r=4 if small else 16, alpha=16, target_modules="all-linear")
    model = peft.get_peft_model(base, adapters, autocast_adapter_dtype=False).train()
    trained = [x for x in model.parameters() if x.requires_grad]
    for factor in trained:  # one of each pair starts at zero, and would hide the other's gradient
        torch.nn.init.normal_(factor, std=0.02)
    optimizer = torch.optim.AdamW(trained, lr=1e-5)
    text = torch.randint(words, (1, tokens), device=comparison.DEVICE)
    print(f"LoKr on {layers} layers of width {config.hidden_size}, {tokens} tokens, {dtype}")

    def loss() -> torch.Tensor:
        value: torch.Tensor = model(input_ids=text, labels=text, use_cache=False).loss
        return value

    def results() -> dict[str, torch.Tensor]:
        gradients = torch.autograd.grad(value := loss(), trained)
        return {"loss": value.detach(), "gradients": torch.cat([x.flatten() for x in gradients])}

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    comparison.report(step, repeats=1 if small else 10)
    comparison.check(results, model, dtype)


if __name__ == "__main__":
    main()
