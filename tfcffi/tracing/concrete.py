"""ConcreteFunction: one trace of a Python function."""

import functools
from collections.abc import Sequence
from typing import Any

from tfcffi.dispatch.scope import active_scope
from tfcffi.eager.context import Context
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor
from tfcffi.graph import nest
from tfcffi.graph.calling import checked_inputs
from tfcffi.graph.function import Function
from tfcffi.tracing.shortcut import Shortcut, is_unobserved, shortcut_for

_ONLY_TENSORS = {Tensor}


class ConcreteFunction(Function):
    """One trace of a Python function. It takes flat inputs, and gives nested results."""

    _is_random: bool
    _is_seeded: bool
    # The contexts of its captures that were open when it was traced.
    _contexts: set[Context]
    # The results' structure, and which of its leaves are values rather than None.
    _layout: tuple[nest.Structure, list[bool]]

    @property
    def structured_outputs(self) -> Any:
        """The specs of its results, nested as the Python function returned them."""
        return self.pack(self.outputs)

    def pack(self, results: Sequence[Any]) -> Any:
        """Flat results, nested as the Python function returned them."""
        structure, valued = self._layout
        if len(results) != len(valued):
            results = nest.spread(results, valued)
        return results[0] if structure is None else nest.pack(structure, results)

    def call(self, values: Sequence[Any], name: str | None = None) -> list[Any]:
        """Apply it to values that are known to suit it, and return a flat list."""
        shortcut, scope = self._shortcut, active_scope()
        if shortcut and type(scope) is EagerScope and not scope.settings.device:
            inputs = [*values, *self.captures]
            is_eager = {*map(type, inputs)} == _ONLY_TENSORS
            if is_eager and self._pointer and is_unobserved(inputs[-1]._kind.context):
                return shortcut.run(scope, inputs)
        return super().call(values, name)

    @functools.cached_property
    def _shortcut(self) -> Shortcut | None:
        return None if self.is_compiled else shortcut_for(self.body)

    def __call__(self, *inputs: Any, name: str | None = None) -> Any:
        """Apply it in the current scope to one value for each of `inputs`."""
        return self.pack(self.call(checked_inputs(self, inputs), name))
