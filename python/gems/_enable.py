"""The switch that routes torch's own operators to gems. Its state is kept in C++."""

from __future__ import annotations

from collections.abc import Iterable

from gems._setting import Change


def enabled() -> tuple[str, ...]:
    """The names of the operators that are routed to gems, in alphabetical order."""
    from gems import _C  # kept out of `import gems`, which it would slow

    return tuple(_C.enabled())


def enable(only: Iterable[str] | None = None) -> Change[list[str]]:
    """Routes `torch.kron`, `outer`, `mv`, `mm`, `addmm`, `bmm`, `baddbmm` and `gather` to gems.

    That is for CUDA tensors, on every thread. It includes their method, `out=` and in-place forms,
    their backward passes, and what is built on them, such as `nn.Linear`. A call stays with
    PyTorch's own kernels unless gems' are priced lower. `only` names the operators to route, such
    as `["kron", "bmm"]`, and turns the others off.

    It takes effect at once. In a `with` statement, it restores the state it found at the end. As a
    decorator, `@gems.enable()` holds only during the function's calls.
    """
    from gems import _C

    if callable(only):
        raise TypeError("gems.enable: as a decorator it needs parentheses: @gems.enable()")
    names = _C.switches() if only is None else [only] if isinstance(only, str) else list(only)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"gems.enable: expected names such as 'kron', got {name!r}")
        if name not in _C.switches():
            known = ", ".join(_C.switches())
            raise ValueError(f"gems.enable: no operator is named {name!r}; there are {known}")
    return Change(_C.enabled, _C.enable, names)


def disable() -> Change[list[str]]:
    """Undoes `enable`. Like that, it may head a `with` statement or decorate a function."""
    return enable(only=())
