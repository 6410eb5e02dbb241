"""ParallelDevice: one op, run on several devices at once."""

import functools
import itertools
import secrets
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from tfcffi import ops
from tfcffi.core import device_names, dtypes
from tfcffi.core.devices import Device
from tfcffi.core.shapes import Shape
from tfcffi.devices import routing
from tfcffi.devices.custom import CustomDevice
from tfcffi.devices.device_op import DeviceOp
from tfcffi.devices.replicated_op import ReplicatedOp
from tfcffi.dispatch import placement, scope
from tfcffi.dispatch.values import Operand, as_value
from tfcffi.eager import creation
from tfcffi.eager.context import Context, current_context
from tfcffi.eager.executor import Executor
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, InvalidArgumentError, UnimplementedError

Reduction = Literal["sum", "mean", "prod", "min", "max"]

# For each reduction: the op that combines two values, and a collective's `merge_op`.
_REDUCTIONS = {
    "sum": ("AddV2", "Add"),
    "mean": ("AddV2", "Add"),
    "prod": ("Mul", "Mul"),
    "min": ("Minimum", "Min"),
    "max": ("Maximum", "Max"),
}


class ParallelDevice(CustomDevice):
    """A device that runs each op on several devices, for data parallelism.

    Those devices are its components, and each of its tensors has one value on each of them. An op
    runs on the parallel device inside its `with` block, or when one of the op's inputs is on it. An
    input from an ordinary device is sent to every component. If one component fails, the others are
    cancelled, and its error is raised.

    Args:
        components: Local, remote or custom devices. One may be listed twice.
        context: The context to register with. The default is the current context.

    Example:
        >>> both = tfc.ParallelDevice(["CPU:0", "CPU:1"], context=tfc.Context(cpu_devices=2))
        >>> x = both.pack([1.0, 2.0]) * 10
        >>> [part.item() for part in both.unpack(x)]
        [10.0, 20.0]
        >>> both.gather(both.all_reduce(x, "mean")).tolist()
        [15.0, 15.0]
    """

    def __init__(self, components: Iterable[object], *, context: Context | None = None) -> None:
        if isinstance(components, str):
            raise DTypeError(f"Expected a list of devices, got {components!r}")
        context = context or current_context()
        physical = context.devices()
        self.components = tuple(_full_name(each, context, physical) for each in components)
        """The full name of each component."""
        if not self.components:
            raise InvalidArgumentError("A ParallelDevice needs at least one component")
        # Collective keys are random, because workers keep them and may have other clients.
        self._group_key = secrets.randbits(31)
        self._instance_keys = itertools.count(secrets.randbits(30))
        self._synchronous_executor = Executor()
        self._replicated_ops: weakref.WeakKeyDictionary[DeviceOp, ReplicatedOp] = (
            weakref.WeakKeyDictionary()
        )
        context.register_device(self)

    def pack(self, tensors: Sequence[Any]) -> Tensor:
        """Make a tensor on this device from one value for each component.

        Args:
            tensors: Tensors, arrays or Python values of one dtype. Their shapes may differ.

        Raises:
            InvalidArgumentError: If there is not one value for each component.
        """
        with self._unplaced():  # Rows of an ordinary tensor must not be sliced on this device.
            tensors = list(tensors)
        if len(tensors) != len(self.components):
            raise InvalidArgumentError(
                f"Expected a value for each of {len(self.components)} components, "
                f"got {len(tensors)}"
            )
        dtype = next((each.dtype for each in tensors if isinstance(each, Operand)), None)
        with self._unplaced():
            values = [as_value(each, dtype) for each in tensors]
        if any(map(self.holds, values)):
            raise InvalidArgumentError(
                f"Cannot pack a tensor that is already on {self.name}; "
                "make the components outside its `with` block"
            )
        if len({each.dtype for each in values}) > 1:
            raise DTypeError(f"Cannot pack different dtypes: {[each.dtype for each in values]}")
        return _recorded(values, [self._packed(values)], self._unpacked_gradient)[0]

    def unpack(self, tensor: Any) -> list[Tensor]:
        """Return each component's value of a tensor or variable that is on this device."""
        tensor = as_value(tensor)
        parts = self.unwrap(tensor)

        def gradient(*gradients: Any) -> Tensor:
            # Inside the block these were computed on every component alike.
            return self.pack(
                [
                    self.unpack(each)[index] if self.holds(each) else each
                    for index, each in enumerate(gradients)
                ]
            )

        return _recorded([tensor], parts, lambda *gradients: [gradient(*gradients)])

    def broadcast(self, value: Any) -> Tensor:
        """Return a tensor on this device with the same ordinary value on every component."""
        with self._unplaced():
            return self.pack([as_value(value)] * len(self.components))

    def gather(self, tensor: Any, axis: int = 0) -> Tensor:
        """Concatenate the components' values along `axis`, or stack them if they are scalars.

        Returns:
            An ordinary tensor, on the first component.
        """
        parts = self.unpack(tensor)
        with self._unplaced(), placement.device(self.components[0]):
            if parts[0].shape == ():
                return ops.Pack(parts, axis)
            return ops.ConcatV2(parts, axis) if parts[1:] else parts[0]

    def all_reduce(self, tensor: Any, reduction: Reduction = "sum") -> Any:
        """Reduce a tensor elementwise across the components, and give each of them the result.

        Inside a traced function this adds a collective op, so the components must be distinct.
        That function then runs on this device, even if it is called outside the device's block.

        Args:
            tensor: A tensor or variable on this device, with one shape on every component.
            reduction: "sum", "mean", "prod", "min" or "max".

        Returns:
            A tensor on this device.
        """
        if reduction not in _REDUCTIONS:
            raise InvalidArgumentError(f"reduction is one of {[*_REDUCTIONS]}, not {reduction!r}")
        if not scope.current_scope().is_eager:
            return self._reduce([as_value(tensor)], reduction, is_collective=True)
        parts = self.unpack(tensor)
        if len(shapes := {each.shape for each in parts}) > 1:
            raise InvalidArgumentError(f"Cannot reduce values of different shapes: {shapes}")
        # Copies, unlike a collective, work with any worker, and again after a failure.
        with self._unplaced(), placement.device(self.components[0]):
            return self.broadcast(self._reduce(parts, reduction, is_collective=False))

    def _reduce(self, parts: list[Any], reduction: Reduction, is_collective: bool) -> Any:
        dtype = parts[0].dtype
        if reduction == "mean":  # Widen the dtype, so that the sum does not overflow.
            if not (dtype.is_floating or dtype.is_complex):
                dtype = dtypes.float64
            is_narrow = dtype.is_floating and dtype is not dtypes.float64
            parts = [each.astype(dtypes.float32 if is_narrow else dtype) for each in parts]
        total = functools.reduce(getattr(ops, _REDUCTIONS[reduction][0]), parts)
        if is_collective:
            total = self._collective(total, reduction)
        return (total / len(self.components)).astype(dtype) if reduction == "mean" else total

    def _collective(self, value: Any, reduction: Reduction) -> Any:
        from tfcffi.autodiff.custom import custom_gradient

        size = len(self.components)
        if len(set(self.components)) < size:
            raise InvalidArgumentError("A traced all_reduce needs distinct components")
        # The function captures this parallel tensor. So it runs on every component wherever it is
        # called, and never waits for components that were not started.
        local_size = creation.constant(self._registered().context, size, dtypes.int32)
        group_size = self.wrap((local_size,) * size, dtypes.int32)

        def reduce(x: Any) -> Any:
            group = group_size, self._group_key, next(self._instance_keys)
            merge = _REDUCTIONS[reduction][1]
            return ops.CollectiveReduceV2(x, *group, [], merge_op=merge, final_op="Id")

        if reduction not in ("sum", "mean"):
            return reduce(value)
        return custom_gradient(lambda x: (reduce(x), lambda g: self._collective(g, "sum")))(value)

    def execute(self, op: DeviceOp, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run an op on every component."""
        if (replicated := self._replicated_ops.get(op)) is None:
            replicated = ReplicatedOp(self, self.components, op, inputs, self._synchronous_executor)
            self._replicated_ops[op] = replicated
        return replicated.run(op, inputs)

    def copy_to(self, tensor: Tensor) -> Tensor:
        """Raise UnimplementedError. Use `pack` or `broadcast` to say what each component gets."""
        raise UnimplementedError(f"Use `pack` or `broadcast` to put a tensor on {self.name}")

    def copy_from(self, tensor: Tensor, device: str) -> Tensor:
        """Copy the only component's value, or raise UnimplementedError if there are several."""
        if len(self.components) > 1:
            raise UnimplementedError(
                f"A tensor on {self.name} has a value for each component; use `unpack` or `gather`"
            )
        return self.unwrap(tensor)[0].to(device)  # type: ignore[no-any-return]

    def shape(self, payload: Sequence[Tensor]) -> Shape:
        """Return the components' common shape, with None for a size or rank that differs."""
        first, *others = shapes = {each.shape for each in payload}
        if not others:
            return first
        if None in shapes or len({*map(len, shapes)}) > 1:
            return None
        return tuple(
            sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*shapes, strict=True)
        )

    def summarize(self, payload: Sequence[Tensor]) -> str:
        """Return each component's name and value."""
        names = [name.rpartition("/device:")[2] for name in self.components]
        if len({name.rpartition("/device:")[0] for name in self.components}) > 1:
            names = list(self.components)
        values = map(_summary, payload)
        return "{" + ", ".join(f'"{n}": {v}' for n, v in zip(names, values, strict=True)) + "}"

    def __repr__(self) -> str:
        return f"ParallelDevice({list(self.components)})"

    def _copy_in_block(self, tensor: Tensor) -> Tensor:
        return self.broadcast(tensor)

    def _unplaced(self) -> Any:
        return scope.using(scope.changed_scope(context=self._registered().context, device=""))

    def _packed(self, values: list[Any]) -> Tensor:
        context, parts = self._registered().context, []
        for value, component in zip(values, self.components, strict=True):
            if not isinstance(value, Tensor):
                raise DTypeError(
                    "`pack` works only outside traced functions. Inside one, each component "
                    "already runs on its own values"
                )
            if value.context is not context:
                value = creation.move_to_context(value, context)
            if value.dtype is not dtypes.resource and value.device != component:
                value = value.copy_to_device(
                    component, EagerScope(scope.Settings(context, component))
                )
            parts.append(value)
        return self.wrap(tuple(parts), values[0].dtype)

    def _unpacked_gradient(self, gradient: Tensor) -> list[Tensor]:
        return self.unpack(gradient) if self.holds(gradient) else [gradient] * len(self.components)


