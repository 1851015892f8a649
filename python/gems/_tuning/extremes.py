"""Seeded calls with extreme shapes, layouts and dtypes: where a kernel's cliffs are."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from gems._tuning.problems import Problem

Option = TypeVar("Option")

# How often each is drawn.
OPERATORS = {"bmm": 22, "baddbmm": 20, "mv": 6, "outer": 4, "kron": 14, "gather": 18}
OPERATORS |= {"addkron": 6, "kron_linear": 10}
MATRICES = {"mm": 1, "addmm": 1}
DTYPES = {torch.bfloat16: 35, torch.float16: 8, torch.float32: 37, torch.float64: 12}
DTYPES |= {torch.complex64: 8}
LAYOUTS = {"dense": 45, "permuted": 35, "stepped": 5, "padded": 7, "expanded": 8}
RANKS = (1, 2, 2, 2, 3, 4, 5)
WITH_BACKWARD = 0.3
GRAM, LINEAR = 0.15, 0.45  # of the matrices: x xᵀ, and the layouts of nn.Linear


class Extreme:
    """One call. An operator's method draws its sizes, and gives None if they are out of bounds."""

    def __init__(self, seed: int, operators: Mapping[str, int] = OPERATORS) -> None:
        self._random = random.Random(seed)
        self._op, self._dtype = self._weighted(operators), self._weighted(DTYPES)
        self.backward = self._random.random() < WITH_BACKWARD and self._op != "addkron"
        shared = {"baddbmm": "bmm", "addmm": "mm", "outer": "mv", "addkron": "kron"}
        method = shared.get(self._op, self._op)
        problem = None
        while problem is None:
            self._rank = self._random.choice(RANKS)
            problem = getattr(self, f"_{method}")()
        self.problem: Problem = problem

    def _weighted(self, weights: Mapping[Option, int]) -> Option:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _size(self, bits: float) -> int:
        if self._random.random() < 0.12:
            return 1
        size = int(2 ** self._random.uniform(0, bits))
        return size - size % 8 if size >= 8 and self._random.random() < 0.6 else size

    def _dense(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self._dtype, device="meta")

    def _tensor(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        layout, stored, order = self._weighted(LAYOUTS), list(shape), list(range(len(shape)))
        if layout == "permuted":
            order = self._random.sample(order, len(order))
        elif layout == "expanded":
            stored[self._random.randrange(len(shape))] = 1
        else:
            stored[-1] += {"dense": 0, "stepped": shape[-1], "padded": 8}[layout]
        memory = torch.empty_permuted(stored, order, dtype=dtype or self._dtype, device="meta")
        return memory[..., :: 1 + (layout == "stepped")][..., : shape[-1]].expand(*shape)

    def _bmm(self) -> Problem | None:
        batches, m, k, n = map(self._size, (18, 15, 15, 15))
        if not 2**20 < batches * (m * k + k * n + m * n) < 2**26 or batches * m * n * k >= 2**34:
            return None
        shapes: list[Sequence[int]] = [(batches, m, k), (batches, k, n)]
        if self._op == "baddbmm":
            biases = [(n,), (batches, 1, n), (m, n), (batches, m, n), (batches, m, 1)]
            shapes.insert(0, self._random.choice(biases))
        return Problem.of(self._op, *map(self._tensor, shapes))

    def _mm(self) -> Problem | None:
        kind, (m, k, n) = self._random.random(), map(self._size, (17, 16, 16))
        n = m if kind < GRAM else n
        if not 2**18 < m * k + k * n + m * n < 2**26 or m * n * k >= 2**36:
            return None
        if kind < GRAM:
            a = self._tensor((m, k))
            tensors = [self._dense(m, n), a, a.T]
        elif kind < GRAM + LINEAR:
            tensors = [self._dense(n), self._dense(m, k), self._dense(n, k).T]
        else:
            bias = self._random.choice([(n,), (m, n), (m, 1)])
            tensors = [*map(self._tensor, [bias, (m, k), (k, n)])]
        return Problem.of(self._op, *tensors[self._op == "mm" :], is_gram=kind < GRAM)

    def _mv(self) -> Problem | None:
        m, k = self._size(24), self._size(24)
        if not 2**20 < m * k < 2**26:
            return None
        return Problem.of(
            self._op, *map(self._tensor, [(m, k) if self._op == "mv" else (m,), (k,)])
        )

    def _kron(self) -> Problem | None:
        a, b = ([self._size(22 / self._rank) for _ in range(self._rank)] for _ in "ab")
        if not 2**21 < math.prod(a) * math.prod(b) < 2**26:
            return None
        if self._op == "kron":
            return Problem.of("kron", self._tensor(a), self._tensor(b))
        addend = self._tensor([x * y for x, y in zip(a, b, strict=True)])
        return Problem.of("addkron", addend, self._dense(*a), self._dense(*b))

    def _gather(self) -> Problem | None:
        dim, bits = self._random.randrange(self._rank), min(24, 36 / self._rank)
        source = [self._size(bits) for _ in range(self._rank)]
        picks = [*source[:dim], self._size(bits), *source[dim + 1 :]]
        largest, size = max(math.prod(source), math.prod(picks)), source[dim]
        if not 2**20 < largest < 2**25 or picks[dim] >= 2**14 * size:
            return None
        limit = self._random.choice([size, size, min(size, 4)])
        index = self._tensor(picks, torch.int64)
        return Problem.of("gather", self._tensor(source), dim, index, index_limit=limit)

    def _kron_linear(self) -> Problem | None:
        count, tokens = self._random.choice([2, 2, 2, 3, 4, 6]), self._size(13)
        shapes = []
        for _ in range(count):
            width = self._size(22 / count)
            shapes.append((width if self._random.random() < 0.6 else self._size(22 / count), width))
        if not 2**20 < tokens * math.prod(map(max, shapes)) < 2**25:
            return None
        input = self._dense(tokens, math.prod(width for _, width in shapes))
        return Problem.of("kron_linear", input, [self._dense(*shape) for shape in shapes])
