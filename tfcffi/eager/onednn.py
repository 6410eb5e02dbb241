"""Names oneDNN's matrix product directly, where the runtime would choose it.

The runtime makes that choice anew on every call, by building a second op, and for small matrices
this takes longer than the product. The kernel, and so the result, is the same either way.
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
_REWRITES = {"MatMul": b"_MklMatMul", "BatchMatMulV2": b"_MklBatchMatMulV2"}
_observed: dict[str, bool] = {}


def rewritten(typed: TypedOp, context: Context) -> bytes | None:
    """The op that the runtime would run in place of this one, if any."""
    name = typed.schema.name
    is_candidate = name in _REWRITES and typed.attrs["T"] is dtypes.float32
    return _REWRITES[name] if is_candidate and is_used(context, name) else None


def is_used(context: Context, name: str = "MatMul") -> bool:
    """Whether the runtime gives this op to oneDNN, on every device of the context."""
    if not context._is_plain or any(each.type != "CPU" for each in context.devices()):
        return False
    if name not in _observed:
        _observed[name] = _is_rewritten(name, context)
    return _observed[name]


@functools.cache
def label() -> dict[str, bytes]:
    """The attr that selects the kernel of a rewritten op."""
    return {"_kernel": attrs.encode("_kernel", "string", LABEL).SerializeToString()}


def _is_rewritten(name: str, context: Context) -> bool:
    """Run it on empty matrices. An op keeps its inputs only if another ran in its place."""
    pointer = context.pointer
    op = own(checked(lib.TFE_NewOp, pointer, name.encode()), lib.TFE_DeleteOp, pointer)
    empty = from_array(context, np.empty((0, 0), np.float32), dtypes.float32)
    checked(lib.TFE_OpAddInput, op, empty.pointer)
    checked(lib.TFE_OpAddInput, op, empty.pointer)
    output = ffi.new("TFE_TensorHandle *[1]")
    checked(lib.TFE_Execute, op, output, ffi.new("int *", 1))
    adopt(output[0], context)
    return bool(checked(lib.TFE_OpGetFlatInputCount, op))
