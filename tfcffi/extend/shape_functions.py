"""The shape function of an op defined in Python, for graphs and for checking its kernel."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.capi import ffi, lib
from tfcffi.capi.callbacks import report
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core.registry import Argument, Schema
from tfcffi.core.shapes import Shape, as_shape
from tfcffi.core.status import checked
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.extend.isolation import isolated

ShapeFunction = Callable[..., Sequence[Any]]


def grouped(flat: Sequence[Any], lengths: Sequence[int | None]) -> list[Any]:
    """One item for each declared input: a list where `lengths` has a length, else a lone value."""
    items = iter(flat)
    return [next(items) if size is None else [*itertools.islice(items, size)] for size in lengths]


def _length_attrs(arguments: Sequence[Argument]) -> list[str]:
    return [each.number_attr or each.type_list_attr for each in arguments if each.is_list]


def require_countable_lists(schema: Schema) -> None:
    """The runtime tells a shape function only how many inputs there are in all."""
    if len(set(_length_attrs(schema.inputs))) > 1 or len(_length_attrs(schema.outputs)) > 1:
        raise InvalidArgumentError(
            "A shape function needs list inputs of one length, and at most one list output",
            schema.name,
        )


def output_shapes(schema: Schema, function: ShapeFunction, flat: Sequence[Shape]) -> list[Shape]:
    """The flat output shapes that `function` gives for flat input shapes."""
    lists = len(_length_attrs(schema.inputs))
    length = (len(flat) - len(schema.inputs) + lists) // max(lists, 1)
    arguments = grouped(flat, [length if each.is_list else None for each in schema.inputs])
    result = isolated().run(function, *arguments)
    try:
        if not isinstance(result, list | tuple) or len(result) != len(schema.outputs):
            raise TypeError(f"there are {len(schema.outputs)}")
        return [
            as_shape(shape)
            for output, item in zip(schema.outputs, result, strict=True)
            for shape in (item if output.is_list else [item])
        ]
    except TypeError as error:
        message = f"The shape function must return a list with a shape for each output ({error})"
        raise DTypeError(f"{message}; got {result!r}", schema.name) from None


def c_shape_function(schema: Schema, current: Callable[[], ShapeFunction | None]) -> Pointer:
    """A C function that applies the `current` shape function. Its caller names no op."""

    def infer(context: Pointer, status: Pointer) -> None:
        checked(lib.TF_ShapeInferenceContextSetUnknownShape, context)
        if function := current():
            _infer(schema, function, context)

    def fail(kind: object, error: BaseException, traceback: Any) -> None:
        report(error, traceback.tb_frame.f_locals["status"])

    return ffi.callback("void(TF_ShapeInferenceContext *, TF_Status *)", infer, onerror=fail)


def _infer(schema: Schema, function: ShapeFunction, context: Pointer) -> None:
    inputs = [_read(context, at) for at in range(lib.TF_ShapeInferenceContextNumInputs(context))]
    try:
        outputs = output_shapes(schema, function, inputs)
    except TypeError as error:
        # Arithmetic on an unknown size gives an unknown shape. The kernel asks again later.
        is_partial = any(shape is None or None in shape for shape in inputs)
        if is_partial and not isinstance(error, DTypeError):
            return
        raise
    for position, shape in enumerate(outputs):
        if shape is not None:
            checked(
                lib.TF_ShapeInferenceContextSetOutput, context, position, _handle(context, shape)
            )


def _read(context: Pointer, position: int) -> Shape:
    shape = own(lib.TF_NewShapeHandle(), lib.TF_DeleteShapeHandle)
    checked(lib.TF_ShapeInferenceContextGetInput, context, position, shape)
    if not lib.TF_ShapeInferenceContextRankKnown(context, shape):
        return None
    size = own(lib.TF_NewDimensionHandle(), lib.TF_DeleteDimensionHandle)
    sizes = []
    for axis in range(lib.TF_ShapeInferenceContextRank(context, shape)):
        lib.TF_ShapeInferenceContextDim(context, shape, axis, size)
        sizes.append(lib.TF_DimensionHandleValue(size))
    return as_shape(sizes)


def _handle(context: Pointer, shape: Sequence[int | None]) -> Pointer:
    """The C API builds a shape only by joining vectors, where -1 as a size_t is an unknown size."""
    owned = functools.partial(own, delete=lib.TF_DeleteShapeHandle)
    handle = owned(lib.TF_ShapeInferenceContextScalar(context))
    for size in shape:
        unsigned = ffi.cast("size_t", -1 if size is None else size)
        vector = owned(lib.TF_ShapeInferenceContextVectorFromSize(context, unsigned))
        checked(lib.TF_ShapeInferenceContextConcatenateShapes, context, handle, vector, handle)
    return handle
