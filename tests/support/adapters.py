"""Small models with LoKr adapters, and the comparison of a patched one with its stock twin."""

import copy

import torch
from torch import nn

import gems
from support import DEVICE
from support import tensors as t
from support.compare import assert_close, assert_within_rounding

IN, MIDDLE, OUT = 48, 64, 36


def mlp(dtype=t.f32, linear=nn.Linear):
    layers = linear(IN, MIDDLE), nn.Tanh(), linear(MIDDLE, OUT, bias=False)
    return nn.Sequential(*layers).to(DEVICE, dtype).requires_grad_(False)


class Doubling(nn.Linear):
    """Stands for a quantised layer, whose stored weight is not what it multiplies by."""

    def forward(self, x):
        return nn.functional.linear(x, 2 * self.weight, self.bias)


Doubling.__name__ = "Linear"  # by which LyCORIS finds its targets


def randomise(model):
    """One factor starts at zero, and would hide the others."""
    for name, parameter in model.named_parameters():
        if "lokr_" in name or name.endswith("scalar"):
            nn.init.normal_(parameter, std=0.4)
    return model


def with_peft(base, targets=("0", "2"), wide=True, **options):
    import peft

    config = peft.LoKrConfig(**{"r": 2, "alpha": 3, "target_modules": targets} | options)
    return randomise(peft.get_peft_model(base, config, autocast_adapter_dtype=wide)).train()


def twins(model):
    """The model, and a patched copy."""
    patched = copy.deepcopy(model)
    assert not gems.lokr.patch(patched).left
    return model, patched


def step(model, x, seed=1, call=None):
    """The result, and every gradient that there is."""
    torch.manual_seed(seed)
    leaves = [x.detach().requires_grad_(), *(p for p in model.parameters() if p.requires_grad)]
    result = (call or model)(leaves[0])
    torch.manual_seed(seed)
    cotangent = t.normal(*result.shape, dtype=result.dtype)
    found = torch.autograd.grad(result, leaves, cotangent, materialize_grads=True)
    return result.detach(), *found


def assert_agree(stock, patched, x=None, computed_in=None, seed=1):
    x = t.normal(2, 3, IN) if x is None else x
    assert_near(step(patched, x, seed), step(stock, x, seed), computed_in)


def assert_near(got, want, computed_in=None):
    """In 16 bits both round their steps, and in different places."""
    assert [x.dtype for x in got] == [x.dtype for x in want]
    if computed_in is None:
        return assert_close(got, want)
    assert_within_rounding(got, want, computed_in, steps=4)
