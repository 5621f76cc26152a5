"""Constant-time repeated access to a list that callers may modify."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

_MUTATING_METHODS = (
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
    *("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
)


class _TrackedList(list[str]):
    is_modified = False

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


def _track_mutation(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def mutate(self: _TrackedList, *args: Any, **kwargs: Any) -> Any:
        self.is_modified = True
        return method(self, *args, **kwargs)

    return mutate


for _name in _MUTATING_METHODS:
    setattr(_TrackedList, _name, _track_mutation(getattr(list, _name)))


class ListCache:
    """Gives each caller a list of its own, and reuses one that its last caller released unmodified.

    Without the reuse, ``tree.names[i]`` in a loop takes quadratic time.
    """

    def __init__(self) -> None:
        self._items: _TrackedList | None = None
        self._idle_reference_count = 0

    def get_list(self, build_items: Callable[[], list[str]]) -> list[str]:
        items = self._items
        if items is None or items.is_modified or sys.getrefcount(items) > self._idle_reference_count:
            items = self._items = _TrackedList(build_items())
            self._idle_reference_count = sys.getrefcount(items)
        return items

    def __reduce__(self) -> tuple[Any, ...]:
        return ListCache, ()
