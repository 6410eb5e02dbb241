"""CancellationManager: stops blocked ops and running functions from another thread."""

import threading
from typing import Any

from tfcffi.capi import lib, process
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.dispatch import scope

_cancelling = threading.RLock()
_LONGEST_CANCELLATION_SECONDS = 5


def cancel(manager: Pointer) -> None:
    """Cancel a TFE_CancellationManager."""
    with _cancelling:
        lib.TFE_CancellationManagerStartCancel(manager)


def await_cancellations() -> None:
    """Call before freeing resources: cancelling still uses a queue after its op has returned."""
    if _cancelling.acquire(timeout=_LONGEST_CANCELLATION_SECONDS):
        _cancelling.release()


class CancellationManager(Closeable):
    """Governs the ops of its `with` block, and stays open after it.

    `cancel()` makes blocked ops and running functions fail with CancelledError, as do later ops.
    A kernel that is computing finishes first. A function that fails also cancels its manager.
    """

    def __init__(self) -> None:
        self._pointer = own(lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager)

    def cancel(self) -> None:
        """Cancel, for good. Any thread may call this."""
        process.refuse_after_fork()
        cancel(self.pointer)

    @property
    def cancelled(self) -> bool:
        """Whether cancellation has begun."""
        pointer = self.pointer
        return bool(
            lib.TFE_CancellationManagerIsCancelling(pointer)
            or lib.TFE_CancellationManagerIsCancelled(pointer)
        )

    def __enter__(self) -> "CancellationManager":
        _ = self.pointer
        scope.enter(scope.changed_scope(cancellation=self))
        return self

    def __exit__(self, *exception: Any) -> None:
        scope.leave()
