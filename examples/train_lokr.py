"""Fine-tunes a pretrained BERT with peft's LoKr, stock and patched, and compares losses.

Needs `.[examples]`. The text is Python's own list of help topics.
"""

from __future__ import annotations

import argparse
import copy
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers

import gems

MODEL = "google/bert_uncased_L-2_H-128_A-2"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOST_DIFFERENCE = {"float32": 1e-3, "bfloat16": 2e-2}  # of a loss, as a share of it


def train(model: Any, batches: torch.Tensor, mask_token: int) -> torch.Tensor:
    """The loss at each step."""
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=3e-3)
    losses = []
    for text in batches:
        hidden = (torch.rand(text.shape) < 0.15).to(DEVICE)
        shown, labels = text.masked_fill(hidden, mask_token), text.masked_fill(~hidden, -100)
        loss = model(input_ids=shown, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name or a folder")
    parser.add_argument("--dtype", choices=MOST_DIFFERENCE, default="float32", help="of the base")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    words = torch.tensor(
        tokenizer("".join(topics.values()), verbose=False).input_ids, device=DEVICE
    )
    starts = torch.randint(len(words) - options.length, (options.steps, options.batch, 1))
    batches = words[starts + torch.arange(options.length)]
    base = transformers.AutoModelForMaskedLM.from_pretrained(options.model, dtype=options.dtype)
    config = peft.LoKrConfig(r=4, alpha=8, target_modules=r".*encoder.*(query|key|value|dense)")
    stock = peft.get_peft_model(base.to(DEVICE), config).train()
    patched = copy.deepcopy(stock)
    print(gems.lokr.patch(patched))

    theirs, ours = (train(x, batches, tokenizer.mask_token_id) for x in (stock, patched))
    print(f"{'step':>6}{'stock':>10}{'patched':>10}")
    for step in torch.linspace(0, options.steps - 1, 6).int().unique().tolist():
        print(f"{step:6}{theirs[step]:10.4f}{ours[step]:10.4f}")
    difference = float((ours / theirs - 1).abs().max())
    if not difference <= MOST_DIFFERENCE[options.dtype]:
        raise SystemExit(f"The losses differ, by up to {difference:.1e} of one.")
    print(f"The losses agree to {difference:.1e} of one.")


if __name__ == "__main__":
    main()
