"""Executor: runs ops in order, on the calling thread or on a thread of its own."""

import collections
import contextlib
import contextvars
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from tfcffi.capi import interrupts, lib, process, thread_pool
from tfcffi.capi.ownership import Closeable, LiveSet, Pointer, own
from tfcffi.core.status import Status
from tfcffi.dispatch import scope
from tfcffi.eager.cancellation import CancellationManager, cancel
from tfcffi.errors import Code

_Result = TypeVar("_Result")

GRACE_SECONDS = 5.0
"""How long ops that loop or wait may go on after their executor is dropped or the program ends."""

# Behind this many kernels or fewer, Ctrl-C may as well wait for them to finish.
_SHORT_BACKLOG = 4
# A training loop may enter one executor at each step, and building its plans each time would take
# longer than running them. So this many of the executors that are entered again keep their plans.
_MOST_REENTERED = 8

_serials = itertools.count(1)
_reentered: collections.deque["weakref.ref[Executor]"] = collections.deque()

limited_wait: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar(
    "limited_wait", default=None
)
"""If set, this makes each call that waits for an executor.

It is for code that an executor may itself be waiting for, such as a Python kernel.
"""

WaitGuard = Callable[[Callable[[], Status], bool], Status]
"""Calls a function that drains an executor. The flag says whether this is the last such wait."""


class _PlanCache(Protocol):
    def forget_plans(self, condition: Callable[[Any], bool]) -> None: ...


class PendingOps:
    """What is known of an executor's unfinished ops. It outlives the Executor, to drain them."""

    def __init__(self) -> None:
        self.backlog = 0
        """How many ops have been queued since the last wait."""
        self.leftover: object = None
        """A token, while a long backlog may remain behind an op whose result has been read."""
        self.is_leftover_watched = False
        self.last_thread = 0
        self.awaits_peer = False
        """Whether a queued op may be waiting for one that has not been issued yet."""
        self.may_never_end = False
        """Whether a queued op loops or waits, so that it may have to be cancelled."""
        self.has_unfinished_ops = False
        """Whether an op returned before it had run, as a backend's ops may on any executor."""
        self.has_unfinished_writes = False
        """Whether one of those ops has no outputs, so that reading results does not wait for it."""
        self.may_have_failed = False
        self.contexts: set[Pointer] = set()
        """The runtime calls into these when the executor is deleted, so they must outlive it."""
        self.cancellations: dict[Pointer, None] = {}
        self.guards: dict[object, WaitGuard] = {}
        self.after_drain: list[Callable[[], object]] = []
        self.before_delete: list[Callable[[Pointer], object]] = []

    def cancel(self) -> None:
        """Cancel the queued ops that can block."""
        for cancellation in list(self.cancellations):
            cancel(cancellation)

    def guarded(self, wait: Callable[[], Status], is_final: bool = False) -> Status:
        """Call `wait` inside each of the guards that backends have added."""
        for guard in list(self.guards.values()):
            wait = functools.partial(guard, wait, is_final)
        return wait()

    def abandon(self, executor: Pointer) -> None:
        """Finish the ops when nobody is left to see their errors or to unblock them."""
        with contextlib.ExitStack() as stack:
            if self.may_never_end:
                stack.enter_context(interrupts.deadline(GRACE_SECONDS, self.cancel))
            status = self.guarded(functools.partial(wait_for_ops, executor), is_final=True)
        self.may_have_failed |= not status.ok

    def watch_leftover(self, executor: Pointer) -> None:
        """Have another thread clear `leftover` once those ops have run."""
        token, self.is_leftover_watched = self.leftover, True

        def clear_when_done() -> None:
            wait_for_ops(executor)
            if self.leftover is token:
                self.leftover = None

        interrupts.briefly(0, clear_when_done)

    def delete(self, executor: Pointer) -> None:
        """Finish the ops, and then delete the C executor."""
        if interrupts.in_runtime_thread():
            interrupts.free_elsewhere(self.delete, executor)
            return
        if self.contexts:
            self.abandon(executor)
        for callback in self.before_delete:
            callback(executor)
        # A backend's ops that a failure has dropped still call the executor if they ever end.
        if not (self.guards and self.may_have_failed):
            lib.TFE_DeleteExecutor(executor)


