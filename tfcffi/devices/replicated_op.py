"""Runs one op on each component of a ParallelDevice."""

from collections.abc import Sequence
from typing import Any

from tfcffi.capi import thread_pool
from tfcffi.core import dtypes
from tfcffi.devices.custom import CustomDevice
from tfcffi.devices.device_op import DeviceOp
from tfcffi.devices.routing import own_task, router_of
from tfcffi.devices.variable_writes import written_inputs
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.dispatch.typed_op import flatten
from tfcffi.eager.cancellation import CancellationManager
from tfcffi.eager.executor import Executor
from tfcffi.eager.plan import can_block, may_never_end
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import InvalidArgumentError
from tfcffi.extend.python_ops import is_python_op

# A kernel on this many input elements takes about as long as handing it to another thread.
_MOST_ELEMENTS_IN_TURN = 2**15


class ReplicatedOp:
    """How one op runs on the components: in turn if it is sure to be quick, or else all at once."""

    def __init__(
        self,
        device: CustomDevice,
        components: Sequence[str],
        op: DeviceOp,
        inputs: Sequence[Tensor],
        synchronous_executor: Executor,
    ) -> None:
        settings = op._scope.settings
        self._device, self._components, self._context = device, components, settings.context
        self._may_never_end = may_never_end(op._op)
        custom = [name for name in components if router_of(self._context).find(name)]
        self._is_plain_kernel = not (
            custom
            or can_block(op._op)
            or is_python_op(op.name)
            or Trait.USES_FILES in traits_of(op.name)
        )
        # An asynchronous executor would run local components in turn, and remote ones too if they
        # wait. Then the op waits for that queue instead, and runs outside it.
        self._outside_queue: tuple[Executor, DeviceOp] | None = None
        queue, task = settings.executor or self._context.executor, own_task(self._context)
        is_local = all(name in custom or name.startswith(f"{task}/") for name in components)
        if queue and queue.asynchronous and (is_local or self._may_never_end):
            settings = settings._replace(executor=synchronous_executor)
            input_dtypes = tuple(tensor.dtype for tensor in inputs)
            self._outside_queue = queue, DeviceOp(op._op, input_dtypes, settings)
        has_parallel_input = any(map(device.holds, inputs))
        ordinary_resources = {
            position
            for position, tensor in enumerate(inputs)
            if tensor.dtype is dtypes.resource and not device.holds(tensor)
        }
        is_function = bool(op._op.schema.function)
        changes_one = bool(ordinary_resources) and (
            not (is_function or op.output_dtypes)
            or bool(ordinary_resources & written_inputs(op._op, len(inputs)))
        )
        functions: list[Any] = op._op.functions
        needs_peers = any(Trait.NEEDS_OTHER_TASKS in function.traits for function in functions)
        if changes_one and (has_parallel_input or needs_peers):
            raise InvalidArgumentError(
                "An ordinary variable cannot take a value for each component. Create the variable "
                "inside the ParallelDevice's block, or `unpack` the value and assign it afterwards",
                op.name,
            )
        # Otherwise an ordinary variable would be updated once for each component.
        uses_one = bool(ordinary_resources) and not is_function
        self._runs_once = changes_one or (uses_one and not has_parallel_input)

    def run(self, op: DeviceOp, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run the op, and return its outputs as tensors on the parallel device."""
        if self._runs_once:
            return op.run(inputs)
        if self._outside_queue:
            queue, op = self._outside_queue
            self._context.guarded(queue.wait)
        device, count = self._device, len(self._components)
        columns = [device.unwrap(x) if device.holds(x) else (x,) * count for x in inputs]
        rows = list(zip(*columns)) or [()] * count  # noqa: B905 (same length)
        # An op on remote inputs is only sent from here, which is quick whatever their size.
        if count == 1 or (
            self._is_plain_kernel
            and sum(x.size for x in rows[0] if not x.dispatch_key.backend) <= _MOST_ELEMENTS_IN_TURN
        ):
            outputs = list(map(op.run, rows, self._components))
        else:
            outputs = self._run_at_once(op, rows)
        return list(map(device.wrap, zip(*outputs), op.output_dtypes))  # noqa: B905 (same length)

    def _run_at_once(self, op: DeviceOp, rows: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        settings, components = op._scope.settings, self._components
        if not self._may_never_end:
            return thread_pool.run_together(
                lambda index: op.run(rows[index], components[index]), len(rows), lambda: None
            )
        manager = settings.cancellation or CancellationManager()

        def run_component(index: int) -> list[Tensor]:
            scope = EagerScope(settings._replace(device=components[index], cancellation=manager))
            return flatten(scope.apply(op._op, rows[index]))

        return thread_pool.run_together(run_component, len(rows), manager.cancel)
