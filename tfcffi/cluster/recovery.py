"""Turns a task's fault into one clear error, after which the context works again."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from tfcffi.capi import interrupts, lib, process
from tfcffi.cluster import markers
from tfcffi.cluster.ledger import may_be_a_fault
from tfcffi.cluster.watchdog import Watchdog
from tfcffi.core.status import Status
from tfcffi.eager.context import Context
from tfcffi.eager.executor import Executor
from tfcffi.errors import Error, UnavailableError

_MENDING_SECONDS = 0.25


def _failure_of(executor: Executor) -> str:
    """The first line of its failure, if any, which lands an instant after that of a tensor."""
    pointer, failures = executor.pointer, [""]

    def wait_for_ops() -> None:
        status = Status()
        lib.TFE_ExecutorWaitForAllPendingNodes(pointer, status.pointer)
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
                if not (may_be_a_fault(status) or context._has_reported(status.message)):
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
            is_suspect = isinstance(error, Error) and may_be_a_fault(error)
            faults = self._watchdog.abandon_faulty() if is_suspect else []
            self._resume(None if is_suspect else error, drain=bool(faults))
            if faults and isinstance(error, Error):
                self._watchdog.ledger.catch_up(_MENDING_SECONDS)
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
                    failure = _failure_of(executor)
                    if isinstance(error, Error) and failure not in error.message:
                        continue  # It is another one, which is still owed to the user.
                executor.clear_error()
        lib.TFE_ExecutorClearError(context._inline)

    def _mend_streams(self) -> None:
        """The runtime learns that a stream was cut from the next op on it, so spend one on that."""
        severed, threads = self._watchdog.severed, []
        while severed:
            where = self._context(), str(severed.pop())
            threads.append(threading.Thread(target=markers.send_aside, args=where, daemon=True))
            threads[-1].start()
        due = time.monotonic() + _MENDING_SECONDS
        for thread in threads:
            thread.join(max(due - time.monotonic(), 0))
