"""Seeded random calls of every operator: shapes, strides, offsets, dtypes and special values."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import torch

from support import DEVICE, ON_GPU, compositions
from support import tensors as t

ops = torch.ops.gems
MOST_ELEMENTS = 2**21 if ON_GPU else 2**11  # of one tensor
WEIGHTS = {t.f16: 4, t.bf16: 5, t.f32: 5, t.f64: 1, t.c64: 1, t.c128: 0.5}


class Call(NamedTuple):
    name: str
    ours: Callable
    theirs: Callable  # linear in each inexact input
    inputs: list
    scalars: dict
    roundings: int = 1  # to the result's dtype, on the way to each value; 0 where it is exact


class TooLarge(Exception):
    pass


def scaled_sum(product):
    def theirs(addend, a, b, beta=1, alpha=1):
        result = alpha * product(a, b)
        return result + beta * addend if beta else result

    return theirs


class Drawer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        torch.manual_seed(seed)
        self.name = self.random.choice(NAMES)

    def chance(self, probability):
        return self.random.random() < probability

    def call(self):
        while True:
            self.multiple = self.random.choice([1, 1, 8, 8, 64])
            self.dtype = self.inexact()
            self.is_special, self.is_dense = self.chance(0.25), self.chance(0.4)
            try:
                return getattr(self, self.name)()
            except TooLarge:
                continue

    def inexact(self):
        return self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]

    def size(self, most):
        if self.chance(0.01):
            return 0
        count = round(math.exp(self.random.uniform(0, math.log(most))))
        multiple = min(self.multiple, 2 ** int(math.log2(count)))
        return count // multiple * multiple + self.chance(0.1)

    def afford(self, *sizes):
        if math.prod(max(size, 1) for size in sizes) > MOST_ELEMENTS:
            raise TooLarge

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

    def tensor(self, *shape, dtype=None, scale=1, writable=False):
        self.afford(*shape)
        dtype = dtype or self.dtype
        if dtype not in t.INEXACT:
            return self.laid_out(t.whole(*shape, dtype=dtype), writable)
        x = scale * torch.randn(shape, dtype=dtype, device=DEVICE)
        if self.is_special and x.numel() and self.chance(0.5):
            info = torch.finfo(dtype)
            values = [math.nan, 0.0, -0.0, info.tiny / 4, -info.tiny * info.eps]
            values += [math.inf, -math.inf] * (not dtype.is_complex)
            for value in self.random.choices(values, k=3):
                x.view(-1)[self.random.randrange(x.numel())] = value
        return self.laid_out(x, writable)

    def coefficients(self, dtype):
        numbers = [1, 1, 2, -3] + [0.5, -0.3] * (dtype in t.INEXACT) + [1 - 2j] * dtype.is_complex
        return {"beta": self.random.choice([0, *numbers]), "alpha": self.random.choice(numbers)}

    def broadcast(self, shape):
        kept = shape[self.random.randint(0, len(shape)) * self.chance(0.4) :]
        return [1 if self.chance(0.2) else size for size in kept]

    def promoted(self, count):
        """Dtypes for operators that promote."""
        if self.chance(0.15):
            return self.random.choices(t.INTEGRAL, k=count)
        return [self.inexact() if self.chance(0.15) else self.dtype for _ in range(count)]

    def factors(self):
        rank = self.random.choice([1, 2, 2, 2, 2, 3, 4, 7])
        ranks = self.random.sample([rank, self.random.choice([rank, rank, rank // 2])], 2)
        a, b = ([self.size(2 ** (1 + 14 // rank)) for _ in range(r)] for r in ranks)
        self.afford(*a, *b)
        return a, b

    def product(self, name, theirs, shapes):
        inputs = [self.tensor(*s, dtype=d) for s, d in zip(shapes, self.promoted(2), strict=True)]
        return Call(name, getattr(ops, name), theirs, inputs, {}, roundings=0)

    def kron(self):
        return self.product("kron", compositions.dense_kron, self.factors())

    def outer(self):
        sizes = self.size(2**15), self.size(2**15)
        self.afford(*sizes)
        return self.product(
            "outer", lambda a, b: compositions.dense_kron(a[:, None], b), [*zip(sizes)]
        )

    def bkron(self):
        batch = [self.size(2**9) for _ in range(self.random.randint(0, 3))]
        a, b = ([self.size(64), self.size(64)] for _ in "ab")
        self.afford(*batch, *a, *b)
        leads = (batch if self.chance(0.6) else self.broadcast(batch) for _ in "ab")
        shapes = [[*lead, *matrix] for lead, matrix in zip(leads, (a, b), strict=True)]
        return self.product("bkron", compositions.bkron, shapes)

    def sum(self, name, product, shape, factors, dtypes):
        """Half of them in place."""
        dtype = torch.promote_types(dtypes[0], torch.promote_types(*dtypes[1:]))
        in_place = self.chance(0.5) and torch.can_cast(dtype, dtypes[0])
        own = shape if in_place else self.broadcast(shape)
        inputs = [self.tensor(*own, dtype=dtypes[0], writable=in_place)]
        inputs += [self.tensor(*s, dtype=d) for s, d in zip(factors, dtypes[1:], strict=True)]
        name += "_" * in_place
        return Call(name, getattr(ops, name), scaled_sum(product), inputs, self.coefficients(dtype))

    def addkron(self):
        factors = self.factors()
        shape = torch.kron(*(torch.empty(x, device="meta") for x in factors)).shape
        return self.sum("addkron", compositions.dense_kron, shape, factors, self.promoted(3))

    def mv(self):
        rows, columns = self.size(2**14), self.size(2**14)
        return Call("mv", ops.mv, torch.mv, [self.tensor(rows, columns), self.tensor(columns)], {})

    def batches(self):
        batches, (rows, depth, columns) = self.size(300), (self.size(2**11) for _ in "mkn")
        self.afford(batches, rows, columns)
        return (batches, rows, columns), [(batches, rows, depth), (batches, depth, columns)]

    def bmm(self):
        inputs = [self.tensor(*shape) for shape in self.batches()[1]]
        return Call("bmm", ops.bmm, compositions.bmm, inputs, {})

    def baddbmm(self):
        return self.sum("baddbmm", compositions.bmm, *self.batches(), [self.dtype] * 3)

    def gather(self):
        rank = self.random.choice([1, 2, 2, 3, 4])
        shape = [max(self.size(2 ** (2 + 18 // rank)), 1) for _ in range(rank)]
        dim = self.random.randrange(-rank, rank)
        picks = [self.random.randint(1, size) if self.chance(0.2) else size for size in shape]
        picks[dim] = self.size(4 * shape[dim] + 8)
        self.afford(*picks)
        source = self.tensor(*shape, dtype=self.promoted(1)[0])
        limit = self.random.choice([shape[dim], shape[dim], min(shape[dim], 2)])
        stored = [1 if self.chance(0.15) else size for size in picks]
        index = torch.randint(
            limit, stored, dtype=self.random.choice([t.i32, t.i64]), device=DEVICE
        )
        index = self.laid_out(index).expand(picks)
        ours = lambda x, **out: ops.gather(x, dim, index, **out)  # noqa: E731
        return Call("gather", ours, lambda x: x.gather(dim, index.long()), [source], {}, 0)

    def kron_linear(self):
        count = self.random.choice([1, 2, 2, 2, 2, 3, 4])
        most = [2 ** (2 + 12 // count)] * count if count != 2 else [150, 400]
        shapes = [(self.size(size), self.size(size)) for size in most]
        lead = [self.size(200) for _ in range(self.random.choice([0, 1, 1, 1, 2]))]
        self.afford(*lead, *map(max, shapes))
        height, width = map(math.prod, zip(*shapes, strict=True))
        inputs = [self.tensor(*lead, width)]
        inputs += [self.tensor(*x, scale=1 / math.sqrt(max(*x, 1))) for x in shapes]
        inputs += [self.tensor(*self.broadcast([height])) for _ in range(self.chance(0.5))]

        def ours(x, *rest, **out):
            return ops.kron_linear(x, rest[:count], *rest[count:], **out)

        def theirs(x, *rest):
            if x.numel() and height:
                return sum(rest[count:], compositions.kron_linear_by_steps(x, rest[:count]))
            # A sum of no terms is 0. Autograd would go on to multiply it by another factor's NaN.
            finite = [factor.where(factor.isfinite(), 0) for factor in rest[:count]]
            return sum(rest[count:], compositions.kron_linear(x, finite))

        return Call("kron_linear", ours, theirs, inputs, {}, roundings=count + 1)


NAMES = ["kron", "outer", "bkron", "addkron", "mv", "bmm", "baddbmm", "gather", "kron_linear"]
