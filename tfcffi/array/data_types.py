"""Casts, and questions about dtypes."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from tfcffi import ops
from tfcffi.array.arithmetic import real_dtype
from tfcffi.array.promotion import as_tensor, promote_types, promote_with_values
from tfcffi.array.types import Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType, DTypeLike, as_dtype
from tfcffi.dispatch.values import Operand
from tfcffi.errors import DTypeError, InvalidArgumentError

_CATEGORIES = {
    "bool": {"bool"},
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": {"signed", "unsigned"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"signed", "unsigned", "float", "complex"},
}


class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def on_device(x: Tensor, device: object) -> Tensor:
    """Apply the `device` argument of an array function to its result."""
    return x if device is None else x.to(device)


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: object = None
) -> Tensor:
    """Return `x` cast to a dtype, truncating floats and wrapping integers as NumPy does.

    Args:
        x: The values.
        dtype: A DType, a NumPy dtype or a name.
        copy: Has no effect, since tensors are immutable.
        device: Where to put the result.

    Example:
        >>> tfc.astype([1.9, -1.9], tfc.int32).tolist()
        [1, -1]
    """
    x, dtype = as_tensor(x), as_dtype(dtype)
    if x.dtype.is_complex and dtype is dtypes.bool_:  # Cast reads only the real part.
        x = ops.NotEqual(x, 0)
    return on_device(x if x.dtype is dtype else ops.Cast(x, dtype), device)


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, Operand | np.ndarray | np.generic) else value)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that type promotion gives for these operands.

    Args:
        *arrays_and_dtypes: Tensors, dtypes and Python numbers.

    Raises:
        DTypeError: No dtype holds them all, or there is neither a tensor nor a dtype.

    Example:
        >>> tfc.result_type(tfc.int8, tfc.uint8), tfc.result_type(tfc.int64, 0.5)
        (tfcffi.int16, tfcffi.float32)
    """
    python_types = bool, int, float, complex
    numbers = [value for value in arrays_and_dtypes if type(value) in python_types]
    given = [_dtype_of(value) for value in arrays_and_dtypes if type(value) not in python_types]
    if not given:
        raise DTypeError("`result_type` needs at least one tensor or dtype")
    return promote_with_values(functools.reduce(promote_types, given), numbers)


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Return whether one dtype can be cast to another under the rules of type promotion.

    Args:
        from_: The dtype to cast from, or a tensor that has it.
        to: The dtype to cast to.

    Example:
        >>> tfc.can_cast(tfc.int8, tfc.int32), tfc.can_cast(tfc.float32, tfc.int32)
        (True, False)
    """
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return promote_types(source, target) is target
    except DTypeError:
        return False


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Return whether a dtype is of a kind.

    Args:
        dtype: The dtype to test.
        kind: A dtype, or "bool", "signed integer", "unsigned integer", "integral",
            "real floating", "complex floating" or "numeric", or a tuple of alternatives.

    Example:
        >>> tfc.isdtype(tfc.uint8, "integral")
        True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, alternative) for alternative in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _CATEGORIES:
        raise InvalidArgumentError(f"The kinds of dtype are {list(_CATEGORIES)}, not {kind!r}")
    return as_dtype(dtype).category in _CATEGORIES[kind]


def _library_of(dtype: DType) -> Any:
    return importlib.import_module("ml_dtypes") if dtype.numpy.isbuiltin == 2 else np


def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a floating-point or complex dtype.

    Args:
        type: The dtype, or a tensor that has it.

    Returns:
        An object with the attributes `bits`, `eps`, `max`, `min` and `smallest_normal`.

    Example:
        >>> tfc.finfo(tfc.float16).max
        65504.0
    """
    dtype = real_dtype(_dtype_of(type))
    if not dtype.is_floating:
        raise DTypeError(f"`finfo` takes a float or complex dtype, not {dtype}")
    info = _library_of(dtype).finfo(dtype.numpy)
    eps, largest, lowest, tiny = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, largest, lowest, tiny, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """Return the limits of an integer dtype.

    Args:
        type: The dtype, or a tensor that has it.

    Returns:
        An object with the attributes `bits`, `max` and `min`.

    Example:
        >>> tfc.iinfo(tfc.int8).min
        -128
    """
    dtype = _dtype_of(type)
    if not dtype.is_integer:
        raise DTypeError(f"`iinfo` takes an integer dtype, not {dtype}")
    info = _library_of(dtype).iinfo(dtype.numpy)
    return IntegerInfo(info.bits, int(info.max), int(info.min), dtype)
