"""Variable: a value that can be replaced."""

import weakref
from collections.abc import Callable
from typing import Any

from tfcffi import ops
from tfcffi.array import promotion
from tfcffi.capi import process
from tfcffi.core import dtypes
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType, DTypeLike
from tfcffi.dispatch import placement
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import as_value, unshared
from tfcffi.eager.context import Context
from tfcffi.eager.creation import tensor
from tfcffi.eager.pickling import ForkSafeImport
from tfcffi.eager.readable import Readable
from tfcffi.eager.resources import ANONYMOUS_NAME
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, FailedPreconditionError, InvalidArgumentError

# A Variable checks dtypes and shapes itself, so it applies these ops without their guards.
_ASSIGN, _ASSIGN_ADD, _ASSIGN_SUB = (Op(f"Assign{how}VariableOp") for how in ("", "Add", "Sub"))

ROW_DTYPES = frozenset(
    {dtypes.bfloat16, dtypes.float16, dtypes.float32, dtypes.float64}
    | {dtypes.complex64, dtypes.complex128}
)
"""The dtypes whose rows can be summed, gathered and updated in place."""


def _assigning(operator: str) -> "Callable[[Variable, Any], Variable]":
    """Return the in-place form of an operator, which assigns its result to the variable."""
    return lambda self, other: self.assign(getattr(self, operator)(other))


