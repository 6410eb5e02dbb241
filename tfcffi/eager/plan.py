"""Plans: ops bound to a context, dtypes and placement, so that running one is a single C call."""

import weakref
from collections.abc import Sequence
from typing import Any

from tfcffi.capi import ffi, interrupts, lib
from tfcffi.capi.ownership import Pointer, address, own
from tfcffi.core import attrs, dtypes
from tfcffi.core.dtypes import DType
from tfcffi.core.status import checked, shim_exception
from tfcffi.dispatch import seeds
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Settings
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.eager import onednn
from tfcffi.eager.backend import BasePlan
from tfcffi.eager.cancellation import CancellationManager
from tfcffi.eager.context import Context, DispatchKey
from tfcffi.eager.executor import Executor
from tfcffi.eager.resource_deleter import ResourceDeleter
from tfcffi.eager.tensor import Tensor, wrap
from tfcffi.errors import CancelledError, UnimplementedError

_BLOCKING_TRAITS = Trait.WAITS_FOR_PEER | Trait.BLOCKS | Trait.IGNORES_CANCELLATION
_ENDLESS_TRAITS = _BLOCKING_TRAITS | Trait.LOOPS | Trait.BLOCKS_IN_GRAPH
_HANDLES = ffi.typeof("intptr_t[]")
_execute, _new, _unpack, _NULL = lib.tfcffi_execute, ffi.new, ffi.unpack, ffi.NULL
_idle_cancellations: list[CancellationManager] = []


def calls_function(op: Op) -> bool:
    """Return whether an op is a function, or has one as an attr."""
    schema = op.schema
    return bool(schema.function) or any("func" in attr.type for attr in schema.attr_defs.values())


def can_block(op: Op) -> bool:
    """Return whether an op can wait for something other than its own arithmetic."""
    return calls_function(op) or bool(traits_of(op.name) & _BLOCKING_TRAITS)


def may_never_end(op: Op) -> bool:
    """Return whether an op, or a function that it runs, may loop or wait for another op."""
    if not op.functions:
        return can_block(op)
    functions: list[Any] = op.functions
    traits = [traits_of(op.name), *(function.traits for function in functions)]
    return any(each & _ENDLESS_TRAITS for each in traits)


