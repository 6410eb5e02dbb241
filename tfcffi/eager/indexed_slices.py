"""IndexedSlices: the gradient of lookups in a variable, which is zero outside the rows looked up.

The functions here use only ops, so tracing/row_updates.py applies them to symbolic values too.
"""

from collections.abc import Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope, Settings, current_scope, using
from tfcffi.dispatch.values import Operand, Value, as_value
from tfcffi.eager.context import default_context
from tfcffi.eager.creation import move_to_context
from tfcffi.eager.scope import EagerScope
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import ROW_DTYPES, variable_of

# Unlike the plain scatters these lock the variable, so updates from several threads all count.
ROW_UPDATES = {f"Assign{how}VariableOp": f"ResourceScatterNd{how}" for how in ("Add", "Sub")}
# The ops that can scale a gradient, and where it may be among their inputs. The others are scalars.
SCALING_OPS = {"Mul": (0, 1), "RealDiv": (0,), "Neg": (0,), "Cast": (0,)}


class IndexedSlices(Tensor):
    """A sparse gradient: a tensor that stores only some of its rows, and is zero elsewhere.

    A `GradientTape` returns one for a variable that was used only through lookups, such as
    `table[ids]`. It stays sparse when you negate it, cast it, or multiply or divide it by a scalar.
    Adding it to a variable or subtracting it updates only those rows. Any other use computes the
    dense tensor, once.

    Attributes:
        indices: The distinct indices of the rows, as an int64 vector.
        values: The rows, in the order of `indices`.

    Example:
        >>> table = tfc.Variable([[1.0], [2.0], [3.0]])
        >>> with tfc.GradientTape() as tape:
        ...     loss = table[[2, 0, 2]].sum()
        >>> gradient = tape.gradient(loss, table)
        >>> gradient.indices.tolist(), gradient.values.tolist()
        ([2, 0], [[2.0], [1.0]])
        >>> gradient.tolist()
        [[1.0], [0.0], [2.0]]
    """

    __slots__ = ("_dense", "_zero", "indices", "values")
    indices: Tensor
    values: Tensor
    _dense: list[Tensor]  # Threads may each append one, and all use the first.
    _zero: Tensor  # The value of the other rows. Scaling can make it -0.0.

    def _finalize(self) -> None:  # type: ignore[override]
        """Do nothing, since the dense tensor frees the handle."""

    @property
    def _handle(self) -> int:  # type: ignore[override]
        return self._to_dense()._handle

    def _to_dense(self) -> Tensor:
        if not self._dense:
            context, parts = self.context, [self.indices, self.values, self._zero]
            if context.closed:  # A tensor stays readable after its context is closed.
                context = default_context()
                parts = [move_to_context(part, context) for part in parts]
            with using(EagerScope(Settings(context))):
                indices, values, zero = parts
                zeros, places = ops.Fill(self.shape, zero), ops.ExpandDims(indices, 1)
                self._dense.append(ops.TensorScatterUpdate(zeros, places, values))
        return self._dense[0]

    def scope_for(self, eager: Scope) -> Scope:
        return _SlicesScope(eager, self)


def _new_slices(indices: Tensor, values: Tensor, zero: Tensor, shape: tuple[int, ...]) -> Tensor:
    slices = object.__new__(IndexedSlices)
    slices.indices, slices.values, slices._zero, slices._dense = indices, values, zero, []
    slices.dispatch_key, slices._shape = values.dispatch_key, shape
    return slices


def _runs_plainly() -> bool:
    """Return whether ops run at once, with no tape, device, executor or cancellation in effect."""
    scope = current_scope()
    return type(scope) is EagerScope and scope.settings == Settings(scope.settings.context)


def slices_from_lookups(indices: Any, rows: Any, shape: Any, dtype: DType) -> Tensor | None:
    """Return the sum of `rows` at `indices` as IndexedSlices, or None if it has to be dense."""
    is_local = all(
        isinstance(part, Tensor) and not part.dispatch_key.pending for part in (indices, rows)
    )
    if not (is_local and type(shape) is tuple and _runs_plainly()):
        return None
    indices, rows = sum_repeated_rows(indices, rows, shape)
    return _new_slices(indices, rows.astype(dtype), as_value(0, dtype, like=rows), shape)


def flatten_lookups(indices: Any, rows: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Return the indices into a table of `shape` as an int64 vector, with one row for each."""
    if indices.ndim != 1:
        indices = ops.Reshape(indices, [-1])
        count = ops.Size(indices) if indices.size is None else indices.size
        rows = ops.Reshape(rows, (count, *shape[1:]))
    return indices.astype(dtypes.int64), rows


def sum_repeated_rows(indices: Any, rows: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Return a vector of the distinct indices into a table of `shape`, and their summed rows."""
    indices, rows = flatten_lookups(indices, rows, shape)
    distinct, positions = ops.Unique(indices)
    return distinct, ops.UnsortedSegmentSum(rows, positions, ops.Size(distinct))


def can_update_rows(target: Any, gradient: Any) -> bool:
    """Return whether `target` is a local variable, or its handle, that `gradient` fits exactly."""
    variable = variable_of(getattr(target, "handle", target))
    if variable is None or variable.handle.dispatch_key.pending:
        return False
    return variable.dtype is gradient.dtype and variable.shape == gradient.shape


def update_rows(assignment: Op, variable: Any, indices: Any, rows: Any) -> Any:
    """Apply one of `ROW_UPDATES` to some rows of a variable."""
    return getattr(ops, ROW_UPDATES[assignment.name])(variable, ops.ExpandDims(indices, 1), rows)


def _dense(value: Any) -> Any:
    return value._to_dense() if type(value) is IndexedSlices else value


class _SlicesScope(Scope):
    """Takes one eager op on IndexedSlices, and applies it to the rows alone if it can."""

    is_eager = True

    def __init__(self, eager: Scope, slices: IndexedSlices) -> None:
        self.settings, self._eager, self._slices = eager.settings, eager, slices

    def apply(self, op: Op, inputs: Sequence[Any], name: str | None = None) -> Any:
        slices = self._slices
        if _runs_plainly():
            if op.name in ROW_UPDATES and can_update_rows(inputs[0], slices):
                return update_rows(op, inputs[0], slices.indices, slices.values)
            for position in SCALING_OPS.get(op.name, ()):
                if inputs[position] is slices:
                    inputs = op.convert(inputs, self._eager)
                    scaled = self._scale(op, inputs[:position], inputs[position + 1 :])
                    if scaled is not None:
                        return scaled
        return self._eager.apply(op, [*map(_dense, inputs)], name)

    def _scale(self, op: Op, before: Sequence[Any], after: Sequence[Any]) -> Tensor | None:
        """Apply `op` to the rows, unless it would make the other rows anything but zero."""
        slices = self._slices
        for factor in (*before, *after):
            is_alike = type(factor) is Tensor and factor.dispatch_key is slices.dispatch_key
            if not is_alike or factor.shape != ():
                return None
        zero = self._eager.apply(op, [*before, slices._zero, *after])
        if zero.dtype not in ROW_DTYPES or zero.item() != 0:
            return None
        values = self._eager.apply(op, [*before, slices.values, *after])
        return _new_slices(slices.indices, values, zero, slices.shape)

    def constant(self, value: Any, dtype: DType | None, like: Operand | None = None) -> Value:
        return self._eager.constant(value, dtype, like)

    def transfer(self, value: Value, device: str) -> Any:
        return self._eager.transfer(_dense(value), device)

    def with_settings(self, settings: Settings) -> Scope:
        return self._eager.with_settings(settings)
