"""Holds rows of different lengths in one tensor, so that a dataset can slice them out of it."""

import itertools
from typing import Any

import numpy as np

from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor


def is_ragged(rows: list[Any]) -> bool:
    """Return whether these are lists, tuples or arrays that differ in length."""
    are_sequences = (
        isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim) for row in rows
    )
    return all(are_sequences) and len(set(map(len, rows))) > 1


class RaggedRows:
    """Rows that differ in their first size.

    Attributes:
        values: All the rows, joined end to end.
        bounds: The start and the end of each row in `values`.
        shape: The shape of the rows together, with None for the size that differs.
    """

    def __init__(self, rows: list[Any]) -> None:
        first_shape = rows[0].shape[1:] if isinstance(rows[0], np.ndarray) else None
        if all(isinstance(row, np.ndarray) and row.shape[1:] == first_shape for row in rows):
            # An empty array is float64 by default, which must not decide the dtype.
            self.values: Tensor = as_value(np.concatenate([row for row in rows if len(row)]))
        else:
            self.values = as_value(list(itertools.chain.from_iterable(rows)))
        splits = np.cumsum([0, *map(len, rows)])
        self.bounds = np.stack([splits[:-1], splits[1:]], axis=1)
        self.shape = len(rows), None, *self.values.shape[1:]

    def row(self, bounds: Tensor) -> Tensor:
        """Return the row for one pair of `bounds`."""
        return self.values[bounds[0] : bounds[1]]
