"""Bounds for the plain dicts that hot paths use as caches."""

from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_LONG_LIST = 64
_MOST_LONG_LISTS = 16


def remember(cache: dict[Any, _Value], key: Any, value: _Value, most: int = 512) -> _Value:
    """Store and return `value`. A full cache starts afresh, which keeps its hits free of cost."""
    if len(cache) >= most:
        cache.clear()
    cache[key] = value
    return value


def forget_long_lists(cache: dict[Any, Any], key: Any, length: Callable[[Any], int]) -> None:
    """Make room for `key` if it is for a long list, so that a growing list cannot fill memory."""
    if length(key) > _LONG_LIST:
        long = [each for each in cache.copy() if length(each) > _LONG_LIST]
        for each in long[:-_MOST_LONG_LISTS]:
            cache.pop(each, None)
