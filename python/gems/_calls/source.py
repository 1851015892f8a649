"""The random choices behind one drawn call."""

from __future__ import annotations

import math
from random import Random

import torch

from gems._calls.values import is_inexact
from gems._rules import Shape
from gems._variants import Variant

_INTEGRAL = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_WEIGHTS = {torch.float16: 4, torch.bfloat16: 5, torch.float32: 5, torch.float64: 1}
_WEIGHTS |= {torch.complex64: 1, torch.complex128: 1}


class Source:
    """Given a variant to aim at, it chooses the dtypes and flags that the variant was built for."""

    def __init__(self, random: Random, variant: Variant | None = None) -> None:
        self.random, self.variant = random, variant
        self.dtype = variant.dtype if variant else self._inexact()
        self._multiple = random.choice([1, 8, 64])  # of most of the call's sizes

    def _inexact(self) -> torch.dtype:
        return self.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def flag(self, constant: str, probability: float) -> bool:
        """The variant's constant of that name, or else by chance."""
        if self.variant and constant in self.variant.constants:
            return bool(self.variant.constants[constant])
        return self.chance(probability)

    def size(self, most: int) -> int:
        """Uniform in its logarithm. With no variant, now and then 0 or one past a round number."""
        if not self.variant and self.chance(0.01):
            return 0
        count = round(math.exp(self.random.uniform(0, math.log(most))))
        multiple = min(self._multiple if self.chance(0.85) else 1, 1 << (count.bit_length() - 1))
        return count // multiple * multiple + (not self.variant and self.chance(0.1))

    def broadcast(self, shape: Shape) -> Shape:
        """One that broadcasts to it."""
        kept = shape[self.random.randint(0, len(shape)) * self.chance(0.4) :]
        return [1 if self.chance(0.2) else size for size in kept]

    def any_dtypes(self, *parameters: str) -> list[torch.dtype]:
        """For those of the kernel's parameters, which may be of integers and may differ."""
        if self.variant:
            return [self.variant.dtypes[name] for name in parameters]
        if self.chance(0.15):
            return self.random.choices(_INTEGRAL, k=len(parameters))
        return [self._inexact() if self.chance(0.15) else self.dtype for _ in parameters]

    def index_dtype(self) -> torch.dtype:
        drawn = self.random.choice([torch.int32, torch.int64])
        return self.variant.dtypes.get("index", drawn) if self.variant else drawn

    def coefficients(self, dtype: torch.dtype) -> dict[str, complex]:
        numbers: list[complex] = [1, 1, 2, -3]
        numbers += [0.5, -0.3] * is_inexact(dtype) + [1 - 2j] * dtype.is_complex
        return {"beta": self.random.choice([0, *numbers]), "alpha": self.random.choice(numbers)}
