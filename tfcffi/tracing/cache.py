"""The traces that one Python function has made."""

import collections
import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

from tfcffi.dispatch import seeds
from tfcffi.tracing.concrete import ConcreteFunction

MOST_TRACES = 128


class TraceCache:
    """Keeps the traces used last, each for no longer than the objects that its key names."""

    def __init__(self) -> None:
        self._entries: collections.OrderedDict[Any, tuple[ConcreteFunction, list[Any]]]
        self._entries = collections.OrderedDict()
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Any) -> ConcreteFunction | None:
        """The trace for `key`, which is now the last to be evicted."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def add(self, key: Any, function: ConcreteFunction, mortal: Iterable[Any]) -> None:
        """Keep a trace until it is evicted, or one of `mortal` dies."""
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (cache := owner()) is not None:
                cache._entries.pop(key, None)

        self._entries[key] = function, [weakref.ref(each, forget) for each in mortal]
        if len(self._entries) > MOST_TRACES:
            with contextlib.suppress(KeyError):
                self._entries.popitem(last=False)

    def forget_random(self) -> None:
        """Drop the traces whose random ops took their seeds from `set_seed`, or would have."""
        for key, (function, _) in list(self._entries.items()):
            if function._is_random:
                self._entries.pop(key, None)


_caches: weakref.WeakSet[TraceCache] = weakref.WeakSet()


def _forget_random_traces() -> None:
    for cache in list(_caches):
        cache.forget_random()


seeds.on_change.append(_forget_random_traces)
