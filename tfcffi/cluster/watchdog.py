"""Ends waits for tasks that have stopped answering. No option of the runtime does."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from tfcffi.capi import interrupts
from tfcffi.cluster import sockets
from tfcffi.cluster.spec import Address, Members, Task

_BRIEF_SECONDS = 0.25
_RECUT_SECONDS = 0.05


class _Member:
    """A task, with a thread that keeps asking whether it is there."""

    def __init__(self, task: Task, address: Address, timeout: float) -> None:
        self.task, self.address, self.timeout = task, address, timeout
        self.endpoints = sockets.resolve(address)
        self.fault: OSError | None = None
        self.dismissed = threading.Event()

    def watch(self, on_fault: Callable[[], object]) -> None:
        pause = min(self.timeout / 10, 1.0)
        while not self.dismissed.wait(min(pause, _BRIEF_SECONDS) if self.fault else pause):
            patience = min(self.timeout, 1.0) if self.fault else self.timeout - pause
            self.fault = sockets.silence(self.address, patience)
            if self.fault and not self.dismissed.is_set():
                sockets.cut(self.endpoints)
                on_fault()


def describe(task: Task, address: Address, fault: OSError, timeout: float) -> str:
    """A sentence about a task that does not answer."""
    if isinstance(fault, TimeoutError):
        return f"{task} at {address} did not answer within {timeout:g} s."
    return f"{task} at {address} cannot be reached: {fault.strerror or fault}."


def _sever(members: list[_Member], severed: set[Task]) -> None:
    severed.update(member.task for member in members if not member.fault)
    sockets.cut(peer for member in members for peer in member.endpoints)


def _dismiss(members: list[_Member]) -> None:
    while members:
        members.pop().dismissed.set()


class Watchdog:
    """Cuts the connections to a silent task, which fails the calls to it and spares slow ones."""

    def __init__(self) -> None:
        self._members: list[_Member] = []
        self._waits: dict[object, float] = {}
        self.severed: set[Task] = set()
        """Healthy tasks whose connections had to be cut too."""
        weakref.finalize(self, _dismiss, self._members).atexit = False

    def watch(self, members: Members, timeout: float) -> None:
        """Watch these tasks, in place of any others."""
        fresh = [_Member(task, address, timeout) for task, address in members.items()]
        _dismiss(self._members)
        self._members += fresh
        waits, severed = self._waits, self.severed

        def end_long_waits() -> None:
            # A healthy task may itself be waiting for the silent one.
            if time.monotonic() - min(waits.copy().values(), default=float("inf")) > timeout:
                _sever(fresh, severed)

        for member in fresh:
            threading.Thread(
                target=member.watch, args=[end_long_waits], name="tfcffi-watchdog", daemon=True
            ).start()

    def wait(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that waits for the tasks. Ctrl-C fails all that is in flight to them."""
        key = object()
        try:
            self._waits[key] = time.monotonic()
            return interrupts.interruptible(lambda: self._interrupt(key), function, *arguments)
        finally:
            self._waits.pop(key, None)

    def _interrupt(self, key: object) -> None:
        def keep_cutting() -> None:
            # Most waits end by themselves or by cancellation, and cutting loses queued ops.
            time.sleep(_BRIEF_SECONDS)
            while key in self._waits:
                _sever(self._members[:], self.severed)
                time.sleep(_RECUT_SECONDS)

        threading.Thread(target=keep_cutting, name="tfcffi-interrupt", daemon=True).start()

    def faults(self) -> list[str]:
        """A sentence for each task that is known to be silent, or refuses connections now."""
        found = []
        for member in self._members[:]:
            fault = member.fault or sockets.silence(member.address, _BRIEF_SECONDS)
            if fault and (member.fault or not isinstance(fault, TimeoutError)):
                found.append(describe(member.task, member.address, fault, member.timeout))
        return found
