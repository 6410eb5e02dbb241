"""A bound for the plain dicts that hot paths use as caches."""

from typing import Any, TypeVar

_Value = TypeVar("_Value")


def remember(cache: dict[Any, _Value], key: Any, value: _Value, most: int = 512) -> _Value:
    """Store and return `value`. A full cache starts afresh, which keeps its hits free of cost."""
    if len(cache) >= most:
        cache.clear()
    cache[key] = value
    return value
