"""Lets Ctrl-C end a wait for storage on one of the runtime's threads, which no signal reaches.

Another thread makes the request, and is left to finish unheeded. So a request must take and give
only Python's memory, never the runtime's.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tfcffi.capi import interrupts

_Result = TypeVar("_Result")
_NEVER_STALLING = ("LocalFileSystem", "MemoryFileSystem")
_call = threading.local()


def begin_call() -> None:
    """One Ctrl-C ends all the requests that follow on this thread, cleaning up included."""
    _call.is_interrupted = interrupts.interruption_check()


def request(function: Callable[..., _Result], /, *arguments: Any, **options: Any) -> _Result:
    """Call a function that may wait for storage."""
    if not interrupts.in_runtime_thread():
        return function(*arguments, **options)
    is_interrupted = getattr(_call, "is_interrupted", None) or interrupts.interruption_check()
    return interrupts.until(is_interrupted, functools.partial(function, *arguments, **options))


def end_call() -> None:
    """The runtime's call is over."""
    _call.is_interrupted = None


class _Client:
    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(request, getattr(self._filesystem, method))


def client_of(filesystem: Any) -> Any:
    """A filesystem's methods, each made as a `request`."""
    return filesystem if type(filesystem).__name__ in _NEVER_STALLING else _Client(filesystem)
