"""An operator's drawn call, with tensors of random strides, offsets, views and special values."""

import math
import random

import torch

from gems._calls import OPERATORS
from gems._calls.source import Source
from support import DEVICE, ON_GPU
from support import tensors as t

MOST_ELEMENTS = 2**21 if ON_GPU else 2**11  # of one tensor
DRAWN = [x for x in OPERATORS.values() if x.has_out or x.in_place]  # the others are their gradients


def is_affordable(call):
    def fits(shape):
        return math.prod(max(size, 1) for size in shape) <= MOST_ELEMENTS

    return all(fits(x.shape) for x in call.operands) and fits(t.meta_results(call)[0].shape)


class RandomCall:
    """`inputs` are the tensors that the result is linear in. `ours` and `theirs` take those."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        torch.manual_seed(seed)
        self.operator = self.random.choice(DRAWN)
        while not is_affordable(call := self.operator.draw(Source(self.random))):
            pass
        self.call, self.is_special, self.is_dense = call, self.chance(0.25), self.chance(0.4)
        tensors = [
            self.make(x, i == 0 and self.operator.in_place) for i, x in enumerate(call.operands)
        ]
        count = sum(x.is_data for x in call.operands)
        self.inputs, self.others = tensors[:count], tensors[count:]

    def ours(self, *inputs, **out):
        return self.call.ours(*inputs, *self.others, **out)

    def theirs(self, *inputs, scalars=None):
        call = self.call if scalars is None else self.call._replace(scalars=scalars)
        return call.reference(*inputs, *self.others)

    def chance(self, probability):
        return self.random.random() < probability

    def make(self, operand, writable):
        if operand.limit is not None:
            stored = t.indices(operand.limit, *operand.stored or operand.shape, dtype=operand.dtype)
            return self.laid_out(stored).expand(operand.shape)
        return self.tensor(operand.shape, operand.dtype, operand.scale, writable)

    def laid_out(self, x, writable=False):
        """The same values elsewhere in memory. Unless it is writable, it may be expanded too."""
        if self.is_dense:
            return x
        dims = list(range(x.dim()))
        order = self.random.choice(
            [dims, dims, dims[:-2] + dims[-2:][::-1], self.random.sample(dims, len(dims))]
        )
        vector = max(16 // x.itemsize, 1)
        step, pad, start = (
            self.random.choice(choices)
            for choices in ([1] * 7 + [2], [0, 0, 0, vector, 1], [0, 0, 0, vector, 1, 3])
        )
        views = [t.neg] * (x.dtype in t.INEXACT) + [t.conj] * 3 * x.is_complex()
        view = self.random.choice(views) if views and self.chance(0.1) else lambda x: x
        placed = view(t.embedded(view(x), order, step, pad, 64 + start))
        if dims and x.numel() and not writable and self.chance(0.1):
            placed = placed.narrow(self.random.choice(dims), 0, 1).expand(x.shape)
        return placed

    def tensor(self, shape, dtype, scale, writable=False):
        if dtype not in t.INEXACT:
            return self.laid_out(t.whole(*shape, dtype=dtype), writable)
        x = scale * torch.randn(tuple(shape), dtype=dtype, device=DEVICE)
        if self.is_special and x.numel() and self.chance(0.5):
            info = torch.finfo(dtype)
            values = [math.nan, 0.0, -0.0, info.tiny / 4, -info.tiny * info.eps]
            values += [math.inf, -math.inf] * (not dtype.is_complex)
            for value in self.random.choices(values, k=3):
                x.view(-1)[self.random.randrange(x.numel())] = value
        return self.laid_out(x, writable)
