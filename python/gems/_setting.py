"""What lets a function that changes a setting head a `with` statement, or decorate a function."""

from __future__ import annotations

import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, TypeVar, cast

from torch.utils._contextlib import context_decorator

from gems._rules import Function

Value = TypeVar("Value")

_lock = threading.RLock()
_blocks: defaultdict[object, list[Change[Any]]] = defaultdict(list)  # open ones, of each setting


class Change(AbstractContextManager[None], Generic[Value]):
    """It is made at once, and leaving the block undoes it.

    The blocks of threads and tasks may end in any order. The last to end restores what the first
    found.
    """

    def __init__(
        self, get: Callable[[], Value], set: Callable[[Value], None], value: Value
    ) -> None:
        self._get, self._set, self._value, self._found = get, set, value, get()
        set(value)

    def __enter__(self) -> None:
        with _lock:
            _blocks[self._set].append(self)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            blocks = _blocks[self._set]
            place = blocks.index(self) if self in blocks else len(blocks)
            del blocks[place : place + 1]
            if place < len(blocks):
                blocks[place]._found = self._found
            else:
                self._set(self._found)

    @contextmanager
    def _again(self) -> Iterator[None]:
        with ExitStack() as stack:
            with _lock:
                stack.enter_context(Change(self._get, self._set, self._value))
            yield

    def __call__(self, function: Function) -> Function:
        """As a decorator it is undone at once, and made again for each call."""
        self._set(self._found)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("gems: a setting cannot decorate an async function. Use `with` in it")
        return cast(Function, context_decorator(self._again, function))
