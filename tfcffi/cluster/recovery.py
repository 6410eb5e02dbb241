"""Turns a task's fault into one clear error, after which the context works again."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from tfcffi.capi import interrupts, lib, process
from tfcffi.capi.ownership import Pointer
from tfcffi.cluster import markers
from tfcffi.cluster.watchdog import Watchdog
from tfcffi.core.status import Status
from tfcffi.eager.context import Context
from tfcffi.eager.hooks import ANY_TASK, Tasks
from tfcffi.errors import Code, Error, UnavailableError

_MENDING_SECONDS = 0.25
_MOST_MARKERS = 8
_SIGNS_OF_A_FAULT = frozenset({Code.UNAVAILABLE, Code.ABORTED, Code.CANCELLED, Code.UNKNOWN})
# What a healthy task says of an input that a lost one failed to deliver.
_MISSING_INPUT = "Unable to find the relevant tensor"


def _may_be_a_fault(outcome: Error | Status) -> bool:
    return outcome.code in _SIGNS_OF_A_FAULT or _MISSING_INPUT in outcome.message


def _failure_of(executor: Pointer) -> str:
    """The first line of its failure, if any, which lands an instant after that of a tensor."""
    failures = [""]

    def wait_for_ops() -> None:
        status = Status()
        lib.TFE_ExecutorWaitForAllPendingNodes(executor, status.pointer)
        failures.append(status.message.partition("\n")[0])

    interrupts.briefly(_MENDING_SECONDS, wait_for_ops)  # Healthy ops may go on for long.
    return failures[-1]


class Recovery:
    """Guards the waits of one context, which owns this."""

    def __init__(self, context: Context, watchdog: Watchdog) -> None:
        self._context: Callable[[], Any] = weakref.ref(context)
        self._watchdog = watchdog
        self._guarded = threading.local()

    def stand_aside(self) -> None:
        """Leave failures on this thread alone from now on."""
        self._guarded.inside = True

    def clear_faults(self) -> None:
        """What a lost task failed is moot now. Raise any other failure that is owed to the user."""
        context = self._context()
        self._watchdog.abandon_faulty()
        for executor in list(context._executors):
            if not executor.closed and not (status := executor._drained()).ok:
                if not (_may_be_a_fault(status) or context._has_reported(status.message)):
                    context._reporting(status.check)
                executor.clear_error()

    def guard(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that may wait for other tasks, so that their faults or Ctrl-C end it."""
        state = self._guarded.__dict__
        if state:
            return function(*arguments)
        process.refuse_after_fork()
        try:
            state["inside"] = True
            if self._watchdog.severed:
                self._mend_streams()
            return self._watchdog.wait(function, *arguments)
        except BaseException as error:
            is_suspect = isinstance(error, Error) and _may_be_a_fault(error)
            faults = self._watchdog.abandon_faulty() if is_suspect else []
            self._check_doubted()  # First, since the waits below end only for work on record.
            self._resume(None if is_suspect else error, drain=bool(faults))
            if isinstance(error, Error) and not (faults or error.code in _SIGNS_OF_A_FAULT):
                self._watchdog.suspect_streams()
            self._mend_streams()
            if faults and isinstance(error, Error):
                message = "\n".join([" ".join(faults), error.message])
                raise UnavailableError(message, error.op, error.payloads) from None
            raise
        finally:
            state.clear()

    def _resume(self, error: BaseException | None, drain: bool) -> None:
        """A remote failure stops even synchronous executors. Once it is raised they may go on."""
        context = self._context()
        for executor in list(context._executors):
            if not (executor.closed or executor.asynchronous):
                if drain:
                    executor._drained()
                elif executor._queue.has_sent:
                    failure = _failure_of(executor.pointer)
                    if isinstance(error, Error) and failure not in error.message:
                        continue  # It is another one, which is still owed to the user.
                executor.clear_error()
        lib.TFE_ExecutorClearError(context._inline)

    def _check_doubted(self) -> None:
        """Executors give up their ops after a fault, but a task may go on waiting for another."""
        watchdog, context = self._watchdog, self._context()

        def check(group: Tasks) -> None:
            with watchdog.ledger.involving(group):
                for task in watchdog.healthy() if group == ANY_TASK else group:
                    while task in watchdog.healthy() and not context.closed:
                        if markers.send_aside(context, task):
                            break
                        time.sleep(_MENDING_SECONDS / 10)

        with contextlib.suppress(KeyError):
            while True:
                interrupts.briefly(_MENDING_SECONDS, check, watchdog.doubted.pop())

    def _mend_streams(self) -> None:
        """Spend markers on each stream that has ended, until one gets through.

        The runtime learns that a stream was cut from the next op on it. And a worker may give a new
        stream the executor of an old one, along with a failure that has been raised already.
        """
        severed, context, threads = self._watchdog.severed, self._context(), []

        def mend(task: str) -> None:
            for _ in range(_MOST_MARKERS):
                is_moot = context.closed or task not in self._watchdog.healthy()
                if is_moot or markers.send_aside(context, task):
                    return

        ended = severed.copy()
        severed -= ended
        for task in map(str, ended):
            threads.append(threading.Thread(target=mend, args=[task], daemon=True))
            threads[-1].start()
        due = time.monotonic() + _MENDING_SECONDS
        for thread in threads:
            thread.join(max(due - time.monotonic(), 0))
