"""What a call would launch, on tensors that are never read."""

import torch

from gems import _C
from support import DEVICE
from support.variants import VARIANTS


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def planned(op, *arguments):
    """The variants of a call of the operator with that name."""
    launches = _C.rehearse(lambda: getattr(torch.ops.gems, op)(*arguments))
    return [VARIANTS[launch.symbol] for launch in launches]


def kernels(op, *arguments):
    return [variant.kernel for variant in planned(op, *arguments)]
