"""Adding up the gradients that reach one value."""

from typing import Any

from tfcffi import ops
from tfcffi.autodiff.values import NARROW, cast, joined, product, shape_of, widened
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.tracing.rows import placed


class Total:
    """A gradient that is still being added up, and that the backward pass settles when it must.

    Rows that were looked up wait here, so that all lookups in one table fill one buffer. Narrow
    floats add up in float32, since in bfloat16 256 + 1 is 256.
    """

    __slots__ = ("_dense", "_lookups", "_rows", "_shape", "dtype")

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self._dense: Any = None
        self._lookups: list[tuple[Any, Any]] = []
        self._shape: Any = None
        self._rows = 0

    @classmethod
    def of_rows(cls, g: Any, indices: Any, shape: Any) -> "Total":
        """The gradient of a table of `shape`, from that of its rows at `indices`."""
        total, count = cls(g.dtype), shape_of(indices)
        total._lookups, total._shape = [(g, indices)], shape
        total._rows = product(count) if type(count) is tuple else 0
        return total

    def add(self, gradient: Any) -> None:
        """Add a value, or another total, which is not to be used again."""
        if type(gradient) is not Total:
            self._add_dense(gradient)
            return
        if gradient._dense is not None:
            self._add_dense(gradient._dense)
        if not gradient._lookups:
            return
        few, self._lookups = sorted([self._lookups, gradient._lookups], key=len)
        self._lookups += few
        self._shape, self._rows = gradient._shape, self._rows + gradient._rows
        if type(self._shape) is tuple and self._rows > self._shape[0]:
            self._place_rows()  # By now they take more room than the table.

    def _add_dense(self, gradient: Any) -> None:
        gradient = widened(gradient)
        self._dense = gradient if self._dense is None else ops.AddV2(self._dense, gradient)

    def _place_rows(self, lazily: bool = False) -> None:
        lookups, shape, self._lookups, self._rows = self._lookups, self._shape, [], 0
        rows, indices = lookups[0]
        if len(lookups) > 1:
            all_rows, all_indices, row_shape = [], [], shape[1:]
            for rows, indices in lookups:
                all_rows.append(ops.Reshape(rows, joined([product(shape_of(indices))], row_shape)))
                all_indices.append(ops.Reshape(cast(indices, dtypes.int64), [-1]))
            rows, indices = ops.ConcatV2(all_rows, 0), ops.ConcatV2(all_indices, 0)
        self._add_dense(placed(widened(rows), indices, shape, lazily=lazily))

    def value(self, lazily: bool = False) -> Any:
        """The gradient. If `lazily`, it may be a tensor that is made dense only when need be."""
        if self._lookups:
            self._place_rows(lazily and self._dense is None)
        return cast(self._dense, self.dtype)


def settled(gradient: Any, lazily: bool = False) -> Any:
    """A value, a Total or None, as a value or None."""
    return gradient.value(lazily) if type(gradient) is Total else gradient


def add_gradients(total: Any, gradient: Any) -> Any:
    """`gradient` added to a total, which is None at first."""
    if total is None:
        return gradient
    if gradient.dtype is dtypes.variant:
        return ops.AddN([total, gradient])
    return ops.AddV2(total, gradient)


def accumulate(total: Any, gradient: Any) -> Any:
    """The sum of two gradients. Each of them, and the result, may be a Total."""
    if type(total) is not Total:
        if type(gradient) is not Total and total.dtype not in NARROW:
            return add_gradients(total, gradient)
        first, total = total, Total(total.dtype)
        total.add(first)
    total.add(gradient)
    return total
