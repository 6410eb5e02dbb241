"""Tensors from Python values, arrays and other libraries' tensors."""

import math
import sys
from typing import Any

import numpy as np

from tfcffi.capi import ffi, lib
from tfcffi.core import device_names, dtypes, host_tensors
from tfcffi.core.caching import cache_put
from tfcffi.core.conversion import PYTHON_SCALARS, Array, from_nested, to_array
from tfcffi.core.dtypes import DType, DTypeLike, as_dtype
from tfcffi.core.nested import SEQUENCES, FlattenedList, first_leaf
from tfcffi.core.status import shim_exception
from tfcffi.dispatch.scope import active_scope, current_scope
from tfcffi.dispatch.values import Operand, as_value, literal_key, operand_in, stack, unshared
from tfcffi.eager import dlpack
from tfcffi.eager.context import Context, default_context
from tfcffi.eager.readable import PLAIN_DTYPES
from tfcffi.eager.tensor import Tensor, from_host_tensor, wrap
from tfcffi.errors import DTypeError, InvalidArgumentError

MOST_CONSTANTS = 4096


def from_array(context: Context, array: Array, dtype: DType) -> Tensor:
    """Copy an array from `to_array` into a new tensor in host memory."""
    if array.dtype not in PLAIN_DTYPES or not array.flags.c_contiguous:
        return from_host_tensor(host_tensors.copy_of(array, dtype), context)
    shape, memory = array.shape, ffi.from_buffer(array)
    handle = lib.tfcffi_handle_from_bytes(
        context.pointer, dtype.number, shape, len(shape), memory, len(memory)
    )
    if handle < 0:
        raise shim_exception(handle)
    return wrap(handle, context.dispatch_key(dtype), shape)


def constant(context: Context, value: Any, dtype: DType | None) -> Tensor:
    """Convert an op's input to a tensor. The context caches numbers and short lists of integers."""
    key = literal_key(value)
    if key is None:
        return _copy(context, value, dtype)
    cache = context._constants.tensors
    if (cached := cache.get((key, dtype))) is None:
        cached = cache_put(cache, (key, dtype), _copy(context, value, dtype), MOST_CONSTANTS)
    return cached  # type: ignore[no-any-return]


def _copy(context: Context, value: Any, dtype: DType | None) -> Tensor:
    """Copy an array or a scalar. Fixed-width strings skip the slow step of becoming objects."""
    is_text = type(value) is np.ndarray and value.dtype.kind in "SU" and value.dtype.isnative
    if is_text and (dtype is None or dtype is dtypes.string):
        return from_array(context, value, dtypes.string)
    return from_array(context, *to_array(value, dtype))


def _from_python(context: Context, value: Any, dtype: DType | None) -> Any:
    """Convert a Python scalar or nested lists, which may hold arrays and tensors."""
    shape, first = outline = first_leaf(value)
    is_text = type(first) in (str, bytes) and (dtype is None or dtype is dtypes.string)
    if is_text and (strings := _from_strings(context, value, shape)) is not None:
        return strings
    nested = FlattenedList(value, outline)
    if (operand := operand_in(nested)) is None:
        return from_array(context, *from_nested(nested, dtype))
    nested.leaves = [
        _from_operand(context, as_value(leaf), dtype, None) if isinstance(leaf, Operand) else leaf
        for leaf in nested.leaves
    ]
    return stack(nested, dtype or operand.dtype)


def _from_strings(context: Context, lists: Any, shape: tuple[int, ...]) -> Tensor | None:
    """Copy lists of strings in one C call. Return None if they are ragged or hold anything else."""
    pointer, count = context.pointer, math.prod(shape)
    if count > sys.maxsize:
        return None
    if not (strings := lib.tfcffi_strings_from_lists(shape, len(shape), count, id(lists))):
        return None
    if (handle := lib.tfcffi_handle_from_tensor(pointer, strings)) < 0:
        raise shim_exception(handle)
    return wrap(handle, context.dispatch_key(dtypes.string), shape)


def tensor(
    value: Any, dtype: DTypeLike = None, *, device: object = None, copy: bool | None = True
) -> Tensor:
    """Convert an array or a Python value to a tensor.

    Args:
        value: An array, a tensor, a Python value, or nested lists of these. Arrays keep their
            dtype. Python floats become float32, ints become int32 unless they need int64, and
            strings are encoded as UTF-8.
        dtype: The dtype to convert to. Unlike `astype`, this never truncates or wraps.
        device: The device to put the tensor on. The default is that of the enclosing
            `tfcffi.device` block.
        copy: True copies an array's memory, False shares it, and None shares it if possible.
            Sharing needs a C-contiguous array in native byte order, aligned to 64 bytes, and a
            context that has no GPU.

    Returns:
        The tensor, in the current context.

    Raises:
        DTypeError: The conversion would change a value by more than float rounding.
        InvalidArgumentError: The lists are ragged, or `copy` is False and a copy is needed.

    Example:
        >>> tfc.tensor([1, 2], "float64")
        Tensor([1., 2.], shape=(2,), dtype=float64)
    """
    settings = (active_scope() or current_scope()).settings
    context = settings.context or default_context()
    dtype = None if dtype is None else as_dtype(dtype)
    result = _convert(context, value, dtype, copy)
    if device is not None:
        result = result.to(device)
    elif settings.device and not stays_on_host(result.dtype, settings.device, context):
        result = result.to("")
    return result  # type: ignore[no-any-return]


