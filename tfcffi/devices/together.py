"""Runs jobs at the same time, however many there are and whatever they wait for."""

import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.capi import interrupts
from tfcffi.errors import CancelledError

_IDLE_SECONDS = 30
_Inbox = queue.SimpleQueue[Callable[[], object]]
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:  # It has just been taken, so a job is on its way.
                continue


def _free_thread() -> _Inbox:
    """A pool's queue would not do: jobs that wait for each other must all be running."""
    try:
        return _idle.pop()
    except IndexError:
        inbox: _Inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="tfcffi-parallel", daemon=True).start()
        return inbox


def run_together(job: Callable[[int], Any], count: int, cancel: Callable[[], object]) -> list[Any]:
    """`job(0)` to `job(count - 1)`. A failure calls `cancel`, and is raised once all have ended."""
    results: list[Any] = [None] * count
    errors: list[BaseException] = []
    finished: queue.SimpleQueue[None] = queue.SimpleQueue()

    def attempt(index: int) -> None:
        try:
            results[index] = job(index)
        except BaseException as error:
            errors.append(error)
            cancel()

    def delegate(index: int) -> None:
        inbox = _free_thread()

        def work() -> None:
            attempt(index)
            _idle.append(inbox)
            finished.put(None)

        inbox.put(work)

    try:
        for index in range(1, count):
            delegate(index)
        attempt(0)
        if not any(isinstance(each, KeyboardInterrupt) for each in errors):
            for _ in range(1, count):
                interrupts.take(finished)
    except BaseException:
        cancel()
        raise
    if errors:
        raise _cause(errors)
    return results


def _cause(errors: Sequence[BaseException]) -> BaseException:
    """Ctrl-C, or else the first error that is not the echo of another."""
    return min(errors, key=lambda e: (isinstance(e, Exception), isinstance(e, CancelledError)))
