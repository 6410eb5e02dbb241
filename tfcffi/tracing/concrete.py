"""ConcreteFunction: one trace of a Python function."""

from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.dispatch.op import Op
from tfcffi.eager.context import Context
from tfcffi.graph import nest
from tfcffi.graph.function import Function
from tfcffi.graph.function_call import checked_inputs


class ConcreteFunction(Function):
    """One trace of a Python function, as `TracedFunction.concrete` returns it.

    It is a `Function` that takes its tensors as separate arguments, and returns its results in
    the structure that the Python function gave them.

    Example:
        >>> concrete = tfc.function(lambda x: {"double": x * 2}).concrete(tfc.Spec((None,)))
        >>> concrete([1.0, 2.0])["double"].tolist()
        [2.0, 4.0]
    """

    # Whether it has random ops with no seed of their own, and whether `set_seed` seeded those.
    is_random: bool
    is_seeded: bool
    # The contexts of its captures that were open when it was traced.
    capture_contexts: set[Context]
    # The structure of the results, and which of its leaves are values rather than None.
    output_layout: tuple[nest.Structure, list[bool]]
    # If it is seeded: rewrites a dataset op that takes it, so that each epoch gets new numbers.
    reseed_each_epoch: Callable[[Op], Op] | None = None

    @property
    def structured_outputs(self) -> Any:
        """The specs of its results, nested as the Python function returned them."""
        return self.pack(self.outputs)

    def pack(self, results: Sequence[Any]) -> Any:
        """Nest flat results as the Python function returned them.

        :meta private:
        """
        structure, has_value = self.output_layout
        if len(results) != len(has_value):
            results = nest.spread(results, has_value)
        return results[0] if structure is None else nest.pack(structure, results)

    def __call__(self, *inputs: Any, name: str | None = None) -> Any:
        """Call the function with one value for each of its `inputs`."""
        return self.pack(self.call(checked_inputs(self, inputs), name))
