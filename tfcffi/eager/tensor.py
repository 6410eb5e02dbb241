"""Tensor: an immutable value on a device."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfcffi.capi import ffi, interrupts, lib, process
from tfcffi.capi.ownership import Finalizable, Pointer, address, own
from tfcffi.core import dtypes, host_tensors
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.core.shapes import MAX_RANK
from tfcffi.core.status import checked, shim_exception
from tfcffi.core.text import from_c_string
from tfcffi.dispatch.scope import Scope, active_scope
from tfcffi.dispatch.values import Value
from tfcffi.eager.context import Context, DispatchKey, default_context
from tfcffi.eager.pickling import ForkSafeImport
from tfcffi.eager.readable import Readable
from tfcffi.errors import DTypeError

_NOTHING: frozenset[object] = frozenset()
_USUAL_RANK = 8
_SMALLEST_VIEWED = 4096  # For fewer elements than this, a copy is quicker than a view.
_DIMS = ffi.typeof("int64_t[]")
_HANDLE = ffi.typeof("TFE_TensorHandle *")
_allocate = object.__new__
_delete = lib.tfcffi_delete_handle
_read_shape = lib.tfcffi_handle_shape
_read_bytes = lib.tfcffi_handle_to_bytes
_read_element = lib.tfcffi_handle_to_element
_new, _unpack, _from_buffer, _empty = ffi.new, ffi.unpack, ffi.from_buffer, np.empty
_ELEMENT_POINTERS = {
    dtypes.bool_: ffi.typeof("uint8_t *"),
    dtypes.float32: ffi.typeof("float *"),
    dtypes.float64: ffi.typeof("double *"),
    dtypes.int32: ffi.typeof("int32_t *"),
    dtypes.int64: ffi.typeof("int64_t *"),
}


class Tensor(Readable, Value, Finalizable):
    """An immutable multidimensional array, held on a device.

    Make one with `tfcffi.tensor`, or with a function such as `tfcffi.zeros`. It has NumPy's
    operators, indexing and common methods. Read its value with `numpy()`, `tolist()` or `item()`.

    Example:
        >>> x = tfc.tensor([[1, 2], [3, 4]])
        >>> x.shape, x.dtype.name
        ((2, 2), 'int32')
        >>> (x @ x)[0].tolist()
        [7, 10]
    """

    # Most tensors leave three slots unset: `_array`, a cached view of the value; `_dependencies`;
    # and `origin`, the op and inputs from which an export can make a resource or dataset again.
    __slots__ = (
        "__weakref__",
        "_array",
        "_dependencies",
        "_handle",
        "_shape",
        "dispatch_key",
        "origin",
    )
    _handle: int
    _shape: tuple[int, ...] | None
    dispatch_key: DispatchKey
    _array: Array
    _dependencies: frozenset[object]
    origin: tuple[Any, tuple["Tensor", ...]]

    def __new__(cls, *arguments: object, **named: object) -> "Tensor":
        raise TypeError("Make a tensor with `tfcffi.tensor(value)`")

    def _finalize(self, delete: Any = _delete, resource: DType = dtypes.resource) -> None:
        try:
            # Deleting an iterator waits for its threads, and they may be running Python.
            if self.dispatch_key.dtype is resource and interrupts.in_runtime_thread():
                interrupts.free_elsewhere(delete, self._handle, self)
            else:
                delete(self._handle)
        except AttributeError:  # Ctrl-C came before the new tensor was given its handle.
            pass

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.dispatch_key.dtype

    @property
    def context(self) -> Context:
        """The context that ops on this tensor run in."""
        return self.dispatch_key.context

    @property
    def pointer(self) -> Pointer:
        """The TFE_TensorHandle, for `tfcffi.capi.lib`. It is valid while this tensor lives."""
        return ffi.cast(_HANDLE, self._handle)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension. Under asynchronous execution, this waits for the tensor."""
        shape = self._shape
        if shape is None:
            key = self.dispatch_key
            if not key.pending:
                shape = self.read_shape()
            elif key.backend:
                shape = self._shape = key.backend.shape(self)
            else:
                shape = key.context.wait_for(self.read_shape)
                self.dispatch_key = key.context.dispatch_key(key.dtype)  # Its op has now run.
        return shape

    @property
    def device(self) -> str:
        """The full name of the device that produced this tensor."""
        return from_c_string(self.query(lib.TFE_TensorHandleDeviceName))

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds this tensor."""
        return from_c_string(self.query(lib.TFE_TensorHandleBackingDeviceName))

    @property
    def on_device_shape(self) -> tuple[int, ...]:
        """The shape as the device lays it out, with any padding."""
        if self.dispatch_key.device:
            return self.shape
        info = own(self.query(lib.TFE_TensorHandleTensorDebugInfo), lib.TFE_DeleteTensorDebugInfo)
        axes = range(lib.TFE_TensorDebugInfoOnDeviceNumDims(info))
        return tuple(lib.TFE_TensorDebugInfoOnDeviceDim(info, axis) for axis in axes)

    def numpy(self) -> Array:
        """Return a writable copy of the value as a NumPy array. Strings become `bytes` objects.

        Example:
            >>> tfc.tensor([1.0, 2.0]).numpy()
            array([1., 2.], dtype=float32)
        """
        key, shape = self.dispatch_key, self._shape
        dtype = key.dtype
        if key.backend:
            return self.host_view().copy()
        if shape is None:
            shape = self.shape
        if key.pending:
            return host_tensors.to_numpy(self.resolve(), shape, dtype)
        try:
            array = _empty(shape, dtype.numpy)
            memory = _from_buffer(array)
        except ValueError:  # The rank is past NumPy's, or the buffer protocol lacks the dtype.
            return host_tensors.to_numpy(self.resolve(), shape, dtype)
        if failure := _read_bytes(self._handle, dtype.number, memory):
            if failure < 0:
                raise shim_exception(failure)
            self.resolve()  # The handle has another dtype, and this raises an error that says so.
        return array

    def item(self) -> Any:
        """Return the only element as a Python value.

        Raises:
            TypeError: If the tensor does not have exactly one element.

        Example:
            >>> tfc.tensor([[3]]).item()
            3
        """
        key = self.dispatch_key
        if (pointer_type := _ELEMENT_POINTERS.get(key.dtype)) and not key.pending:
            element = _new(pointer_type)
            if not _read_element(self._handle, key.dtype.number, element):
                return element[0] != 0 if key.dtype is dtypes.bool_ else element[0]
        return super().item()

    def host_view(self) -> Array:
        if self.dispatch_key.pending:
            return host_tensors.view(self.resolve())
        array = getattr(self, "_array", None)
        if array is None:
            array = host_tensors.view(self.resolve(), self._shape)
            if array.base is None:  # It is a copy, and keeping it would double the memory in use.
                return array
            self._array = array
        return array[...]

    @property
    def known_shape(self) -> tuple[int, ...] | None:
        """The shape, if it has been stated or read already.

        :meta private:
        """
        return self._shape

    def read_shape(self, capacity: int = _USUAL_RANK) -> tuple[int, ...]:
        """Ask the runtime for the shape, and cache it. This raises the failure of the tensor's op.

        :meta private:
        """
        dims = _new(_DIMS, capacity)
        rank = _read_shape(self._handle, dims, capacity)
        if rank < 0:
            raise shim_exception(rank)
        if rank > capacity:
            return self.read_shape(MAX_RANK)
        shape = self._shape = tuple(_unpack(dims, rank))
        return shape

    def query(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a C function with the handle, `arguments` and a status. It may have to wait.

        :meta private:
        """
        key = self.dispatch_key
        if not key.pending:
            return checked(function, self.pointer, *arguments)

        def call() -> Any:  # This keeps the tensor alive if Ctrl-C leaves it running.
            return checked(function, self.pointer, *arguments)

        return key.backend.query(self, call) if key.backend else key.context.wait_for(call)

    def resolve(self) -> Pointer:
        """Return the value as an owned TF_Tensor, which shares the memory of a host tensor.

        :meta private:
        """
        if backend := self.dispatch_key.backend:
            resolved = backend.resolve(self)
        else:
            resolved = own(self.query(lib.TFE_TensorHandleResolve), lib.TF_DeleteTensor)
        # Some kernels, such as Unstage's, return what they hold whatever their attrs say.
        if (held := dtypes.from_number(lib.TF_TensorType(resolved))) is not self.dispatch_key.dtype:
            raise DTypeError(f"The op's attrs promise a {self.dtype} result, but it gave {held}")
        return resolved

    def copy_to_device(self, device: str, scope: Scope) -> "Tensor":
        """Return this value on the device with this canonical name. Tapes do not see the copy.

        :meta private:
        """
        context = self.context
        for backend in context.backends:
            if (copy := backend.copy(self, device, scope)) is not None:
                break
        else:
            arguments = context.live_pointer(), device.encode()
            copy = adopt(self.query(lib.TFE_TensorHandleCopyToDevice, *arguments), context)
        return copy.depend_on(self.dependencies)

    def alias(self, key: DispatchKey | None = None) -> "Tensor":
        """Return a distinct Tensor object for the same handle, optionally with another key.

        :meta private:
        """
        handle = checked(lib.TFE_TensorHandleCopySharingTensor, self.pointer)
        alias = wrap(address(handle), key or self.dispatch_key, self._shape)
        if hasattr(self, "origin"):
            alias.origin = self.origin
        return alias.depend_on(self.dependencies)

    @property
    def dependencies(self) -> frozenset[object]:
        """What this tensor keeps alive, such as the resources and functions of a dataset.

        :meta private:
        """
        return getattr(self, "_dependencies", _NOTHING)

    def depend_on(self, dependencies: Iterable[object]) -> "Tensor":
        """Keep these objects alive for as long as this tensor, and return this tensor.

        :meta private:
        """
        if dependencies:
            self._dependencies = self.dependencies.union(dependencies)
        return self

    def __repr__(self) -> str:
        backend = self.dispatch_key.backend
        if not backend or (summary := backend.summarize(self)) is None:
            return super().__repr__()
        return f"Tensor({summary}, shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        is_large = not self.dispatch_key.pending and math.prod(self.shape) >= _SMALLEST_VIEWED
        array = self.host_view() if is_large else self.numpy()
        return ForkSafeImport(_unpickle), (array, self.dtype)

    def __copy__(self) -> "Tensor":
        return self

    def __deepcopy__(self, memo: object) -> "Tensor":
        return self


