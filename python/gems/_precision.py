"""The setting for fp32 matrix products. Its state is kept in C++."""

from __future__ import annotations

from typing import Any

from gems._setting import Change


def get_fp32_precision() -> str:
    """The setting now in force: "exact" or "fast"."""
    from gems import _C  # kept out of `import gems`, which it would slow

    return _C.get_fp32_precision().name


def set_fp32_precision(precision: str) -> Change[Any]:
    """Chooses how gems multiplies fp32 matrices, on every thread.

    "exact", the default, is as exact as PyTorch over the whole range. With "fast", a large product
    on Hopper may take half the work and keep 22 of its operands' 24 bits. Where PyTorch allows
    TF32, that setting wins.

    It takes effect at once. In a `with` statement, it restores the setting it found at the end. As
    a decorator, it holds only during the function's calls.
    """
    from gems import _C

    known = _C.Fp32Precision.__members__
    if not isinstance(precision, str) or precision not in known:
        raise ValueError(f"gems.set_fp32_precision: expected 'exact' or 'fast', got {precision!r}")
    return Change(_C.get_fp32_precision, _C.set_fp32_precision, known[precision])
