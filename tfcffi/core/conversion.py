"""Converts Python values to NumPy arrays of a TensorFlow dtype, never changing one silently."""

import reprlib
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.core.nested import SEQUENCES, FlattenedList
from tfcffi.errors import DTypeError, InvalidArgumentError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

PYTHON_SCALARS = frozenset({bool, int, float, complex, str, bytes})
_WITHOUT_DTYPE = PYTHON_SCALARS.union(SEQUENCES)
_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


def to_array(value: object, dtype: DType | None = None) -> tuple[Array, DType]:
    """Return `value` as an array in native byte order, which may be `value` itself, and its dtype.

    Strings come as an object array, whose items are checked when they are copied.
    """
    if type(value) is np.ndarray:
        return _from_array(value, dtype)
    if type(value) in PYTHON_SCALARS or isinstance(value, SEQUENCES):
        return from_nested(FlattenedList(value), dtype)
    if isinstance(value, bytearray):
        return to_array(bytes(value), dtype)
    if hasattr(value, "__fspath__"):
        return to_array(value.__fspath__(), dtype)
    _refuse_masked(value)
    array = np.asarray(value)
    if array.dtype.kind == "O" and array.ndim == 0 and array.item() is value:
        raise DTypeError(f"Cannot make a tensor from {type(value).__name__}: {reprlib.repr(value)}")
    return _from_array(array, dtype)


def _refuse_masked(value: object) -> None:
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise DTypeError("A tensor cannot keep a masked array's mask; pass `array.filled(...)`")


def _from_array(array: Array, dtype: DType | None) -> tuple[Array, DType]:
    natural = dtypes.from_numpy(array.dtype)
    if natural is dtypes.string:
        if array.dtype.kind == "O" and array.size and not isinstance(array.flat[0], str | bytes):
            return from_nested(FlattenedList(array.tolist()), dtype)
        if dtype is None or dtype is natural:
            return array.astype(object, copy=False), natural
    elif dtype is None or dtype is natural:
        return array.astype(natural.numpy, copy=False), natural
    return _convert(array, natural, dtype), dtype


def from_nested(nested: FlattenedList, dtype: DType | None) -> tuple[Array, DType]:
    """Do what `to_array` does, for lists that are already flattened."""
    leaves, types = nested.leaves, nested.types
    if not types:
        dtype = dtype or dtypes.float32
        return np.empty(nested.shape, dtype.numpy), dtype
    if types <= _PYTHON_NUMBERS:
        array, dtype = _from_numbers(leaves, types, dtype)
    elif all(issubclass(each, str | bytes) for each in types):
        array, dtype = _from_array(np.fromiter(leaves, object, len(leaves)), dtype)
    elif len(types) == 1 and isinstance(leaves[0], np.number | np.bool_):
        array, dtype = _from_array(np.fromiter(leaves, leaves[0].dtype, len(leaves)), dtype)
    else:
        array, dtype = _from_mixed(leaves, dtype)
    return array.reshape(nested.shape + array.shape[1:]), dtype


def _from_numbers(
    numbers: Sequence[Any], types: set[type], dtype: DType | None
) -> tuple[Array, DType]:
    if complex in types:
        exact, default = dtypes.complex128, dtypes.complex64
    elif float in types or (dtype is not None and (dtype.is_floating or dtype.is_complex)):
        exact, default = dtypes.float64, dtypes.float32
    elif int in types:
        exact, default = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64, dtypes.int32
    else:
        exact = default = dtypes.bool_
    if type(numbers) is memoryview:
        array = np.asarray(numbers)
        exact = dtypes.from_numpy(array.dtype)
    else:
        try:
            array = np.fromiter(numbers, exact.numpy, len(numbers))
        except OverflowError as error:
            raise DTypeError(f"An integer does not fit in {dtype or exact}: {error}") from None
    if dtype is None and exact is dtypes.int64:
        narrow = array.astype(np.int32)
        return (array, exact) if np.count_nonzero(narrow != array) else (narrow, default)
    dtype = dtype or default
    converted = _convert(array, exact, dtype)
    if dtype.is_integer and int in types and not exact.is_integer:
        converted[...] = [int(each.real) for each in numbers]  # float64 rounds large integers.
    return converted, dtype


def _from_mixed(leaves: Sequence[Any], dtype: DType | None) -> tuple[Array, DType]:
    """Arrays and NumPy scalars in a list give it their dtype; Python values beside them follow."""
    if dtype is None:
        own = {to_array(leaf)[1] for leaf in leaves if type(leaf) not in _WITHOUT_DTYPE}
        if len(own) > 1 and not all(each.is_numeric for each in own):
            raise DTypeError("A tensor cannot hold both strings and numbers")
        if own:
            dtype = dtypes.from_numpy(np.result_type(*(each.numpy for each in own)))
        else:
            dtype = to_array(leaves[0])[1]
    rows = [to_array(leaf, dtype)[0] for leaf in leaves]
    if len({row.shape for row in rows}) > 1:
        raise InvalidArgumentError("The rows of a list differ in shape")
    return np.stack(rows), dtype


def _convert(array: Array, source: DType, target: DType) -> Array:
    """Cast `array`, unless that changes a value by more than float rounding."""
    if source is target:
        return array
    if not (source.is_numeric and target.is_numeric):
        if array.size or target.category == "opaque":
            raise DTypeError(f"Cannot convert {source} values to {target}")
        return np.empty(array.shape, target.numpy)
    array = array.astype(source.numpy, copy=False)
    if source.is_complex and not target.is_complex:
        _refuse_changed(array, array.imag != 0, target)
        array = array.real
    if array.dtype.isbuiltin == 2:  # ml_dtypes cannot cast between all of its own types.
        array = array.astype(np.float32 if source.is_floating else np.int32)
    with np.errstate(all="ignore"):
        converted = array.astype(target.numpy)
        if target is dtypes.float4_e2m1fn:  # It saturates, having neither infinity nor NaN.
            changed = ~(np.abs(array) < 7)
        elif target.is_floating or target.is_complex:
            if np.count_nonzero(np.isfinite(converted)) == converted.size:
                return converted
            changed = (np.isinf(converted) != np.isinf(array)) | (
                np.isnan(converted) != np.isnan(array)
            )
        else:
            changed = (
                converted.astype(np.int8) if converted.dtype.isbuiltin == 2 else converted
            ) != array
            if array.dtype.kind == "f" and converted.itemsize == 8:
                # On Arm the cast saturates, and the limit rounds to the float that overflowed.
                changed |= converted == np.iinfo(converted.dtype).max
    _refuse_changed(array, changed, target)
    return converted


def _refuse_changed(array: Array, changed: Any, target: DType) -> None:
    if np.count_nonzero(changed):
        raise DTypeError(
            f"Converting {array[changed].flat[0]} to {target} would change its value; "
            "use `astype` to cast"
        )
