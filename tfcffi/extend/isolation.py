"""The scope of Python code that the runtime calls, which is the same on every thread."""

import contextvars
import weakref

from tfcffi.capi.ownership import Pointer
from tfcffi.dispatch import scope
from tfcffi.eager.context import Context
from tfcffi.eager.executor import Executor
from tfcffi.eager.scope import EagerScope


class _Inline(Executor):
    """Runs ops at once, even in an asynchronous context, whose queue may be waiting for us."""

    def __init__(self) -> None:
        self.asynchronous, self.serial, self._contexts = False, -1, weakref.WeakSet()

    def _serve(self, context: Context) -> Pointer:
        return context._inline


_template = contextvars.Context()
_template.run(scope.enter, EagerScope(scope.Settings(executor=_Inline())))

isolated = _template.copy
"""`isolated().run(f)` calls `f` outside the caller's tape, graph, device and executor blocks."""
