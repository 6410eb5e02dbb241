"""`x.at[index].set(value)` and `.add(value)`: copies of a tensor with some elements changed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tfcffi import ops
from tfcffi.array.axes import count_of, positions, sizes_of
from tfcffi.array.indexing import leading_axes_indexed
from tfcffi.array.manipulation import broadcast_to, squeeze
from tfcffi.array.promotion import as_tensor, for_update
from tfcffi.array.types import Tensor, TensorLike
from tfcffi.dispatch.values import as_value


class Indexer:
    """What `x.at` gives. Indexing it selects elements just as indexing `x` does."""

    def __init__(self, x: TensorLike) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Selection:
        return Selection(as_tensor(self._x), key)


class Selection:
    """The result of `x.at[index]`. Its methods return a copy of `x` with those elements changed."""

    def __init__(self, x: Tensor, key: Any) -> None:
        self._x, self._key = x, key

    def set(self, values: TensorLike) -> Tensor:
        """Return a copy of the tensor with the selected elements replaced.

        Args:
            values: The new values, which are broadcast to the shape of the selection.

        Raises:
            InvalidIndexError: An index is out of bounds.
            DTypeError: The tensor's dtype cannot hold `values`.

        Example:
            >>> tfc.zeros((2, 2)).at[:, 1].set([7, 8]).tolist()
            [[0.0, 7.0], [0.0, 8.0]]
        """
        return self._scatter(ops.TensorScatterUpdate, self._x, values)

    def add(self, values: TensorLike) -> Tensor:
        """Return a copy of the tensor with `values` added to the selected elements.

        If the index selects an element twice, both of its values are added.

        Args:
            values: The values to add, which are broadcast to the shape of the selection.

        Raises:
            InvalidIndexError: An index is out of bounds.
            DTypeError: The tensor's dtype cannot hold `values`.

        Example:
            >>> tfc.zeros(2).at[[0, 0]].add([7, 8]).tolist()
            [15.0, 0.0]
        """
        return self._scatter(ops.TensorScatterAdd, self._x, values)

    def _scatter(self, scatter: Callable[..., Tensor], x: Tensor, values: TensorLike) -> Tensor:
        # The axes that the index leaves whole move as rows. Indexing the rows' own positions gives
        # every kind of index its usual meaning.
        shape, split = sizes_of(x), leading_axes_indexed(x, self._key)
        count, width = math.prod(shape[:split]), math.prod(shape[split:])
        selected = ops.Reshape(positions(count), shape[:split])[self._key]
        values = as_value(for_update(values, x.dtype), x.dtype, like=x)
        sizes = sizes_of(selected) + shape[split:]
        extra_axes = range((values.ndim or 0) - len(sizes))  # NumPy allows these, with size 1.
        values = broadcast_to(squeeze(values, extra_axes) if extra_axes else values, sizes)
        rows = ops.Reshape(values, [count_of(selected), width])
        # The kernel refuses to put rows of no elements anywhere, so those get no indices.
        kept = slice(count_of(selected) * (width > 0))
        indices = ops.Reshape(selected, (-1, 1))[kept]
        return ops.Reshape(scatter(ops.Reshape(x, [count, width]), indices, rows[kept]), shape)
