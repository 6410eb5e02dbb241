"""Runs a Python function as an op's kernel, on views of its inputs."""

import dataclasses
import itertools
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcffi import protos
from tfcffi.capi import ffi, lib
from tfcffi.capi.callbacks import callback
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core import attrs, dtypes, host_tensors
from tfcffi.core.caching import remember
from tfcffi.core.conversion import PYTHON_SCALARS, Array, to_array
from tfcffi.core.dtypes import DType
from tfcffi.core.nested import SEQUENCES
from tfcffi.core.registry import Argument, Schema
from tfcffi.core.shapes import compatible
from tfcffi.core.status import checked, shim_exception
from tfcffi.core.text import buffer_bytes
from tfcffi.dispatch.op import naming
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.extend.isolation import this_thread
from tfcffi.extend.shape_functions import output_shapes
from tfcffi.extend.user_functions import UserFunction, lengths_of

_NUMBER = np.number
_asarray, _from_buffer, _ndarray = np.asarray, ffi.from_buffer, np.ndarray
_lend_inputs, _set_output = lib.tfcffi_lend_inputs, lib.tfcffi_set_output


@dataclasses.dataclass(frozen=True)
class Implementation:
    """What defining an op again replaces."""

    kernel: UserFunction
    shape: UserFunction | None


class PythonOp:
    """An op that was defined in Python."""

    def __init__(self, schema: Schema, implementation: Implementation) -> None:
        self.schema, self.implementation = schema, implementation


python_ops: dict[str, PythonOp] = {}


class _Kernel:
    """A Python op with the attrs of one node, or of one eager call."""

    def __init__(self, node: Any) -> None:
        self.op = python_ops[node.op]
        self.schema = schema = self.op.schema
        self.attrs = schema.defaults | {
            name: attrs.decode(node.attr[name]) for name in schema.attr_defs if name in node.attr
        }
        self.output_lengths = lengths_of(schema.outputs, self.attrs)
        inputs, outputs = self._lay_out(schema.inputs), self._lay_out(schema.outputs)
        # None stands for strings, whose memory is not an array's.
        self.input_types = [None if each is dtypes.string else each.numpy for _, each in inputs]
        self.outputs = [
            (name, each, each.numpy if each.numpy.kind in "biufc" else None)
            for name, each in outputs
        ]
        self.is_single = self.output_lengths == [None]
        self.bound: tuple[Any, ...] = (None, None, None)

    def _lay_out(self, arguments: Sequence[Argument]) -> list[tuple[str, DType]]:
        """The name and dtype of each flat tensor."""
        flat: list[tuple[str, DType]] = []
        for each in arguments:
            group = self.attrs.get(each.type_list_attr)
            if group is None:
                count = self.attrs.get(each.number_attr, 1)
                group = [each.dtype or self.attrs[each.type_attr]] * count
            flat += [(each.name, dtype) for dtype in group]
        return flat

    def bind(self) -> tuple[Any, ...]:
        """The current implementation, its function on flat inputs, and a cache of output shapes."""
        implementation = self.op.implementation
        lengths = lengths_of(self.schema.inputs, self.attrs)
        self.bound = implementation, implementation.kernel.on_flat_inputs(self.attrs, lengths), {}
        return self.bound

    def flatten(self, result: Any) -> list[Any]:
        """What the function returned, as one value for each flat output."""
        lengths = self.output_lengths
        if len(lengths) != 1:
            values = self._counted(() if result is None else result, len(lengths), "its outputs")
        elif lengths[0] is None and _is_several(result):
            values = self._counted(result, 1, "its output")
        else:
            values = [result]
        flat = []
        for output, length, value in zip(self.schema.outputs, lengths, values, strict=True):
            flat += [value] if length is None else self._counted(value, length, repr(output.name))
        return flat

    def _counted(self, values: Any, count: int, what: str) -> list[Any]:
        is_sequence = isinstance(values, list | tuple)
        if not is_sequence or len(values) != count:
            got = len(values) if is_sequence else f"one {type(values).__name__}"
            message = f"The kernel must return {count} value(s) for {what}, but returned {got}"
            raise InvalidArgumentError(message, self.schema.name)
        return list(values)

    def converted(self, value: Any, name: str, dtype: DType) -> Array:
        """Python values take an output's dtype, and anything else must have it."""
        if value is None:
            raise DTypeError(f"The kernel returned None for output {name!r}", self.schema.name)
        is_python = type(value) in PYTHON_SCALARS or isinstance(value, SEQUENCES)
        try:
            array, found = to_array(value, dtype if is_python else None)
        except InvalidArgumentError as error:
            raise type(error)(f"Output {name!r}: {error}", self.schema.name) from None
        if found.numpy != dtype.numpy:
            raise DTypeError(
                f"Output {name!r} is {dtype}, but the kernel returned {found}: "
                f"{reprlib.repr(value)}. Cast it with `astype`",
                self.schema.name,
            )
        return array


