"""Hashes what determines a dataset's elements, so that a cache on disk belongs to one pipeline.

The runtime's `DatasetFingerprint` op is not used. It ignores the values of variables, fails on
unnamed lookup tables, and gives another result in each process for a pipeline that reads files.
"""

import contextlib
import hashlib
from collections.abc import Iterable

import numpy as np

from tfcffi import files, ops
from tfcffi.core.conversion import Array
from tfcffi.dispatch import scope
from tfcffi.dispatch.op import Op
from tfcffi.eager.scope import outermost
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import AbortedError
from tfcffi.graph.function import Function
from tfcffi.models.objects.containers import table_dtypes


def fingerprint(variant: Tensor, source_files: Iterable[bytes]) -> str:
    """Return a hash of a pipeline's ops, functions and data, and of its files' sizes and times.

    Generated names are left out, so the same pipeline has the same hash in every process.
    """
    hasher = _Hasher()
    hasher.add([(name, files.stat(name)) for name in source_files])
    values = [variant]
    positions = {id(variant): 0}
    for value in values:  # The list grows during the loop.
        op, inputs = getattr(value, "origin", None) or (None, ())
        if isinstance(value, Tensor):
            with scope.using(outermost()), value.context.as_default():
                hasher.add_contents(value, op)
        if op:
            hasher.add_op(op)
        for source in inputs:
            if id(source) not in positions:
                positions[id(source)] = len(values)
                values.append(source)
        hasher.add([positions[id(source)] for source in inputs])
    return hasher.digest.hexdigest()[:16]


class _Hasher:
    """Feeds descriptions of ops, functions and values to one digest."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._function_numbers: dict[object, int] = {}

    def add(self, *facts: object) -> None:
        self.digest.update(repr(facts).encode())

    def add_contents(self, tensor: Tensor, maker: Op | None) -> None:
        """Add the value of a tensor, or of the variable or lookup table whose handle it is."""
        if tensor.dtype.category != "opaque":
            self._add_array(np.asarray(tensor))
        elif maker and maker.name == "VarHandleOp":
            self.add_contents(ops.ReadVariableOp(tensor, maker.attrs["dtype"]), None)
        elif maker and "value_dtype" in maker.attrs:
            with contextlib.suppress(AbortedError):  # The table is not initialised yet.
                keys, values = map(
                    np.asarray, ops.LookupTableExportV2(tensor, *table_dtypes(tensor))
                )
                # A table's own order differs from one process to the next.
                order = np.argsort(keys) if keys.ndim == 1 else slice(None)
                self._add_array(keys[order])
                self._add_array(values[order])

    def _add_array(self, array: Array) -> None:
        self.add(array.dtype.name, array.shape)
        if not array.dtype.hasobject:
            self.digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return
        for string in array.flat:
            self.digest.update(b"%d:%b" % (len(string), string))

    def add_op(self, op: Op) -> None:
        self.add(None if op.schema.function else op.name)
        for name, attr_def in op.schema.attr_defs.items():
            if name in op.encoded and name != "shared_name" and "func" not in attr_def.type:
                self.add(name, hashlib.sha256(op.encoded[name]).digest())
        for function in op.functions:
            if isinstance(function, Function) and function not in self._function_numbers:
                self._function_numbers[function] = len(self._function_numbers)
                self._add_function(function)
            self.add(self._function_numbers.get(function))

    def _add_function(self, function: Function) -> None:
        body = function.body
        values = [*body.inputs, *(value for each in body.operations for value in each.outputs)]
        positions = {value: position for position, value in enumerate(values)}
        for operation in body.operations:
            self.add_op(operation.op)
            self.add([positions[value] for value in operation.inputs])
        self.add([positions[value] for value in body.outputs])
