"""The TF_Session behind a Session: opening it, waiting for it, and ending its runs."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from tfcffi import protos
from tfcffi.capi import ffi, interrupts, lib, process
from tfcffi.capi.library import release, without_notices
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core.status import checked
from tfcffi.core.text import c_string
from tfcffi.errors import ClosedError, Error
from tfcffi.graph import rewriting

_EXIT_WAIT_SECONDS = 10
_first_run = threading.Lock()
_has_notice = release() < (2, 20)

unheeded: set[object] = set()
"""The runs that Ctrl-C has left going. Each may hold one of the threads that all sessions share."""


def session_options(config: bytes = b"", target: str = "") -> Pointer:
    """An owned TF_SessionOptions, for a config from `config_bytes`."""
    options = own(lib.TF_NewSessionOptions(), lib.TF_DeleteSessionOptions)
    lib.TF_SetTarget(options, c_string(target))
    config = rewriting.for_passes(config).SerializeToString()
    checked(lib.TF_SetConfig, options, config, len(config))
    return options


def owned(pointer: Pointer, graph: Pointer) -> Pointer:
    """A TF_Session on `graph`, set to be closed and deleted when dropped."""
    return own(pointer, _delete, graph)


def _delete(pointer: Pointer) -> None:
    with contextlib.suppress(Error):
        checked(lib.TF_CloseSession, pointer)
    checked(lib.TF_DeleteSession, pointer)


def open_session(graph: Pointer, options: Pointer) -> Pointer:
    """A new owned TF_Session."""
    return owned(checked(lib.TF_NewSession, graph, options), graph)


def spend_notice(config: bytes) -> None:
    """Old releases announce a process's first run past every log level, so make one unseen.

    It takes the first real session's `config`, since that sizes the process's thread pools.
    """
    global _has_notice
    with _first_run:
        if not _has_notice:
            return
        graph = own(lib.TF_NewGraph(), lib.TF_DeleteGraph)
        target = checked(lib.TF_FinishOperation, lib.TF_NewOperation(graph, b"NoOp", b"first"))
        settings = protos.parse(config, "ConfigProto")
        settings.log_device_placement = False
        settings.graph_options.rewrite_options.disable_meta_optimizer = True  # No pass sees it.
        options = session_options(settings.SerializeToString())
        session, null = open_session(graph, options), ffi.NULL
        feeds = fetches = null, null, 0
        with without_notices(), contextlib.suppress(Error):
            checked(lib.TF_SessionRun, session, null, *feeds, *fetches, [target], 1, null)
        _has_notice = False


class SessionState:
    """What a session shares with its calls, which therefore keep it open.

    `fresh` gives a new TF_Session to take the place of this one, or None if that would lose state.
    """

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer
        self.fresh: Callable[[], Pointer] = lambda: None
        # The revisions of the graph passes that this session has run under.
        self.revisions: list[int] = []
        self._running: set[Any] = set()
        self._lock = threading.Lock()
        _states.add(self)

    def refuse(self) -> NoReturn:
        """Raise, because `pointer` is None."""
        raise ClosedError("This Session is closed")

    def wait_for(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Make a run that may never end, in a way that Ctrl-C can leave."""
        process.refuse_after_fork()
        running = threading.Lock()
        try:
            return interrupts.in_background(self._counted, running, function, arguments)
        except KeyboardInterrupt:
            unheeded.add(running)
            if running not in self._running:
                unheeded.discard(running)
            elif self._running == {running}:
                self._replace()
            raise

    def _counted(
        self, running: Any, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        with running:
            self._running.add(running)
            try:
                return function(*arguments)
            finally:
                self._running.discard(running)
                unheeded.discard(running)

    def _replace(self) -> None:
        """Only closing a TF_Session cancels a run."""
        with self._lock:
            if (old := self.pointer) and (new := self.fresh()):
                self.pointer = new
                checked(lib.TF_CloseSession, old)

    def close(self) -> None:
        """Cancel the runs in progress, and refuse new ones."""
        with self._lock:
            pointer, self.pointer = self.pointer, None
        self.fresh = lambda: None
        if pointer and not process.is_forked():
            checked(lib.TF_CloseSession, pointer)

    def end_runs(self) -> None:
        """Close it if it is running, and wait for those runs to end."""
        if self._running:
            with contextlib.suppress(Error):
                self.close()
            for running in list(self._running):
                running.acquire(timeout=_EXIT_WAIT_SECONDS)


_states: weakref.WeakSet[SessionState] = weakref.WeakSet()


def _end_runs() -> None:
    for state in list(_states):
        state.end_runs()


process.before_exit(_end_runs)