def stays_on_host(dtype: DType, device: str, context: Context) -> bool:
    """Return whether a new tensor in the block of this device belongs in host memory instead.

    An accelerator cannot hold strings, and its kernels take shapes and other int32 values from the
    host. Each use of such a value would otherwise wait for the device to copy it back.
    """
    is_host_dtype = dtype is dtypes.string or dtype is dtypes.int32
    return is_host_dtype and device_names.type_of(device) in context.accelerator_types


def asarray(
    obj: Any, /, *, dtype: DTypeLike = None, device: object = None, copy: bool | None = None
) -> Tensor:
    """Return a value as a tensor. This is the Array API's form of `tensor`.

    Args:
        obj: Anything that `tensor` takes. A tensor or symbolic value comes back as it is.
        dtype: The dtype of the result. Tensors and arrays are cast to it, as by `astype`.
        device: Where to put the result.
        copy: False shares an array's memory or raises. Otherwise arrays are copied, so that a
            later write to one never shows in the tensor.

    Example:
        >>> tfc.asarray(np.array([1.5, 2.5]), dtype=tfc.int32).tolist()
        [1, 2]
    """
    if dtype is not None and copy is not False and isinstance(obj, Operand | np.ndarray):
        obj = as_value(obj).astype(dtype)
    should_copy = copy if copy is not None or isinstance(obj, Operand) else True
    return tensor(obj, dtype, device=device, copy=should_copy)


def _convert(context: Context, value: Any, dtype: DType | None, copy: bool | None) -> Any:
    if isinstance(value, Operand):
        return _from_operand(context, as_value(value), dtype, copy)
    if type(value) in PYTHON_SCALARS or isinstance(value, SEQUENCES):
        if copy is False:
            raise InvalidArgumentError(f"copy=False cannot share a {type(value).__name__}'s memory")
        return _from_python(context, value, dtype)
    if copy:
        return _copy(context, value, dtype)
    array, dtype = to_array(value, dtype)
    obstacle = host_tensors.obstacle_to_sharing(array, dtype)
    could_share = array.size and dtype.is_numeric
    if could_share and array is not value and not np.may_share_memory(array, value):
        obstacle = f"the value is not an array of {dtype} in native byte order"
    elif could_share and context.accelerator_types:
        # The runtime keeps the copy that it makes for a device, so later writes would not show.
        obstacle = f"the context has a {min(context.accelerator_types)}, which would keep a copy"
    if obstacle is None:
        return from_host_tensor(host_tensors.sharing(array, dtype), context)
    if copy is None:
        return from_array(context, array, dtype)
    raise InvalidArgumentError(f"copy=False cannot share this memory: {obstacle}")


def _from_operand(context: Context, value: Any, dtype: DType | None, copy: bool | None) -> Any:
    if isinstance(value, Tensor) and value.context is not context:
        value = current_scope().copied(value, move_to_context(value, context))
    if dtype is None or dtype is value.dtype:
        return unshared(value) if copy else value
    if copy is False:
        raise InvalidArgumentError(f"copy=False cannot turn {value.dtype} into {dtype}")
    converted, _ = to_array(value.numpy(), dtype)
    if value.dtype in PLAIN_DTYPES.values() and dtype in PLAIN_DTYPES.values():
        return value.astype(dtype)  # It has the same values, and traces can follow it too.
    return current_scope().copied(value, from_array(context, converted, dtype))


def move_to_context(value: Tensor, context: Context) -> Tensor:
    """Return a tensor with the same value in another context."""
    if value.dtype.category == "opaque":
        raise DTypeError(f"A {value.dtype} tensor works only in the context that made it")
    return from_host_tensor(value.resolve(), context)


def from_dlpack(x: Any, *, device: object = None, copy: bool | None = True) -> Tensor:
    """Make a tensor from another library's tensor in host memory, through DLPack.

    Args:
        x: An object with `__dlpack__`, such as a PyTorch, JAX or NumPy array, or a DLPack capsule.
        device: Where to put the tensor.
        copy: False shares the memory, and None shares it if possible, as for `tensor`.

    Returns:
        The tensor, in the current context.

    Raises:
        BufferError: `x` is not in host memory, or TensorFlow lacks its dtype.

    Example:
        >>> tfc.from_dlpack(np.arange(3)).tolist()
        [0, 1, 2]
    """
    value = x if isinstance(x, (np.ndarray, Operand)) else dlpack.as_array(x)
    return tensor(value, device=device, copy=copy)
