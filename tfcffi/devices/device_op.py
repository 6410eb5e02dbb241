"""DeviceOp: an op as a custom device sees it."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from tfcffi.core import device_names
from tfcffi.core.caching import cache_put
from tfcffi.core.dtypes import DType
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope, Settings
from tfcffi.dispatch.typed_op import flatten
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor


class DeviceOp:
    """An op or function call, as `CustomDevice.execute` receives it.

    Attributes:
        name: The op's or function's name.
        attrs: Every attr as a Python value, with the defaults and those that the inputs decide.
        output_dtypes: The dtype of each output, with lists flattened.
        is_placed: True if the op was explicitly placed on the device, and false if it runs there
            because one of its inputs is there.

    Example:
        >>> class Logging(tfc.CustomDevice):
        ...     def execute(self, op, inputs):
        ...         print(op.name, op.attrs["T"].name, op.is_placed)
        ...         return self.forward(op, inputs)
        >>> device = Logging()
        >>> name = tfc.Context().register_device(device)
        >>> with device:
        ...     y = ops.Neg(1.0)
        Neg float32 True
    """

    def __init__(self, op: Op, input_dtypes: tuple[DType, ...], settings: Settings) -> None:
        self._op, self._typed = op, op.typed(input_dtypes)
        self.name = op.name
        self.attrs = MappingProxyType(self._typed.attrs)
        self.output_dtypes = self._typed.output_dtypes
        self.is_placed = bool(settings.device)
        # A device's own ops are not placed on it again, and tapes see only the outer one.
        self._scope = EagerScope(settings._replace(device=""))
        self._scopes: dict[object, Scope] = {None: self._scope}

    def run(self, inputs: Sequence[Any], device: object = None) -> list[Tensor]:
        """Run the op on inputs of your choice.

        Args:
            inputs: The inputs, with lists flattened.
            device: Where to run it. By default it is not placed, so it follows its inputs.

        Returns:
            The outputs, with lists flattened.
        """
        scope = self._scopes.get(device)
        if scope is None:
            settings = self._scope.settings._replace(device=device_names.merge("", device))
            scope = cache_put(self._scopes, device, EagerScope(settings))
        result = scope.apply(self._op, inputs)
        return [result] if type(result) is Tensor else flatten(result)

    def __repr__(self) -> str:
        return f"<DeviceOp {self.name}>"
