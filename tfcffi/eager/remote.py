"""What a plan adds when its op may involve another task: an executor, and keeping ops in order.

Remote ops are streamed, so they return before they have run. The runtime keeps the ops of one
stream to one task in order, and nothing else.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tfcffi.capi import lib
from tfcffi.capi.ownership import address
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.core.status import checked
from tfcffi.core.text import from_c_string
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Settings
from tfcffi.eager.context import Context
from tfcffi.eager.executor import Executor, InlineExecutor, RoundTripExecutor
from tfcffi.eager.hooks import ANY_TASK, Link, Tasks
from tfcffi.eager.kinds import Kind
from tfcffi.eager.tensor import Tensor, wrap
from tfcffi.errors import UnavailableError


def calls_function(op: Op) -> bool:
    """Whether an op is a function, or takes one."""
    schema = op.schema
    return bool(schema.function) or any("func" in attr.type for attr in schema.attr_defs.values())


class Route:
    """How one plan's op travels. `device` is the remote one that it is placed on, if any."""

    def __init__(
        self,
        op: Op,
        kinds: Sequence[Kind],
        context: Context,
        link: Link,
        settings: Settings,
        executor: Executor | None,
        can_block: bool,
    ) -> None:
        self.link, self.device = link, link.remote_name(settings.device)
        self._own_tasks: Tasks = frozenset([_task(self.device)] if self.device else [])
        self._context, self._kinds = context, set(kinds)
        self._is_function, self._has_new_functions = calls_function(op), bool(op.functions)
        self._has_outputs = bool(op.typed(tuple([kind.dtype for kind in kinds])).output_dtypes)
        self.may_leave = bool(
            self.device
            or self._is_function
            or any(kind.pending and kind.dtype is dtypes.resource for kind in kinds)
        )
        if executor is None or isinstance(executor, InlineExecutor):
            executor = link.executor
        self.runner = self._stream = executor
        resources = [kind for kind in kinds if kind.dtype is dtypes.resource]
        self._reach = reach = link.reach(op)
        # In a stream an op that waits cannot be cancelled, and holds up the worker for everyone.
        # But a collective may be waiting for a peer that this same thread has yet to start.
        waits_alone = can_block and not self._is_function and "Collective" not in op.name
        is_cancellable = waits_alone or settings.cancellation is not None
        # Left behind by Ctrl-C, such an op would take an item that nobody gets.
        takes = reach.takes and (self.device or any(kind.is_sent for kind in resources))
        if takes or (self.may_leave and is_cancellable and not self._stream.asynchronous):
            self.runner = RoundTripExecutor()
        self._may_fetch = not self._is_function and any(
            kind.is_sent and kind.queue is not self.runner for kind in kinds
        )
        self._is_remote = not self._is_function and (
            all(kind.is_sent for kind in resources) if resources else self.device is not None
        )
        self.never_waits = (
            self._is_remote
            and not (can_block or is_cancellable or self.runner.asynchronous)
            and all(kind.is_sent or not kind.pending for kind in kinds)
        )
        """Whether sending the op is sure to return at once, and so needs no guard."""

    def kind(self, dtype: DType) -> Kind:
        """The kind of an output."""
        is_queued = self.runner.asynchronous
        if self.may_leave:
            return self._context._remote_kind(
                dtype, self.runner if is_queued else None, self._is_remote
            )
        return self._context._kind(dtype, is_queued)

    def prepare(self, inputs: Sequence[Tensor]) -> Tasks:
        """Wait for whatever the op could otherwise overtake, and return the tasks it involves."""
        for kind in self._kinds:
            kind.await_dispatch(self.runner)
        if self._may_fetch:
            self._await_fetched(inputs)
        tasks = _require_up(self._context, self.link, self._own_tasks, inputs)
        if self._reach.spans:
            tasks = ANY_TASK
        if self._is_remote or self.device:
            for each in inputs:
                each._require_sendable()
        stream = self._stream
        if self.runner is not stream:
            if self._has_new_functions:  # They are on their way to the worker, in the stream.
                self._confirm(inputs)
            if stream.asynchronous or stream._queue.has_sent:
                self._context._reporting(stream.wait)
            self._has_new_functions = False
            self.link.make_cancellable(tasks, self._is_function)
        # Placed functions go on without each other, since they may share a collective.
        elif self._is_function and (
            stream._queue.has_sent_writes if self.device else stream._queue.has_sent
        ):
            self._context._reporting(stream.wait)
        return tasks

    def wait(self, tasks: Tasks, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function that sends the op, which may wait for it or for its inputs."""
        if self.runner is self._stream and not self._reach.spans:
            return self._context._await(function, *arguments)
        with self.link.watchdog.ledger.involving(tasks):
            return self._context._await(function, *arguments)

    def note_sent(self, tasks: Tasks, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Leave word for later waits that the op is in the stream."""
        stream = self._stream
        if self.may_leave and self.runner is stream:
            stream._queue.has_sent = True
            if not self._has_outputs:  # A worker acknowledges such an op before it has run it.
                stream._queue.has_sent_writes |= not self._is_function
                outputs = self._confirm(inputs)
            if outputs and tasks:
                self.link.watchdog.ledger.note(stream.serial, self.device or "", tasks, outputs[0])

    def _await_fetched(self, inputs: Sequence[Tensor]) -> None:
        """Fetching a tensor from another task never ends if its op fails meanwhile."""
        for each in inputs:
            is_running = each._shape is None and each._kind.is_sent
            if is_running and each.dtype is not dtypes.resource:
                destination = self._destination(inputs) or ""
                if _task(destination) != _task(_device_of(each)):
                    _ = each.shape  # This waits for the op, and raises its failure.

    def _destination(self, inputs: Sequence[Tensor]) -> str | None:
        """The device that runs the op, if it is on another task."""
        for each in inputs:
            if each.dtype is dtypes.resource:
                name = self.link.remote_name(_device_of(each))
                return name or (self.device if self._is_function else None)
        return self.device

    def _confirm(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if device := self._destination(inputs):
            return [self.link.confirm(device, self._stream)]
        is_queued = self._reach.spans and self.runner.asynchronous
        return [self.link.confirm("", self._stream)] if is_queued else []


def _task(device: str) -> str:
    return device.rpartition("/device:")[0]


def _require_up(context: Context, link: Link, tasks: Tasks, inputs: Sequence[Tensor]) -> Tasks:
    """`tasks` and those of the inputs. Sending to one that is down could block for good."""
    for each in inputs:
        kind = each._kind
        if kind.pending and kind is not context._pending_kinds.get(kind.dtype):
            # Where a function's result lies is known only once it has run.
            task = _task(_device_of(each) if kind.is_sent else context._await(_device_of, each))
            if task not in tasks:
                tasks = tasks | {task}
    if link.watchdog.is_any_down(tasks):
        context._reporting(_refuse)
    return tasks


def _refuse() -> NoReturn:
    raise UnavailableError("Nothing was sent.")  # The guard adds which task is down, and why.


def copy(tensor: Tensor, device: str, link: Link) -> Tensor:
    """See `Link.copy`."""
    context, executor = tensor.context, link.executor
    tensor._require_sendable()
    tasks = _require_up(context, link, frozenset([_task(device)]), [tensor])
    arguments = lib.TFE_TensorHandleCopyToDevice, context._live_pointer(), device.encode()
    handle = context._await(executor._call_in, context, tensor._query, *arguments)
    result = wrap(address(handle), context._remote_kind(tensor.dtype, is_sent=True), tensor._shape)
    executor._queue.has_sent = True
    link.watchdog.ledger.note(executor.serial, device, tasks, result)
    return result


def _device_of(tensor: Tensor) -> str:
    return from_c_string(checked(lib.TFE_TensorHandleDeviceName, tensor.pointer))


def route(
    op: Op,
    kinds: Sequence[Kind],
    context: Context,
    settings: Settings,
    executor: Executor | None,
    can_block: bool,
) -> Route | None:
    """The route of an op, or None if it has nothing to do with other tasks."""
    if context._link is None:
        return None
    found = Route(op, kinds, context, context._link, settings, executor, can_block)
    return found if found.may_leave or any(kind.pending for kind in kinds) else None