def _is_several(result: Any) -> bool:
    """Whether this holds outputs, rather than being one written as nested lists."""
    return isinstance(result, tuple) or (
        isinstance(result, list) and any(isinstance(each, _ndarray) for each in result)
    )


class _Lent:
    """Owns an input for its views, so the runtime neither frees nor reuses what a kernel keeps."""

    __slots__ = ("__array_struct__",)
    __array_struct__: object


_kernels: dict[int, _Kernel] = {}
_serials = itertools.count(1)


@callback("tfcffi_create_kernel", status=1, failure=0)
def _create(construction: Pointer, status: Pointer) -> int:
    buffer = own(checked(lib.TF_OpKernelConstruction_GetNodeDef, construction), lib.TF_DeleteBuffer)
    node = protos.NodeDef.FromString(buffer_bytes(buffer))
    serial = next(_serials)
    _kernels[serial] = naming(node.op, _Kernel, node)
    return serial


@ffi.def_extern()  # type: ignore[untyped-decorator]
def tfcffi_forget_kernel(serial: int) -> None:
    del _kernels[serial]


@callback("tfcffi_run_kernel", status=2)
def _run(serial: int, context: int, status: Pointer) -> None:
    kernel = _kernels[serial]
    implementation, function, known_shapes = kernel.bound
    if implementation is not kernel.op.implementation:
        implementation, function, known_shapes = kernel.bind()

    arrays: list[Any] = kernel.input_types.copy()
    if failure := _lend_inputs(context, id(arrays)):
        raise shim_exception(failure)
    shapes = []
    for position, item in enumerate(arrays):
        if type(item) is int:
            array = host_tensors.view(own(ffi.cast("TF_Tensor *", item), lib.TF_DeleteTensor))
        else:
            lent = _Lent()
            lent.__array_struct__ = item
            array = _asarray(lent)
        arrays[position] = array
        shapes.append(array.shape)

    expected = None
    if implementation.shape:
        expected = known_shapes.get(key := tuple(shapes))
        if expected is None:
            expected = remember(
                known_shapes, key, output_shapes(implementation.shape, key, kernel.attrs)
            )

    result = this_thread.isolated().run(function, *arrays)

    if isinstance(result, _NUMBER):  # What arithmetic on a 0-d array gives.
        result = np.asarray(result)
    values = (result,) if kernel.is_single and type(result) is _ndarray else kernel.flatten(result)
    for position, array in enumerate(values):
        name, dtype, numpy_type = kernel.outputs[position]
        if type(array) is not _ndarray or array.dtype is not numpy_type:
            array = kernel.converted(array, name, dtype)
        shape = array.shape
        # The optimiser believes the shape function, so a disagreement would give wrong results.
        if expected and shape != expected[position] and not compatible(shape, expected[position]):
            raise InvalidArgumentError(
                f"The kernel returned shape {shape} for output {name!r}, but the shape function "
                f"says {expected[position]}",
                kernel.schema.name,
            )
        if array.dtype is numpy_type and array.flags.c_contiguous:
            memory = _from_buffer(array)
            if failure := _set_output(
                context, position, dtype.number, shape, len(shape), memory, len(memory)
            ):
                raise shim_exception(failure)
        else:
            output = host_tensors.copy_of(array, dtype)
            checked(lib.TF_SetOutput, ffi.cast("TF_OpKernelContext *", context), position, output)
