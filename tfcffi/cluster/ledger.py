"""Which tasks unfinished work involves, so that one being down spares the waits for the others.

The runtime cannot be asked whether an op has ended. So when an executor's ops turn to other tasks,
a thread waits for those that it has had so far, and then strikes their tasks off.
"""

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

from tfcffi.capi import interrupts, lib
from tfcffi.capi.ownership import Pointer
from tfcffi.core.status import Status
from tfcffi.eager.executor import Executor
from tfcffi.eager.hooks import ANY_TASK, Tasks

_LEAST_INTERVAL_SECONDS = 0.05
_MOST_BATCHES = 16
# If the next op gets in before the thread waits, its batch merely stays on record for longer.
_HEAD_START_SECONDS = 100e-6


class Ledger:
    """Groups of tasks, each of which some op involves."""

    def __init__(self) -> None:
        self._open: weakref.WeakKeyDictionary[Executor, set[Tasks]] = weakref.WeakKeyDictionary()
        self._batches: dict[object, Iterable[Tasks]] = {}
        self._used: set[Tasks] = set()
        self._sealed_at = 0.0
        self._lock = threading.RLock()

    def note(self, executor: Executor, tasks: Tasks, may_be_long: bool = False) -> None:
        """Record an op that is about to be sent."""
        with self._lock:
            groups = self._open.get(executor)
            if groups is None:
                groups = self._open[executor] = set()
            elif len(groups) > (tasks in groups) and len(self._batches) < _MOST_BATCHES:
                is_due = may_be_long or time.monotonic() > self._sealed_at + _LEAST_INTERVAL_SECONDS
                if is_due and not all(each <= tasks for each in groups.copy()):
                    self._seal(executor, groups)
            groups.add(tasks)
            self._used.add(tasks)

    def settling(self, executor: Executor) -> Callable[[], None]:
        """What to call once all that an executor has now has succeeded."""
        groups = self._open.get(executor, set())
        return functools.partial(groups.difference_update, groups.copy())

    @contextlib.contextmanager
    def involving(self, *groups: Tasks) -> Iterator[None]:
        """Record work that lasts as long as a block."""
        key = object()
        try:
            self._batches[key] = groups
            yield
        finally:
            self._batches.pop(key, None)

    def groups(self) -> set[Tasks]:
        """What is on record."""
        with self._lock:
            return set().union(*self._open.values(), *self._batches.copy().values())

    def take_used(self) -> Tasks:
        """The tasks that have had work in hand since this was last asked."""
        with self._lock:
            used, self._used = self._used, self.groups()
            return frozenset().union(*used)

    def involves(self, down: Iterable[str], patience: float) -> bool:
        """Whether anything may be waiting for these tasks, once finished work has had its time."""
        suspects = ANY_TASK.union(down)
        with self._lock:
            for executor, groups in list(self._open.items()):
                if not all(map(suspects.isdisjoint, groups.copy())):
                    self._seal(executor, groups)
        due = time.monotonic() + patience
        while not all(map(suspects.isdisjoint, self.groups())):
            if time.monotonic() > due:
                return True
            time.sleep(patience / 10)
        return False

    def _seal(self, executor: Executor, groups: set[Tasks]) -> None:
        key, self._sealed_at = object(), time.monotonic()
        if (pointer := executor._pointer) is not None:
            self._batches[key] = groups.copy()
            with contextlib.suppress(RuntimeError):  # Exit has begun.
                interrupts.briefly(_HEAD_START_SECONDS, self._strike_off, key, pointer, Status())
        groups.clear()

    def _strike_off(self, key: object, executor: Pointer, status: Status) -> None:
        lib.TFE_ExecutorWaitForAllPendingNodes(executor, status.pointer)
        del self._batches[key]
