"""Steps that run before ops whose kernels would break a promise of this library."""

from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops

Guard = Callable[[Any, Sequence[Any]], Sequence[Any]]
"""Takes an Op and its inputs as the user gave them, and returns the inputs to use, or raises."""


def _copy_first(op: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    """These kernels write into their first input, which other tensors and arrays may show."""
    first, *rest = inputs
    return [ops.DeepCopy(first), *rest]


GUARDS: dict[str, Guard] = dict.fromkeys(
    ["InplaceAdd", "InplaceSub", "InplaceUpdate", "_ParallelConcatUpdate"], _copy_first
)
