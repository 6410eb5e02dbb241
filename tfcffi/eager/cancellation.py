"""CancellationManager: stops blocked ops and running functions from another thread."""

import threading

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
    """Wait for cancellations in progress. Call this before freeing a resource.

    Cancelling a queue op goes on using the queue for a moment after the op has returned.
    """
    if _cancelling.acquire(timeout=_LONGEST_CANCELLATION_SECONDS):
        _cancelling.release()


class CancellationManager(Closeable):
    """Lets any thread cancel the ops that run in a `with` block.

    After `cancel()`, blocked ops, running functions and all later ops in the block raise
    `CancelledError`. A kernel that is already computing finishes first. A function that fails also
    cancels its manager. The manager stays open after the block.

    Example:
        >>> with tfc.CancellationManager() as manager:
        ...     manager.cancel()
        ...     ops.Neg(1.0)
        Traceback (most recent call last):
        tfcffi.errors.CancelledError: ...
    """

    def __init__(self) -> None:
        self._pointer = own(lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager)

    def cancel(self) -> None:
        """Cancel this manager's ops. Any thread may call this, and it cannot be undone."""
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
        _ = self.pointer  # This raises if the manager is closed.
        scope.enter(scope.changed_scope(cancellation=self))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()
