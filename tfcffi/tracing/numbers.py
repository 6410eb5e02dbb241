"""The counters and sums of an eager loop, worked out in Python for as long as that is exact."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tfcffi.core import dtypes
from tfcffi.dispatch.scope import active_scope
from tfcffi.dispatch.values import own_value
from tfcffi.eager.context import Context, current_context
from tfcffi.eager.creation import from_array
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor
from tfcffi.tracing.deferred import Deferred, is_plain

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
# Outside these, float32 kernels overflow or flush to zero.
_SMALLEST, _LARGEST = 2.0**-125, 2.0**127
# Scaling by this and taking the difference away rounds a double to 24 bits (Veltkamp's split).
_SPLITTER = 2.0**29 + 1
_allocate = object.__new__
_BOOL = dtypes.bool_


def _float32(value: float) -> float | None:
    """`value` rounded as a kernel would, or None if only the kernel can tell."""
    if _SMALLEST < abs(value) < _LARGEST or not value:
        scaled = value * _SPLITTER
        return scaled - (scaled - value)
    return None


def _beside(number: Tensor, other: Any) -> Any:
    """The other operand as a Python number of the same dtype, or None."""
    kind, is_float = type(other), type(number._payload) is float
    if kind is Number:
        return other._payload if other._kind is number._kind else None
    if kind is Tensor and other._kind is number._kind and other.shape == ():
        other = other.item()
    elif kind is not int and not (is_float and kind is float):
        return None
    if is_float:
        return _float32(other) if abs(other) < 2**53 else None
    return other if _LOWEST <= other <= _HIGHEST else None


def _operator(name: str, compute: Callable[[Any, Any], Any], *types: type) -> Any:
    """The method that uses `compute` on numbers of these types, and the kernel for all else."""
    by_kernel = getattr(Tensor, name)
    takes_ints, takes_floats = int in types, float in types

    def method(self: Tensor, other: Any) -> Any:
        own, scope, kind = self._payload, active_scope(), self._kind
        if type(scope) is not EagerScope or scope.settings.device:
            return by_kernel(self, other)
        operand = other._payload if type(other) is Number and other._kind is kind else other
        if takes_floats and type(operand) is float is type(own):
            operand = _float32(operand)
        elif not (takes_ints and type(operand) is int is type(own) and abs(operand) < 2**31):
            operand = _beside(self, other) if type(own) in types else None
        if operand is None:
            return by_kernel(self, other)
        try:
            result = compute(own, operand)
        except ZeroDivisionError:
            return by_kernel(self, other)
        if type(result) is int:
            if not _LOWEST <= result <= _HIGHEST:
                return by_kernel(self, other)
        elif type(result) is bool:
            kind = kind.context._kinds.get(_BOOL) or kind.context._kind(_BOOL)
        elif (result := _float32(result)) is None:
            return by_kernel(self, other)
        number = _allocate(Number)
        number._payload, number._kind, number._shape = result, kind, ()
        return number

    return method


def _pair(name: str, *types: type) -> tuple[Any, Any]:
    compute = getattr(operator, name)
    reflected = _operator(f"__r{name}__", lambda own, other: compute(other, own), *types)
    return _operator(f"__{name}__", compute, *types), reflected


class Number(Deferred):
    """An int32, float32 or bool scalar, whose `_payload` is its value."""

    __slots__ = ()

    # A double holds enough digits that rounding its result again gives float32's own.
    __add__, __radd__ = _pair("add", int, float)
    __sub__, __rsub__ = _pair("sub", int, float)
    __mul__, __rmul__ = _pair("mul", int, float)
    __truediv__, __rtruediv__ = _pair("truediv", float)
    __floordiv__, __rfloordiv__ = _pair("floordiv", int)
    __mod__, __rmod__ = _pair("mod", int)
    __and__, __or__ = (_operator(n, getattr(operator, n), int, bool) for n in ("__and__", "__or__"))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _operator(f"__{name}__", getattr(operator, name), int, float)
        for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
    __hash__ = object.__hash__

    def item(self) -> Any:
        return self._payload

    def __bool__(self) -> bool:
        return bool(self._payload)

    def _compute(self, context: Context) -> Tensor:
        return from_array(context, np.array(self._payload, self.dtype.numpy), self.dtype)


_DTYPES = {int: dtypes.int32, float: dtypes.float32, bool: _BOOL}


def loop_value(value: Any) -> Any:
    """What a loop's functions get for a first value: a tensor, whatever was given."""
    kind = type(value)
    if kind in _DTYPES and is_plain(active_scope()):
        exact = _float32(value) if kind is float else value
        if exact is not None and _LOWEST <= exact <= _HIGHEST:
            number, context = _allocate(Number), current_context()
            number._payload, number._kind, number._shape = exact, context._kind(_DTYPES[kind]), ()
            return number
    return own_value(value)