def wrap(handle: int, key: DispatchKey, shape: tuple[int, ...] | None = None) -> Tensor:
    """Return a tensor that owns the handle at this address."""
    tensor = _allocate(Tensor)
    tensor._handle, tensor.dispatch_key, tensor._shape = handle, key, shape
    return tensor


def adopt(handle: Pointer, context: Context, pending: bool = False) -> Tensor:
    """Return a tensor that owns a TFE_TensorHandle, which must not be on a custom device."""
    dtype = dtypes.from_number(lib.TFE_TensorHandleDataType(handle))
    return wrap(address(handle), context.dispatch_key(dtype, pending))


def from_host_tensor(host_tensor: Pointer, context: Context) -> Tensor:
    """Return a tensor that shares a TF_Tensor's memory. The caller still owns the TF_Tensor."""
    process.refuse_after_fork()
    return adopt(checked(lib.TFE_NewTensorHandleFromTensor, context.pointer, host_tensor), context)


class _DefaultContextKey(DispatchKey):
    """The key of tensors in the default context, which is not made until an op needs it."""

    __slots__ = ()

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.pending, self.backend, self.device = dtype, False, None, None

    context = property(lambda self: default_context())
    plans = property(lambda self: default_context()._plans)


_default_context_key = functools.cache(_DefaultContextKey)


