"""The scope of Python code that the runtime calls, which is the same on every thread."""

import contextvars
import weakref
from collections.abc import Sequence
from typing import Any

from tfcffi.capi.interrupts import in_main_thread
from tfcffi.capi.ownership import Pointer
from tfcffi.dispatch import scope
from tfcffi.dispatch.op import Op
from tfcffi.eager.context import Context
from tfcffi.eager.executor import Executor
from tfcffi.eager.scope import EagerScope
from tfcffi.graph.function import Function


class _Inline(Executor):
    """Runs ops at once, even in an asynchronous context, whose queue may be waiting for us."""

    def __init__(self) -> None:
        self.asynchronous, self.serial, self._contexts = False, -1, weakref.WeakSet()

    def _serve(self, context: Context) -> Pointer:
        return context._inline


class _CallbackScope(EagerScope):
    """Applies functions op by op on the runtime's threads.

    The runtime would queue them for those same few threads, which may all be waiting like this one.
    """

    def with_settings(self, settings: scope.Settings) -> EagerScope:
        return _CallbackScope(settings)

    def apply(self, op: Op, inputs: Sequence[Any], name: str | None = None) -> Any:
        if op.functions and not in_main_thread():
            values = op.convert(inputs, self)
            outputs = _stepwise(op, values)
            if outputs is not None:
                return op.typed(tuple([each.dtype for each in values])).pack(outputs)
        return super().apply(op, inputs, name)


def _stepwise(op: Op, values: list[Any]) -> list[Any] | None:
    """The outputs of a call, a branch or a loop; None for any other op."""
    functions = {each.name: each for each in op.functions if isinstance(each, Function)}
    if op.schema.function and op.name in functions:
        return functions[op.name].replay(values)
    given = {attr: functions.get(getattr(value, "name", "")) for attr, value in op.attrs.items()}
    match op.name.removeprefix("Stateless").removeprefix("Stateful"), given:
        case "PartitionedCall", {"f": Function() as function}:
            return function.replay(values)
        case "If", {"then_branch": Function() as then, "else_branch": Function() as otherwise}:
            return (then if values[0] else otherwise).replay(values[1:])
        case "While", {"cond": Function() as goes_on, "body": Function() as body}:
            while goes_on.replay(values)[0]:
                values = body.replay(values)
            return values
    return None


_template = contextvars.Context()
_template.run(scope.enter, _CallbackScope(scope.Settings(executor=_Inline())))

isolated = _template.copy
"""`isolated().run(f)` calls `f` outside the caller's tape, graph, device and executor blocks."""