class Executor(Closeable):
    """Runs the ops of a `with` block, optionally on a background thread.

    The end of the block waits for those ops. The executor stays open, so you can use it again.

    Args:
        asynchronous: Whether to queue ops on the executor's own thread. An op then returns at once,
            and reading its result waits for it. If an op fails, the next call that waits raises the
            error, and every later op fails until you call `clear_error()`.

    Example:
        >>> with tfc.Executor(asynchronous=True):
        ...     total = tfc.tensor([1, 2]) + 1  # Returns before the kernel has run.
        >>> total.tolist()
        [2, 3]
    """

    _streaming_enqueue = True

    def __init__(self, asynchronous: bool = False) -> None:
        process.start_runtime()
        interrupts.prepare_deadlines()
        self.asynchronous = bool(asynchronous)
        self.serial = next(_serials)
        self.pending = PendingOps()
        self.is_listed = True  # Whether its contexts wait for its ops and report its failures.
        self._plan_caches: LiveSet[_PlanCache] = LiveSet()
        self._cancellation: CancellationManager | None = None
        self._was_interrupted = self._has_been_entered = self._keeps_plans = False
        self._reported_error = ""
        pointer = lib.TFE_NewExecutor(self.asynchronous, self._streaming_enqueue, 0)
        self._pointer = own(pointer, self.pending.delete)
        _executors.add(self)

    def wait(self) -> None:
        """Wait for the queued ops.

        Raises:
            Error: The failure of a queued op, until `clear_error()` is called.
        """
        try:
            self._check()
        except Exception as error:
            self.mark_reported(error)
            raise

    def clear_error(self) -> None:
        """Clear a failure, so that the executor accepts ops again.

        The results of the ops that the failure stopped remain invalid.
        """
        process.refuse_after_fork()
        if self._reported_error and self.asynchronous:
            self.drain()  # An op fails its outputs a moment before it fails its executor.
        self.pending.may_have_failed, self._reported_error = True, ""
        lib.TFE_ExecutorClearError(self.pointer)
        if self._cancellation and self._cancellation.cancelled:
            self._cancellation = None

    def close(self) -> None:
        """Wait for the queued ops, and end the executor's thread.

        Raises:
            Error: The failure of a queued op, unless it has been raised already.
        """
        self._keeps_plans = False
        try:
            self.finish()
        finally:
            super().close()

    def __enter__(self) -> "Executor":
        _ = self.pointer  # This raises if the executor is closed.
        settings = scope.current_scope().settings
        outer = settings.executor or (settings.context and settings.context.executor)
        # The block must not overtake earlier ops, unless they may be waiting for it.
        if (
            outer not in (None, self)
            and (outer.asynchronous or outer.pending.has_unfinished_writes)
            and not (outer.closed or outer.pending.awaits_peer)
        ):
            outer.drain()
        if self._has_been_entered and not self._keeps_plans:
            self._keeps_plans = True
            _reentered.append(weakref.ref(self))
            if len(_reentered) > _MOST_REENTERED and (oldest := _reentered.popleft()()):
                oldest._forget_plans()
        self._has_been_entered = True
        scope.enter(scope.changed_scope(executor=self))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()
        if exception[0] is KeyboardInterrupt:
            self._interrupt()
        else:
            self.finish(raising=exception[0] is None)

    def drain(self) -> Status | None:
        """Wait for the queued ops, and return the failed status if one has failed.

        :meta private:
        """
        pending, pointer = self.pending, self.pointer
        if not (self.asynchronous or pending.guards or pending.after_drain):
            return None
        cancellations, leftover = list(pending.cancellations), pending.leftover
        callbacks, pending.after_drain = pending.after_drain, []
        status = pending.guarded(lambda: _wait_interruptibly([self], wait_for_ops, pointer))
        pending.has_unfinished_ops = pending.has_unfinished_writes = False
        if pending.leftover is leftover:
            pending.leftover = None
        if not pending.backlog:
            pending.awaits_peer = pending.may_never_end = False
            for cancellation in cancellations:
                pending.cancellations.pop(cancellation, None)
        if not status.ok:
            return status
        for callback in callbacks:
            callback()
        return None

    def finish(self, raising: bool = True) -> None:
        """Wait at the end of a block. If `raising`, raise a failure that has not been reported.

        :meta private:
        """
        if self.closed or process.is_forked():
            return
        try:
            if self._was_interrupted:
                return
            if not raising:  # An exception may have skipped the op that others are waiting for.
                with interrupts.deadline(GRACE_SECONDS, self._interrupt):
                    self.drain()
            elif (failure := self.drain()) and not self.was_reported(failure.message):
                failure.check()
        finally:
            if not self._keeps_plans:
                self._forget_plans()

    def mark_reported(self, error: Exception) -> None:
        """Note that the user has seen `error`, so that the end of a block does not repeat it.

        :meta private:
        """
        first_line = str(getattr(error, "message", error)).partition("\n")[0]
        self._reported_error = first_line or type(error).__name__

    def was_reported(self, message: str) -> bool:
        """Return whether the user has seen the failure that has this message.

        :meta private:
        """
        return bool(self._reported_error) and self._reported_error in message

    def _check(self) -> None:
        if self._was_interrupted:
            self._recover_from_interrupt()
        if failure := self.drain():
            failure.check()

    def _admit(self, can_block: bool, cancellation: CancellationManager | None) -> Pointer:
        """Count an op that is about to be queued, and return its cancellation manager, if any."""
        if self._was_interrupted:
            self._recover_from_interrupt()
        self.pending.backlog += 1
        self.pending.last_thread = threading.get_ident()
        if not can_block:
            return None
        if cancellation is None:
            cancellation = self._cancellation = self._cancellation or CancellationManager()
        pointer = cancellation.pointer
        self.pending.cancellations[pointer] = None
        return pointer

    def _interrupt(self) -> None:
        if self.pending.cancellations:
            self._was_interrupted = True
            self.pending.cancel()

    def _recover_from_interrupt(self) -> None:
        """Clear the cancellation that Ctrl-C caused, so that the executor works again."""
        failure = self.drain()
        if failure is None or failure.code == Code.CANCELLED:
            self.clear_error()
        self._was_interrupted = False

    def _forget_plans(self) -> None:
        """Drop the plans that use this executor, which would keep it and its thread alive."""
        self._keeps_plans = False
        for cache in list(self._plan_caches):
            cache.forget_plans(lambda plan: plan.executor is self)