class _ForkedTensor(Tensor):
    """A tensor that was unpickled in a forked child, where the runtime cannot be used.

    It holds an array and no handle, so it can be read and pickled, but an op on it raises.
    """

    __slots__ = ()

    def _finalize(self, *unused: object) -> None:
        pass

    @property
    def _handle(self) -> None:  # type: ignore[override]
        process.refuse_after_fork()

    def scope_for(self, eager: Scope) -> Scope:
        process.refuse_after_fork()
        return eager

    def numpy(self) -> Array:
        return self._array.copy()

    item = Readable.item


_ForkedTensor.__name__ = "Tensor"  # For `repr` and error messages.


def _unpickle(array: Array, dtype: DType) -> Tensor:
    """Rebuild a tensor without starting the runtime, so that the process can still fork.

    This must not raise after a fork either: a pool's worker would die without a reply.
    """
    array = array.astype(dtype.numpy, copy=False)
    if process.is_forked():
        tensor = _allocate(_ForkedTensor)
        tensor.dispatch_key, tensor._shape = _default_context_key(dtype), array.shape
        tensor._array = np.array(array, order="C")
        tensor._array.flags.writeable = False
        return tensor
    host_tensor = host_tensors.copy_of(array, dtype)
    scope = active_scope()  # `current_scope` could import more, which a fork must not interrupt.
    if scope and scope.settings.context:
        return from_host_tensor(host_tensor, scope.settings.context)
    handle = checked(lib.TFE_NewTensorHandle, host_tensor)
    return wrap(address(handle), _default_context_key(dtype), array.shape)
