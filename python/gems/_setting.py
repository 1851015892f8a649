"""What lets a function that changes a setting head a `with` statement, or decorate a function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar, cast

from torch.utils._contextlib import context_decorator

from gems._rules import Function

Value = TypeVar("Value")


class Change(AbstractContextManager[None], Generic[Value]):
    """It is made at once, and leaving the block undoes it."""

    def __init__(
        self, get: Callable[[], Value], set: Callable[[Value], None], value: Value
    ) -> None:
        self._get, self._set, self._value, self._found = get, set, value, get()
        set(value)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._set(self._found)

    def __call__(self, function: Function) -> Function:
        """As a decorator it is undone at once, and made again for each call."""
        self._set(self._found)
        decorated = context_decorator(lambda: Change(self._get, self._set, self._value), function)
        return cast(Function, decorated)