class NonStreamingExecutor(Executor):
    """Turns off the runtime's streaming enqueue, so that no op returns before it has finished.

    The runtime can cancel an op on another process's device only when it runs that way.
    """

    _streaming_enqueue = False


class InlineExecutor(Executor):
    """Stands for no executor at all: its ops run at once, even in an asynchronous context.

    It is for code that a queue may be waiting for, such as a Python kernel.
    """

    def __init__(self) -> None:
        self.asynchronous, self.serial, self.pending = False, -1, PendingOps()

    def wait(self) -> None:
        """Return at once, because nothing is ever queued."""


def wait_for_ops(executor: Pointer) -> Status:
    """Block until a C executor is idle, and return its status. Nothing ends this wait early."""
    status = Status()
    lib.TFE_ExecutorWaitForAllPendingNodes(executor, status.pointer)
    return status


def wait_for_result(
    executors: Iterable[Executor], function: Callable[..., _Result], *arguments: Any
) -> _Result:
    """Call a C function that waits for one of these executors' ops, so that Ctrl-C can end it."""
    queues = [executor for executor in executors if executor.asynchronous]
    for executor in queues:
        pending = executor.pending
        if pending.backlog > _SHORT_BACKLOG:
            pending.leftover, pending.is_leftover_watched = object(), False
        elif pending.leftover and not (pending.is_leftover_watched or executor.closed):
            pending.watch_leftover(executor.pointer)
    return _wait_interruptibly(queues, function, *arguments)


def _wait_interruptibly(
    executors: list[Executor], function: Callable[..., _Result], *arguments: Any
) -> _Result:
    """Wait here if cancelling blocked ops would soon end the wait, or else on another thread."""
    process.refuse_after_fork()
    backlogs = {each: each.pending.backlog for each in executors if each.asynchronous}
    if not backlogs:
        return function(*arguments)
    thread = threading.get_ident()
    # Ctrl-C cancels only the ops that this thread has queued.
    own_executors = [each for each in backlogs if each.pending.last_thread == thread]
    may_be_long = sum(backlogs.values()) > _SHORT_BACKLOG or any(
        each.pending.leftover or (each.pending.cancellations and each not in own_executors)
        for each in backlogs
    )

    def interrupt() -> None:
        for executor in own_executors:
            executor._interrupt()

    if limited := limited_wait.get():
        result: _Result = limited(function, *arguments)
    elif not (may_be_long and interrupts.in_main_thread()):
        result = interrupts.interruptible(interrupt, function, *arguments)
    else:
        task = thread_pool.Task(function, *arguments)
        try:
            interrupts.wait_for(task)
        except BaseException:  # A signal handler has raised it.
            interrupt()
            raise
        result = task.result()
    for executor, backlog in backlogs.items():
        executor.pending.backlog = max(executor.pending.backlog - backlog, 0)
    return result


_executors: LiveSet[Executor] = LiveSet()


def _drain_at_exit() -> None:
    """Finish all queued ops, because a process that ends while they run crashes."""
    for executor in list(_executors):
        if not executor.closed:
            executor.pending.abandon(executor.pointer)


process.before_exit(_drain_at_exit)
