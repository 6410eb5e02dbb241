"""A thread-safe cache whose entries expire."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from tfcffi.errors import InvalidArgumentError
from tfcffi.installation import require

_MISSING = object()


def require_not_negative(**limits: float) -> None:
    """Raise if any of the named numbers is negative or NaN."""
    for name, value in limits.items():
        if not value >= 0:
            raise InvalidArgumentError(f"{name} must be 0 or more, got {value}")


class ExpiringCache:
    """Keeps recently used values for a limited time. `register` takes one as its `stat_cache`.

    Args:
        max_age: The seconds that a value lasts after it is put. With 0, nothing is stored.
        max_entries: How many values are kept. 0 sets no limit.
        clock: Gives the time in seconds.

    Example:
        >>> cache = tfc.fs.ExpiringCache(max_age=60)
        >>> cache.get_or_compute("size", lambda: 5), cache.get_or_compute("size", lambda: 6)
        (5, 5)
    """

    def __init__(
        self, max_age: float, max_entries: int = 1024, clock: Callable[[], float] = time.monotonic
    ) -> None:
        require_not_negative(max_age=max_age, max_entries=max_entries)
        self.max_age, self.max_entries = max_age, max_entries
        # A value of exactly `max_age` is still good, where cachetools would drop it.
        self._values = require("cachetools").TLRUCache(
            max_entries or math.inf,
            lambda key, value, now: math.nextafter(now + max_age, math.inf),
            clock,
        )
        self._lock = threading.RLock()
        self._removals = 0

    def get(self, key: Hashable, default: Any = None) -> Any:
        """Return the value for `key`, or `default` if there is none or it has expired."""
        with self._lock:
            return self._values.get(key, default)

    def put(self, key: Hashable, value: Any) -> None:
        """Store a value, whose age starts at 0."""
        if self.max_age:
            with self._lock:
                self._values[key] = value

    def get_or_compute(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Return the value for `key`. If there is none, store and return `compute()`."""
        removals = self._removals
        value = self.get(key, _MISSING)
        if value is _MISSING:
            value = compute()
            with self._lock:
                # A removal during `compute` may mean that this value is already out of date.
                if removals == self._removals:
                    self.put(key, value)
        return value

    def remove(self, key: Hashable) -> bool:
        """Drop a value, and return whether there was one."""
        with self._lock:
            self._removals += 1
            return self._values.pop(key, _MISSING) is not _MISSING

    def clear(self) -> None:
        """Drop every value."""
        with self._lock:
            self._removals += 1
            self._values.clear()
