"""What lets a function that changes a setting head a `with` statement too."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager


class Restore(AbstractContextManager[None]):
    """The change is made already. Leaving the block undoes it."""

    def __init__(self, undo: Callable[[], object]) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._undo()
