"""Which tasks unfinished work involves, so that one being down spares the waits for the others."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from tfcffi.cluster import markers
from tfcffi.core.status import Status
from tfcffi.eager.hooks import ANY_TASK, Tasks
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import Code, Error

_REVIEW_SECONDS = 0.1
_Key = tuple[int, str, Tasks]
_SIGNS_OF_A_FAULT = frozenset({Code.UNAVAILABLE, Code.ABORTED, Code.CANCELLED, Code.UNKNOWN})
# What a healthy task says of an input that a lost one failed to deliver.
_MISSING_INPUT = "Unable to find the relevant tensor"


def may_be_a_fault(outcome: Error | Status) -> bool:
    """Whether a failure may be down to a lost task, and not to an op."""
    return outcome.code in _SIGNS_OF_A_FAULT or _MISSING_INPUT in outcome.message


class Ledger:
    """The ops of one executor for one device end in order, so the latest stands for them all.

    The runtime cannot be asked whether an op has ended, so a thread waits for each such witness.
    """

    def __init__(self, healthy: Callable[[], list[str]]) -> None:
        self._healthy = healthy
        self._witnesses: dict[_Key, Tensor] = {}
        self._followers: dict[_Key, threading.Thread] = {}
        self._calls: dict[object, Tasks] = {}
        self._lock = threading.RLock()

    def note(self, executor: int, device: str, tasks: Tasks, witness: Tensor) -> None:
        """Record an op that has been sent, by an output."""
        key = executor, device, tasks
        with self._lock:
            _replaced, self._witnesses[key] = self._witnesses.get(key), witness
            if key not in self._followers:
                thread = threading.Thread(target=self._follow, args=[key], daemon=True)
                with contextlib.suppress(RuntimeError):  # Exit has begun.
                    thread.start()
                    self._followers[key] = thread

    @contextlib.contextmanager
    def involving(self, tasks: Tasks) -> Iterator[None]:
        """Record work that lasts as long as a block."""
        key = object()
        try:
            self._calls[key] = tasks
            yield
        finally:
            self._calls.pop(key, None)

    def involves(self, down: Iterable[str]) -> bool:
        """Whether anything may be waiting for these tasks."""
        groups = [*self._calls.copy().values(), *(key[2] for key in self._witnesses.copy())]
        return not ANY_TASK.union(down).isdisjoint(frozenset().union(*groups))

    def settling(self, executor: int) -> Callable[[], None]:
        """What to call once all that an executor has now has succeeded."""
        entries = [each for each in self._witnesses.copy().items() if each[0][0] == executor]
        return functools.partial(self._strike, entries)

    def catch_up(self, seconds: float) -> None:
        """After a fault, let the threads see what it left stuck before more is sent behind that."""
        due = time.monotonic() + _REVIEW_SECONDS + seconds
        for thread in self._followers.copy().values():
            thread.join(max(due - time.monotonic(), 0))

    def _strike(self, entries: list[tuple[_Key, Tensor]]) -> None:
        with self._lock:
            for key, witness in entries:
                if self._witnesses.get(key) is witness:
                    del self._witnesses[key]

    def _follow(self, key: _Key) -> None:
        while True:
            time.sleep(_REVIEW_SECONDS)
            self._review(key)
            with self._lock:
                if key not in self._witnesses:
                    del self._followers[key]
                    return

    def _review(self, key: _Key) -> None:
        if (witness := self._witnesses.get(key)) is None:
            return
        try:
            witness._read_shape()
        except BaseException as error:
            context, tasks = witness.context, key[2]
            # The executor has given the op up, but one task may still be waiting for another.
            if isinstance(error, Error) and may_be_a_fault(error) and _is_shared(tasks):
                for task in self._healthy() if tasks == ANY_TASK else tasks:
                    while task in self._healthy() and not context.closed:
                        if markers.send_aside(context, task):
                            break
                        time.sleep(_REVIEW_SECONDS / 10)
        self._strike([(key, witness)])


def _is_shared(tasks: Tasks) -> bool:
    return len(tasks) > 1 or tasks == ANY_TASK
