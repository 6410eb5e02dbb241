"""Steps that run before ops whose kernels would break a promise of this library."""

from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import files

Apply = Callable[[Sequence[Any]], Any]
Guard = Callable[[Any, Sequence[Any], Apply], Any]
"""Takes an Op, its inputs as the user gave them, and a function that applies it to inputs."""


def _copy_first(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    """These kernels write into their first input, which other tensors and arrays may show."""
    first, *rest = inputs
    return apply([ops.DeepCopy(first), *rest])


def _close_the_file(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    """These kernels never close the file that they write, so a failed upload would go unheard."""
    with files.closing(inputs[1]):
        return apply(inputs)


GUARDS: dict[str, Guard] = {
    name: guard
    for guard, names in {
        _copy_first: "InplaceAdd InplaceSub InplaceUpdate _ParallelConcatUpdate",
        _close_the_file: "DatasetToTFRecord ExperimentalDatasetToTFRecord",
    }.items()
    for name in names.split()
}