def _recorded(
    inputs: list[Tensor], outputs: Sequence[Tensor], gradient: Callable[..., Any]
) -> list[Tensor]:
    """Return `outputs`, after telling any recording tapes how they depend on `inputs`."""
    if type(scope.current_scope()) is EagerScope:
        return list(outputs)
    from tfcffi.autodiff.tape import record_on_tapes

    outputs = [tensor.alias() for tensor in outputs]  # Tapes tell tensors apart by identity.
    record_on_tapes(inputs, outputs, gradient)
    return outputs


def _full_name(device: object, context: Context, physical: Collection[Device]) -> str:
    """Complete a device's name. What it leaves out defaults to this task, and then to a CPU."""
    name = device_names.merge("", device)
    if custom := routing.router_of(context).find(name):
        return custom.name
    wanted, task = device_names.parts(name).items(), f"{routing.own_task(context)}/"
    matches = [each for each in physical if wanted and wanted <= device_names.parts(each).items()]
    if not matches:
        raise InvalidArgumentError(f"The context has no device {name!r}; it has {[*physical]}")
    return min(matches, key=lambda each: (not each.startswith(task), each.type != "CPU", each)).name


def _summary(tensor: Tensor) -> str:
    backend = tensor.dispatch_key.backend
    if backend and (summary := backend.summarize(tensor)) is not None:
        return summary
    if tensor.dtype.category == "opaque":
        return f"<{tensor.dtype}>"
    return np.array2string(tensor.host_view(), separator=", ")