class Variable(Readable):
    """A mutable tensor of fixed dtype and shape, such as a model's weights.

    You can use it wherever a tensor is accepted, and the op reads its current value. Change it with
    `assign`, or with an in-place operator such as `-=`. A raw op that takes a resource is given the
    variable's `handle` instead.

    Args:
        value: The initial value, in any form that `tfcffi.tensor` accepts.
        dtype: The dtype to convert the value to.
        device: The device that holds the value. The default is that of the enclosing
            `tfcffi.device` block.
        trainable: Whether a `GradientTape` watches the variable automatically.
        name: An optional label, kept as the `name` attribute.

    Raises:
        FailedPreconditionError: It is created inside a traced function or a `Graph`.

    Example:
        >>> weights = tfc.Variable([1.0, 2.0])
        >>> weights -= 0.5
        >>> (weights * 2).tolist()
        [1.0, 3.0]
    """

    __slots__ = ("__weakref__", "_dtype", "_shape", "handle", "name", "trainable")

    def __init__(
        self,
        value: Any,
        dtype: DTypeLike = None,
        *,
        device: object = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> None:
        if not current_scope().is_eager:
            raise FailedPreconditionError(
                "A Variable cannot be created inside a trace or Graph; create it outside"
            )
        initial = tensor(value, dtype, device=device)
        self._dtype, self._shape = initial.dtype, initial.shape
        self.trainable, self.name = trainable, name
        with placement.device("" if device is None else device):
            self.handle: Tensor = ops.VarHandleOp(self._dtype, self._shape, "", ANONYMOUS_NAME)
            current_scope().apply(_ASSIGN, (self.handle, initial))
        _by_handle[id(self.handle)] = self

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._shape

    @property
    def device(self) -> str:
        """The full name of the device that holds the value."""
        return self.handle.device

    @property
    def context(self) -> Context:
        """The context that holds the value."""
        return self.handle.context

    def read(self) -> Tensor:
        """Return the current value as a tensor, which later assignments do not change."""
        return ops.ReadVariableOp(self.handle, self._dtype)

    def gather_rows(self, indices: Any, name: str | None = None) -> Tensor:
        """Return the rows at these non-negative indices.

        Once some rows of a variable have been updated in place, the runtime copies the whole of it
        on each read. This avoids that read for the dtypes that can be trained.

        :meta private:
        """
        if self._dtype in ROW_DTYPES:
            return ops.ResourceGather(self.handle, indices, self._dtype, name=name)
        return ops.GatherV2(self, indices, 0, name=name)

    def as_input(self, wanted: DType | None) -> Any:
        """Return the handle for a resource input, and the value for any other.

        :meta private:
        """
        return self.handle if wanted is dtypes.resource else self.read()

    def _operand(self, value: Any, broadcast: bool) -> Any:
        value = as_value(value, self._dtype, like=self.handle)
        if value.dtype is not self._dtype:
            raise DTypeError(f"Cannot assign {value.dtype} to a variable of {self._dtype}")
        if value.shape == self._shape:
            return value
        if broadcast:
            return ops.BroadcastTo(value, self._shape)
        if isinstance(value, Tensor):
            raise InvalidArgumentError(
                f"Cannot assign shape {value.shape} to a variable of shape {self._shape}"
            )
        return ops.EnsureShape(value, self._shape)

    def assign(self, value: Any) -> "Variable":
        """Replace the value.

        Args:
            value: A value of the variable's dtype and shape.

        Returns:
            This variable.

        Raises:
            DTypeError: If the dtype differs.
            InvalidArgumentError: If the shape differs.

        Example:
            >>> tfc.Variable([1, 2]).assign([3, 4]).tolist()
            [3, 4]
        """
        current_scope().apply(_ASSIGN, (self.handle, unshared(self._operand(value, False))))
        return self

    def assign_add(self, value: Any) -> "Variable":
        """Add a value to the variable.

        Args:
            value: A value of the variable's dtype that broadcasts to its shape.

        Returns:
            This variable.

        Example:
            >>> tfc.Variable([1, 2]).assign_add(1).tolist()
            [2, 3]
        """
        current_scope().apply(_ASSIGN_ADD, (self.handle, self._operand(value, broadcast=True)))
        return self

    def assign_sub(self, value: Any) -> "Variable":
        """Subtract a value from the variable.

        Args:
            value: A value of the variable's dtype that broadcasts to its shape.

        Returns:
            This variable.

        Example:
            >>> tfc.Variable([1, 2]).assign_sub(1).tolist()
            [0, 1]
        """
        current_scope().apply(_ASSIGN_SUB, (self.handle, self._operand(value, broadcast=True)))
        return self

    def __iadd__(self, other: Any) -> "Variable":  # type: ignore[override]
        return self.assign_add(promotion.for_update(other, self._dtype))

    def __isub__(self, other: Any) -> "Variable":  # type: ignore[override]
        return self.assign_sub(promotion.for_update(other, self._dtype))

    # Without these, `v *= 2` would quietly rebind the name to a tensor.
    __imul__ = _assigning("__mul__")
    __itruediv__ = _assigning("__truediv__")
    __ifloordiv__ = _assigning("__floordiv__")
    __imod__ = _assigning("__mod__")
    __ipow__ = _assigning("__pow__")
    __imatmul__ = _assigning("__matmul__")
    __iand__ = _assigning("__and__")
    __ior__ = _assigning("__or__")
    __ixor__ = _assigning("__xor__")
    __ilshift__ = _assigning("__lshift__")
    __irshift__ = _assigning("__rshift__")

    def _tensor(self) -> Tensor:
        if not current_scope().is_eager:
            raise DTypeError(
                "Inside a trace or Graph a variable has no value yet; use ops on it, or `cond`"
            )
        return self.read()

    def numpy(self) -> Array:
        """Return the current value as an independent, writable array."""
        return self._tensor().numpy()

    def host_view(self) -> Array:
        return self._tensor().host_view()

    def __repr__(self) -> str:
        # On a custom device it may have no single value to show.
        if self.handle.dispatch_key.device and current_scope().is_eager:
            return f"Variable({self.read()!r})"
        return super().__repr__()

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeImport(_unpickle), (type(self), self._tensor(), self.trainable, self.name)


class _ForkedVariable(Variable):
    """A variable that was unpickled in a forked child, where it can be read but no op can run."""

    __slots__ = ("_value",)

    def __init__(self, value: Tensor) -> None:
        self._value, self._dtype, self._shape = value, value.dtype, value.shape

    @property
    def handle(self) -> Tensor:  # type: ignore[override]
        process.refuse_after_fork()
        raise AssertionError("This class exists only after a fork")

    def read(self) -> Tensor:
        return self._value

    def __repr__(self) -> str:
        return f"Variable({self._value!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeImport(_unpickle), (Variable, self._value, self.trainable, self.name)


def _unpickle(cls: type[Variable], value: Tensor, trainable: bool, name: str | None) -> Variable:
    """Rebuild a variable. After a fork this must not raise, or a pool's worker dies silently."""
    variable = _ForkedVariable(value) if process.is_forked() else cls(value)
    variable.trainable, variable.name = trainable, name
    return variable


_by_handle: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()


def variable_of(handle: object) -> Variable | None:
    """Return the live variable whose `handle` is this very object, if there is one."""
    return _by_handle.get(id(handle))
