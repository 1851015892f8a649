"""No architecture ships a variant that its plans never choose.

For each variant, seeded random calls are rehearsed until one takes it unforced. Their tensors lie
in memory that is never touched, so they may be as large as a real model's.
"""

import math
import random

import pytest
import torch

from gems import _C
from support.launches import stand_in
from support.placings import unbacked
from support.symbols import dtypes_of, for_kernel, precision_of, tile_of

ops = torch.ops.gems
MULTIPROCESSORS = {80: 108, 87: 16, 90: 132, 100: 148, 120: 170}
MOST_ELEMENTS = 2**27  # of a result that a call allocates
MOST_DRAWS = 20_000  # for one variant
REGION_BYTES = 2**37


class Drawer:
    """Draws one call. Its sizes are all round, or anything; its tensors all dense, or not."""

    memory = unbacked(5 * REGION_BYTES, torch.uint8).view(5, -1)

    def __init__(self, source, symbol):
        self.random, self.symbol, self.regions = source, symbol, iter(self.memory)
        self.dtype, self.other_dtype = dtypes_of(symbol)
        self.multiple = source.choice([1, 8, 64])
        self.gaps = source.choice([0, 0, 0, 0.5])

    def size(self, most):
        count = round(math.exp(self.random.uniform(0, math.log(most))))
        multiple = min(
            self.multiple if self.random.random() < 0.85 else 1, 2 ** int(math.log2(count))
        )
        return count // multiple * multiple

    def tensor(self, *shape, dtype=None, by_columns=False, expanded=None):
        order = list(range(len(shape)))[::-1]
        order[:2] = order[:2][:: -1 if by_columns else 1]
        strides, span = [0] * len(shape), 1
        for d in order:
            if d != expanded:
                if self.random.random() < self.gaps:
                    span = self.random.choice([2 * span, span + 8, span + 2**30 // shape[d] * 2])
                strides[d], span = span, span * shape[d]
        if span > REGION_BYTES // 16:
            raise OverflowError
        return next(self.regions).view(dtype or self.dtype).as_strided(shape, strides)

    def factors(self):
        rank = self.random.choice([1, 2, 2, 2, 3, 4, 6])
        a, b = ([self.size(2 ** (2 + 14 // rank)) for _ in range(rank)] for _ in "ab")
        return a, b, [x * y for x, y in zip(a, b, strict=True)]

    def kron(self):
        a, b, product = self.factors()
        if self.symbol.endswith("add"):
            weight = self.tensor(*product, dtype=self.other_dtype)
            return ops.addkron_, weight, self.tensor(*a), self.tensor(*b)
        op, lead = (ops.bkron, [self.size(2**16)]) if "batches" in self.symbol else (ops.kron, [])
        if lead and len(a) != 2:
            raise OverflowError
        dtype = torch.promote_types(self.dtype, self.other_dtype)
        out = self.tensor(*lead, *product, dtype=dtype)
        first = self.tensor(*lead, *a, by_columns="downward" in self.symbol)
        inputs = first, self.tensor(*lead, *b, dtype=self.other_dtype)
        return (lambda: op(*inputs, out=out),)

    def kron_backward(self):
        a, b, product = self.factors()
        if math.prod(product) > 16 * MOST_ELEMENTS or math.prod(a) + math.prod(b) > MOST_ELEMENTS:
            raise OverflowError
        return ops._kron_backward, self.tensor(*product), self.tensor(*a), self.tensor(*b), a, b

    def kron_linear(self):
        """Within the variant's tile, since the chain would touch memory."""
        self.gaps = 0
        rows, columns, slab = tile_of(self.symbol)
        a, b = (self.size(rows), self.size(rows)), (self.size(slab), self.size(columns))
        tokens = self.size(2**12)
        x, y = (self.tensor(tokens, a[d] * b[d]) for d in (1, 0))
        factors = [self.tensor(*a), self.tensor(*b)]
        if "backward" in self.symbol:
            return ops._kron_linear_backward, y, x, factors, [1, 2]
        bias = None if "unbiased" in self.symbol else self.tensor(a[0] * b[0])
        return (lambda: ops.kron_linear(x, factors, bias, out=y),)

    def mv(self):
        rows, columns = self.size(2**18), self.size(2**18)
        matrix = self.tensor(rows, columns, by_columns=self.random.random() < 0.5)
        vector, out = self.tensor(columns), self.tensor(rows)
        return (lambda: ops.mv(matrix, vector, out=out),)

    def matmul(self):
        batches, (rows, depth, columns) = self.size(2**12), (self.size(2**13) for _ in "mkn")
        letters = next((x for x in self.symbol.split("_") if x in ("nt", "tn", "tt")), "nn")
        a = self.tensor(batches, rows, depth, by_columns=letters[0] == "t")
        b = self.tensor(batches, depth, columns, by_columns=letters[1] == "t")
        bias = self.tensor(*self.random.choice([[columns], [rows, columns], [rows, 1]]))
        out = self.tensor(batches, rows, columns)
        return (lambda: ops.baddbmm(bias, a, b, out=out),)

    def picks(self):
        rank = self.random.choice([1, 2, 2, 3, 4])
        shape = [self.size(2 ** (4 + 20 // rank)) for _ in range(rank)]
        dim = self.random.randrange(rank)
        picks = [*shape[:dim], self.size(2**20), *shape[dim + 1 :]]
        expanded = self.random.choice([None, None, 0, rank - 1])
        index_dtype = self.other_dtype if self.other_dtype != self.dtype else torch.int64
        index = self.tensor(*picks, dtype=index_dtype, expanded=expanded)
        return self.tensor(*shape), dim, index, self.tensor(*picks)

    def gather(self):
        *arguments, out = self.picks()
        return (lambda: ops.gather(*arguments, out=out),)

    def scatter(self):
        source, dim, index, grad = self.picks()
        if source.numel() > MOST_ELEMENTS:
            raise OverflowError
        return ops.gather_backward, grad, source, dim, index, False


FAMILIES = ("kron", "kron_backward", "kron_linear", "mv", "matmul", "gather", "scatter")
DRAWS = {name: getattr(Drawer, name) for name in FAMILIES}


def search(symbol, chosen):
    """Adds to `chosen` until it has the symbol."""
    source = random.Random(symbol)
    for _ in range(MOST_DRAWS):
        if symbol in chosen:
            return
        try:
            function, *arguments = for_kernel(symbol, DRAWS)(Drawer(source, symbol))
        except OverflowError:
            continue
        chosen.update(x.symbol for x in _C.rehearse(lambda f=function, x=arguments: f(*x)))


@pytest.mark.parametrize("built", _C.archs())
def test_each_variant_is_chosen_for_some_call(built):
    stand_in(lambda launch: None, MULTIPROCESSORS[built], built)
    chosen = set()
    for symbol in _C.symbols(built):
        with precision_of(symbol):
            search(symbol, chosen)
    never = sorted({*_C.symbols(built)} - chosen)
    assert not never, "never chosen: " + " ".join(never)
