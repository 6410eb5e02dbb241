"""Steps around the ops whose kernels would otherwise break a promise of this library."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import dtypes, files
from tfcffi.dispatch import preconditions
from tfcffi.dispatch.scope import current_scope
from tfcffi.errors import DTypeError

Apply = Callable[[Any, Sequence[Any]], Any]
Guard = Callable[[Any, Sequence[Any], Apply], Any]
"""Takes an Op, its inputs as the user gave them, and a function that applies an op to inputs."""


def _copy_first(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    """These kernels write into their first input, which other tensors and arrays may show."""
    first, *rest = inputs
    return apply(op, [ops.DeepCopy(first), *rest])


def _refuse_singular(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    """The logarithm of a singular matrix never converges, whereas inverting one fails."""
    if current_scope().is_eager:
        ops.MatrixInverse(inputs[0])
    return apply(op, inputs)


def _check_preconditions(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    preconditions.check(op, inputs)
    return apply(op, inputs)


def _take_variables_dtype(op: Any, inputs: Sequence[Any], apply: Apply) -> Any:
    """These kernels abort unless their attr T is the dtype of every variable that they update."""
    found = {op.attrs.get("T")}
    for argument, value in zip(op.schema.inputs, inputs, strict=True):
        if argument.dtype is dtypes.resource:
            found.add(preconditions.variable_layout(value)[0])
    found.discard(None)
    if len(found) > 1:
        raise DTypeError(f"The variables must share one dtype, got {sorted(map(str, found))}")
    if op.name in preconditions.CHECKED_OPS:
        preconditions.check(op, inputs)
    return apply(_with_dtype(op, *found) if found else op, inputs)


@functools.lru_cache(maxsize=256)
def _with_dtype(op: Any, dtype: dtypes.DType) -> Any:
    return op.with_attrs(T=dtype)


_GUARDS: dict[str, Guard] = {
    "Inplace(Add|Sub|Update)|_ParallelConcatUpdate": _copy_first,
    "(Experimental)?DatasetToTFRecord": files.apply_and_close,
    "MatrixLogarithm": _refuse_singular,
    r"Resource(Apply\w+|SparseApply\w+|ScatterNd\w+|StridedSliceAssign)": _take_variables_dtype,
    "|".join(preconditions.CHECKED_OPS): _check_preconditions,
}


@functools.lru_cache(maxsize=4096)
def guard_for(name: str) -> Guard | None:
    """The guard of the op with this name, if it has one."""
    return next((guard for names, guard in _GUARDS.items() if re.fullmatch(names, name)), None)