class Plan(BasePlan[Tensor]):
    """An op that the runtime executes, as a TFE_Op whose attrs and device are already set.

    A backend may subclass it, and override `choose_runner`, `output_key` and `dispatch`.
    """

    is_local = True
    """Whether the op runs in this process, as it is. Only then can its TFE_Op be used again."""

    def __init__(
        self, op: Op, keys: Sequence[DispatchKey], context: Context, settings: Settings
    ) -> None:
        schema, traits = op.schema, traits_of(op.name)
        if any(argument.is_reference for argument in (*schema.inputs, *schema.outputs)):
            raise UnimplementedError(
                "Ops on TF1 reference variables run only in a Session", op.name
            )
        self.op, self.context, self.device = op, context, settings.device
        self.typed = typed = op.typed(tuple([key.dtype for key in keys]))
        self.executor: Executor | None = settings.executor or context.executor
        self.awaits_peer = Trait.WAITS_FOR_PEER in traits
        self._ignores_cancellation = Trait.IGNORES_CANCELLATION in traits
        self._can_block = bool(settings.cancellation) or can_block(op)
        self._has_pending_inputs = any(key.pending for key in keys)
        self._opaque_inputs = [
            position for position, key in enumerate(keys) if key.dtype.category == "opaque"
        ]
        self._has_opaque_outputs = any(dtype.category == "opaque" for dtype in typed.output_dtypes)
        self.runner = self.choose_runner()
        self.is_queued = bool(self.runner and self.runner.asynchronous)
        self._may_never_end = self.is_queued and may_never_end(op)
        self._output_keys = [self.output_key(dtype) for dtype in typed.output_dtypes]
        may_wait = self.is_queued or self._has_pending_inputs or self._can_block
        self._is_direct = self.is_local and not may_wait
        if self._is_direct and typed.is_single and not self._has_opaque_outputs:
            self.single_output_key = self._output_keys[0]
        self._pointer = self._build(len(keys))
        self.address = address(self._pointer)

    def choose_runner(self) -> Executor | None:
        """Return the executor that runs the op, or None to run it inline."""
        # An op that cannot be cancelled could block an executor for good.
        return None if self._ignores_cancellation else self.executor

    def output_key(self, dtype: DType) -> DispatchKey:
        """Return the dispatch key of an output."""
        return self.context.dispatch_key(dtype, self.is_queued)

    def _seed_attrs(self) -> dict[str, bytes]:
        context = self.context
        if not seeds.needs_seed(self.typed):
            return {}
        context._random_stream = context._random_stream or seeds.next_seeds()
        numbers = seeds.seed_attrs(self.typed, (self.device, context._random_stream))
        numbers["_generation"] = context._kernel_generation
        return {
            name: attrs.encode(name, "int", number).SerializeToString()
            for name, number in numbers.items()
        }

    def _build(self, input_count: int) -> Pointer:
        """Make the shim's `tfcffi_plan`, which holds all that it needs to execute the op."""
        context, pointer = self.context, self.context.live_pointer()
        name, encoded = self.op.name, self.typed.encoded | self._seed_attrs()
        functions: list[Any] = self.op.functions
        for function in functions:
            function.add_to(context)
            name, encoded = function.optimize_call(context, name, encoded)
        if kernel := onednn.rewritten(self.typed, context):
            name, encoded = kernel, encoded | onednn.label_attr()
        template = own(checked(lib.TFE_NewOp, pointer, name.encode()), lib.TFE_DeleteOp, pointer)
        for attr, value in encoded.items():
            checked(lib.TFE_OpSetAttrValueProto, template, attr.encode(), value, len(value))
        fields = {
            "context": pointer,
            "executor": context.attach(self.runner),
            "executor_is_default": self.runner is None,
            "name": ffi.new("char[]", name.encode()),
            "device": ffi.new("char[]", self.device.encode()),
            "attrs": lib.TFE_OpGetAttrs(template),
            "num_inputs": input_count,
            "num_outputs": len(self._output_keys),
            "reuse": self.is_local,
            # A reused op stays on the device of its last run, but must follow its resources.
            "place_each_time": dtypes.resource in self.typed.input_dtypes
            and len(context.devices()) > 1,
        }
        memory = ffi.new("tfcffi_plan *", fields)
        plan = ffi.cast("tfcffi_plan *", memory)
        return own(plan, lib.tfcffi_release_plan, memory, fields, template)

    def run(self, inputs: Sequence[Tensor], handles: list[int], settings: Settings) -> Any:
        if self._is_direct:
            outputs = self.execute(inputs, handles)
        elif (cancellation := settings.cancellation) and cancellation.cancelled:
            raise CancelledError("The CancellationManager was cancelled", self.op.name)
        else:
            outputs = self.dispatch(inputs, handles, cancellation)
        if self._has_opaque_outputs:
            propagate_dependencies(self.op, inputs, outputs)
        return self.typed.pack(outputs)

    def dispatch(
        self, inputs: Sequence[Tensor], handles: list[int], cancellation: CancellationManager | None
    ) -> list[Tensor]:
        """Queue the op, or run it in a way that Ctrl-C can end."""
        if self.runner and self.is_queued:
            manager = self.runner._admit(self._can_block, cancellation) or _NULL
            self.runner.pending.awaits_peer |= self.awaits_peer
            self.runner.pending.may_never_end |= self._may_never_end
            for position in self._opaque_inputs:
                for dependency in inputs[position].dependencies:
                    if isinstance(dependency, ResourceDeleter):
                        dependency.last_user = weakref.ref(self.runner)
            return self.context.guarded(self.execute, inputs, handles, manager)
        if self._has_pending_inputs:
            for tensor in inputs:
                if tensor.dispatch_key.pending:
                    _ = tensor.shape  # Unlike the op's own wait for it, this one can be ended.
        return self.execute_interruptibly(inputs, handles, cancellation)

    def execute(
        self, inputs: Sequence[Tensor], handles: list[int], cancellation: Pointer = _NULL
    ) -> list[Tensor]:
        """Make the C call. `inputs` keeps the handles valid if Ctrl-C leaves it running."""
        count = len(self._output_keys)
        outputs = _new(_HANDLES, count)
        if failure := _execute(self.address, handles, outputs, cancellation):
            raise shim_exception(failure, self.op.name)
        return list(map(wrap, _unpack(outputs, count), self._output_keys))

    def execute_interruptibly(
        self, inputs: Sequence[Tensor], handles: list[int], cancellation: CancellationManager | None
    ) -> list[Tensor]:
        """Make the C call so that Ctrl-C cancels it, or else stops waiting for it."""
        if self._ignores_cancellation:
            if self.executor:
                self.executor.wait()
            if Trait.UNSTAGES not in traits_of(self.op.name):
                return interrupts.in_background(self.execute, inputs, handles)
            # After Ctrl-C the op still takes an item, so the next identical op gets that item.
            values = [tensor.numpy().tobytes() for tensor in inputs]
            key = self.context, self.device, self.op.name, *self.typed.encoded.items(), *values
            return interrupts.resumable(key, self.execute, inputs, handles)
        if not self._can_block:
            return self.execute(inputs, handles)
        try:
            manager = cancellation or _idle_cancellations.pop()
        except IndexError:
            manager = CancellationManager()
        outputs = interrupts.interruptible(
            manager.cancel, self.execute, inputs, handles, manager.pointer
        )
        if not (cancellation or manager.cancelled):
            _idle_cancellations.append(manager)
        return outputs


def propagate_dependencies(op: Op, inputs: Sequence[Tensor], outputs: list[Tensor]) -> None:
    """Have each handle or dataset keep alive the resources and functions that it may refer to."""
    traits = traits_of(op.name)
    dependencies = frozenset().union(*(tensor.dependencies for tensor in inputs))
    if op.functions:
        dependencies |= {op}
    for output in outputs:
        if output.dtype.category == "opaque":
            output.depend_on(dependencies)
        if output.dtype is dtypes.variant:
            # `iterate` reads a dataset's element types from its origin.
            output.origin = op, tuple(inputs) if Trait.USES_DATASET in traits else ()
    if Trait.MAKES_EXPORTABLE_RESOURCE in traits and not op.schema.function:
        outputs[0].origin = op, tuple(inputs)
