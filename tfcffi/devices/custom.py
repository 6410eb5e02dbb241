"""CustomDevice: the base of devices written in Python."""

import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

from tfcffi.core import shapes
from tfcffi.core.dtypes import DType, DTypeLike, as_dtype
from tfcffi.devices import routing
from tfcffi.devices.device_op import DeviceOp
from tfcffi.devices.registration import Registration
from tfcffi.dispatch import scope
from tfcffi.eager import creation
from tfcffi.eager.context import Context
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import (
    AlreadyExistsError,
    DTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)

_Self = TypeVar("_Self", bound="CustomDevice")


class CustomDevice:
    """Base class for a device whose ops run Python code, and whose tensors hold any Python object.

    Subclass it, and pass an instance to `Context.register_device`. Then use the instance in a
    `with` statement to place ops on it.

    The object that one of its tensors holds is called the payload. By default the payload is an
    ordinary tensor, and each op is forwarded to the payloads of its inputs. Your methods run on the
    calling thread, outside any `device` block, and gradient tapes do not record the ops that they
    run.

    Example:
        >>> class Symbolic(tfc.CustomDevice):
        ...     def execute(self, op, inputs):
        ...         text = f"{op.name}({', '.join(map(self.unwrap, inputs))})"
        ...         return [self.wrap(text, dtype, ()) for dtype in op.output_dtypes]
        >>> device = Symbolic()
        >>> name = tfc.Context().register_device(device)
        >>> x = device.wrap("x", tfc.float32, shape=())
        >>> device.unwrap(ops.Exp(x) * x)
        'Mul(Exp(x), x)'
    """

    name: str
    """The device's full name, once it is registered."""

    _registration: Registration | None = None

    def execute(self, op: DeviceOp, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run an op or a function call. Override this; by default it calls `forward`.

        Args:
            op: The op, with its name and attrs.
            inputs: Its inputs, with lists flattened. Some may be on ordinary devices.

        Returns:
            One tensor for each of `op.output_dtypes`.
        """
        return self.forward(op, inputs)

    def copy_to(self, tensor: Tensor) -> Tensor:
        """Copy a tensor from another device to this one. By default this calls `wrap`."""
        return self.wrap(tensor)

    def copy_from(self, tensor: Tensor, device: str) -> Tensor:
        """Copy one of this device's tensors to `device`. Reading a value calls this too."""
        payload = self.unwrap(tensor)
        if not isinstance(payload, Tensor):
            payload = creation.tensor(payload, tensor.dtype)
        # A closed context makes no copies, but its tensors can still be read.
        return payload if tensor.context.closed else payload.to(device)

    def pack(self, tensors: Sequence[Any]) -> Tensor:
        """Return one tensor that stands for several, at least one of which is on this device.

        `tfcffi.pack_handles` calls this. By default it raises UnimplementedError.
        """
        raise UnimplementedError(f"{type(self).__name__} does not pack tensors")

    def shape(self, payload: Any) -> shapes.Shape:
        """Return the shape of a payload. Override this if you call `wrap` without a shape.

        It is called when the tensor's shape is first needed.
        """
        return shapes.as_shape(payload.shape)

    def summarize(self, payload: Any) -> str:
        """Return short text for a payload, which the tensor's `repr` shows."""
        return repr(payload) if hasattr(payload, "shape") else reprlib.repr(payload)

    def forward(
        self, op: DeviceOp, inputs: Sequence[Tensor], device: object = None
    ) -> list[Tensor]:
        """Run an op on the payloads of its inputs, and wrap its outputs.

        Args:
            op: The op that `execute` received.
            inputs: Its inputs. Those that are not on this device are passed as they are.
            device: Where to run it. By default it follows the payloads.

        Returns:
            The outputs, as tensors on this device.
        """
        payloads = [self.unwrap(tensor) if self.holds(tensor) else tensor for tensor in inputs]
        return [self.wrap(output) for output in op.run(payloads, device)]

    def wrap(self, payload: Any, dtype: DTypeLike = None, shape: Any = None) -> Tensor:
        """Make a tensor on this device.

        Args:
            payload: Any object. The tensor keeps it alive.
            dtype: The tensor's dtype. The default is `payload.dtype`.
            shape: The tensor's shape. By default the `shape` method is asked when it is needed.

        Raises:
            TypeError: If neither `dtype` nor the payload gives a dtype.
        """
        if dtype is None:
            dtype = getattr(payload, "dtype", None)
            if dtype is None:
                raise DTypeError(f"A {type(payload).__name__} has no dtype, so `wrap` needs one")
        if type(dtype) is not DType:
            dtype = as_dtype(dtype)
        shape = None if shape is None else shapes.as_shape(shape)
        return self._registered().wrap(payload, dtype, shape)

    def unwrap(self, tensor: Tensor) -> Any:
        """Return the payload of one of this device's tensors.

        Raises:
            InvalidArgumentError: If the tensor is not on this device.
        """
        if not self.holds(tensor):
            found = f"a tensor on {tensor.device}" if isinstance(tensor, Tensor) else type(tensor)
            raise InvalidArgumentError(f"Expected a tensor on {self._registered().name}: {found}")
        return self._registered().payload(tensor)

    def holds(self, value: object) -> bool:
        """Return whether `value` is a tensor on this device."""
        return type(value) is Tensor and value.dispatch_key.device is self

    def register_with(self, context: Context, name: str | None) -> str:
        """Do the work of `Context.register_device`.

        :meta private:
        """
        if self._registration:
            raise AlreadyExistsError(f"This device is already registered as {self.name}")
        self._registration = routing.router_of(context).register(self, name)
        self.name = self._registration.name
        return self.name

    def __enter__(self: _Self) -> _Self:
        registration = self._registered()
        scope.enter(scope.changed_scope(context=registration.context, device=registration.name))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def _registered(self) -> Registration:
        if self._registration is None:
            raise FailedPreconditionError(
                f"Pass this {type(self).__name__} to `Context.register_device` first"
            )
        return self._registration

    def _copy_in_block(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to this device from inside its `with` block, as new tensors are."""
        return self.copy_to(tensor)
