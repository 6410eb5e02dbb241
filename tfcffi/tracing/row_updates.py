"""The symbolic counterpart of IndexedSlices.

In a graph, the gradient of lookups is an ordinary dense value that a marked op produces. An update
of a variable reads the rows from behind that op, so the runtime prunes the dense ops unless
something else uses them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfcffi import ops
from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.values import as_value
from tfcffi.eager import indexed_slices
from tfcffi.eager.indexed_slices import SCALING_OPS, IndexedSlices
from tfcffi.graph.operation import Output

# The mark says that a lookup has used the indices, so one outside the table is a mistake.
_MARK = "_of_lookups"
_SUM_LOOKUPS = Op("UnsortedSegmentSum", **{_MARK: True})


def dense_from_lookups(indices: Any, rows: Any, shape: Any) -> Any:
    """Return zeros of `shape` with `rows` added at `indices`, marked for `find_lookups`."""
    return _SUM_LOOKUPS(rows, indices, shape[0])


class Lookups(NamedTuple):
    """The inputs of `dense_from_lookups`, and the ops that have scaled its result since."""

    indices: Output
    rows: Output
    scalings: list[tuple[Op, tuple[Output, ...], int]]  # An op, its inputs, and which is scaled.

    def scale(self, value: Any) -> Any:
        """Apply the same scalings to another value."""
        for op, inputs, position in self.scalings:
            value = op(*inputs[:position], value, *inputs[position + 1 :])
        return value

    def all_or_none(self, indices: Any, size: int) -> Any:
        """Return `indices`, or if a lookup is outside a table of `size` rows, that index for each.

        The lookup may be pruned, and a scatter would fail only after updating the other rows.
        """
        looked_up = ops.Reshape(self.indices.astype(dtypes.int64), [-1])
        lowest, highest = ops.Min(looked_up, 0), ops.Max(looked_up, 0)
        return ops.SelectV2(lowest < 0, lowest, ops.SelectV2(highest >= size, highest, indices))


def find_lookups(gradient: Any) -> Lookups | None:
    """Return the lookups behind a symbolic gradient, or None if it is any other value."""
    if type(gradient) is not Output:
        return None
    scalings = []
    while (operation := gradient.operation).type != _SUM_LOOKUPS.name:
        inputs = operation.inputs
        tables = [position for position, value in enumerate(inputs) if value.shape != ()]
        if len(tables) != 1 or tables[0] not in SCALING_OPS.get(operation.type, ()):
            return None
        scalings.append((operation.op, inputs, tables[0]))
        gradient = inputs[tables[0]]
    rows, indices, _ = operation.inputs
    return Lookups(indices, rows, scalings[::-1]) if _MARK in operation.op.attrs else None


def indices_and_values(gradient: Any) -> tuple[Any, Any] | None:
    """Return the distinct indices and the rows of a sparse gradient, or None for a dense one.

    This takes an IndexedSlices or a symbolic gradient, so one optimiser serves both. The result for
    a symbolic one may be padded with rows of zeros for index 0.
    """
    if isinstance(gradient, IndexedSlices):
        return gradient.indices, gradient.values
    lookups = find_lookups(gradient)
    if lookups is None or gradient.size is None:
        return None
    indices, rows = _sum_and_pad_rows(lookups, gradient.shape)
    return indices, lookups.scale(rows)


def value_of_other_rows(gradient: Any) -> Any:
    """Return what a sparse gradient has outside its rows: zero, unless scaling has made it NaN."""
    zero = as_value(0, gradient.dtype)
    lookups = find_lookups(gradient)
    return zero if lookups is None else lookups.scale(as_value(0, lookups.rows.dtype))


def _sum_and_pad_rows(lookups: Lookups, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Sum the rows of repeated indices, and pad the result to its old length with zeros for row 0.

    XLA fails on some scatters whose length depends on the data.
    """
    indices, rows = indexed_slices.flatten_lookups(lookups.indices, lookups.rows, shape)
    positions, count = ops.Unique(indices)[1], ops.Size(indices)
    padded = ops.Maximum(ops.UnsortedSegmentMax(indices, positions, count), 0)
    return lookups.all_or_none(padded, shape[0]), ops.UnsortedSegmentSum(rows, positions, count)


def add_row_update(
    assignment: Op, variable: Any, gradient: Any, run_either: Callable[..., Any]
) -> Any:
    """Add the ops that update only a gradient's rows. Returns the last, or None if it is dense.

    `run_either(predicate, first, second)` adds a conditional whose branches return nothing.
    """
    lookups = find_lookups(gradient)
    if lookups is None or not indexed_slices.can_update_rows(variable, gradient):
        return None
    # A factor that is NaN or infinite makes all the other rows NaN.
    filler = lookups.scale(as_value(0, lookups.rows.dtype))
    known_filler = filler.constant_value()
    if known_filler is not None and known_filler != 0:
        return None

    def update_rows() -> Any:
        indices, rows = _sum_and_pad_rows(lookups, gradient.shape)
        return indexed_slices.update_rows(assignment, variable, indices, lookups.scale(rows))

    def update_all() -> Any:
        dense = ops.UnsortedSegmentSum(lookups.rows, lookups.indices, gradient.shape[0])
        return assignment(variable, lookups.scale(dense))

    if known_filler is None:
        return run_either(filler == 0, update_rows, update_all)
    return update_rows()


def add_to_rows(total: Any, lookups: Lookups) -> Any:
    """Add unscaled lookups to a dense total. The kernel reuses the total's memory."""
    # The kernel takes neither a lone index nor any index into an empty total.
    indices = ops.ExpandDims(ops.Pack([lookups.indices.astype(dtypes.int64)]), -1)
    rows = ops.Pack([lookups.rows.astype(total.dtype)])
    if not total.size:
        count = ops.Minimum(ops.Size(total, dtypes.int64), 1)
        indices, rows = indices[:count], rows[:count]
    return ops.ScatterNdNonAliasingAdd(total, indices, rows)
