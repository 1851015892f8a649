"""Every operator's example call, as a function of tensors beside PyTorch's way to the same."""

import pytest
import torch

import gems
from gems import _C
from gems._calls import OPERATORS
from support import tensors as t

EXAMPLES = {name: operator.example(0) for name, operator in OPERATORS.items()}
SHAPES = {name: tuple(x.shape for x in call.operands) for name, call in EXAMPLES.items()}
PUBLIC = tuple(name for name in gems.__all__ if name in OPERATORS and OPERATORS[name].has_out)
ROUTED = tuple(_C.switches())  # those that PyTorch has too
each_routed = pytest.mark.parametrize("name", ROUTED)
each_public = pytest.mark.parametrize("name", PUBLIC)
each_op = pytest.mark.parametrize("name", OPERATORS)


def as_function(name, function):
    """Of the example's tensors. It changes none of them, and gives several results as one."""
    bound = EXAMPLES[name].bound(function)
    if OPERATORS[name].in_place:
        return lambda first, *rest: bound(first.clone(), *rest)

    def joined(*tensors, **out):
        result = bound(*tensors, **out)
        return result if torch.is_tensor(result) else torch.cat([x.flatten() for x in result])

    return joined


def routed(namespace):
    return {name: as_function(name, getattr(namespace, name)) for name in ROUTED}


def public(namespace):
    return {name: as_function(name, getattr(namespace, name)) for name in PUBLIC}


OURS = {name: as_function(name, operator.op) for name, operator in OPERATORS.items()}
THEIRS = {name: as_function(name, operator.reference) for name, operator in OPERATORS.items()}
THEIRS |= routed(torch)
THEIRS |= {name: as_function(name, getattr(torch.Tensor, name)) for name in ("addmm_", "baddbmm_")}


def inputs(name, dtype=t.f64, grow=0, lead=()):
    """Every size is `grow` larger, and the sizes in `lead` come first."""
    return [
        t.normal(*lead, *x.shape, dtype=dtype)
        if x.limit is None
        else t.indices(x.limit, *lead, *x.shape)
        for x in OPERATORS[name].example(grow).operands
    ]


def differentiable(name):
    return tuple(i for i, x in enumerate(EXAMPLES[name].operands) if x.is_data)


def leaves(name, dtype=t.f64, grow=0):
    tensors = inputs(name, dtype, grow)
    return [x.requires_grad_(i in differentiable(name)) for i, x in enumerate(tensors)]


def step(function, name, arguments):
    """The result, and the gradients of the sum of its squares."""
    fresh = [x.detach().requires_grad_(i in differentiable(name)) for i, x in enumerate(arguments)]
    result = function(*fresh)
    wanted = [x for x in fresh if x.requires_grad]
    return result.detach(), *torch.autograd.grad(result.abs().square().sum(), wanted)
