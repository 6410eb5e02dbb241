"""The one place that decides whether to name a oneDNN kernel directly.

The runtime replaces a float32 matrix product with oneDNN's on every call, by building a second op.
For small matrices that takes as long as the rest of the call. So a plan names the op that the
runtime would choose. The kernel, and therefore the result, is the same either way.
"""

import functools

import numpy as np

from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import own
from tfcffi.core import attrs, dtypes
from tfcffi.core.status import checked
from tfcffi.dispatch.typed_op import TypedOp
from tfcffi.eager.context import Context
from tfcffi.eager.creation import from_array
from tfcffi.eager.tensor import adopt

LABEL = "MklNameChangeOp"
"""The value of the `_kernel` attr that selects a oneDNN kernel."""

_REWRITES = {"MatMul": "_MklMatMul", "BatchMatMulV2": "_MklBatchMatMulV2"}
_observed: dict[str, bool] = {}


def rewritten(typed: TypedOp, context: Context) -> str | None:
    """Return the name of the op that the runtime would run in place of this one, if any."""
    name = typed.schema.name
    is_candidate = name in _REWRITES and typed.attrs["T"] is dtypes.float32
    return _REWRITES[name] if is_candidate and is_used(context, name) else None


def is_used(context: Context, name: str = "MatMul") -> bool:
    """Return whether the runtime gives this op to oneDNN on every device of the context."""
    if context.connection or context.accelerator_types:
        return False
    if name not in _observed:
        _observed[name] = _is_rewritten(name, context)
    return _observed[name]


@functools.cache
def label_attr() -> dict[str, bytes]:
    """Return the encoded attr that selects the kernel of a rewritten op."""
    return {"_kernel": attrs.encode("_kernel", "string", LABEL).SerializeToString()}


def _is_rewritten(name: str, context: Context) -> bool:
    """Run the op on empty matrices. A TFE_Op keeps its inputs only if another ran in its place."""
    pointer = context.pointer
    op = own(checked(lib.TFE_NewOp, pointer, name.encode()), lib.TFE_DeleteOp, pointer)
    empty = from_array(context, np.empty((0, 0), np.float32), dtypes.float32)
    checked(lib.TFE_OpAddInput, op, empty.pointer)
    checked(lib.TFE_OpAddInput, op, empty.pointer)
    output = ffi.new("TFE_TensorHandle *[1]")
    checked(lib.TFE_Execute, op, output, ffi.new("int *", 1))
    adopt(output[0], context)
    return bool(checked(lib.TFE_OpGetFlatInputCount, op))
