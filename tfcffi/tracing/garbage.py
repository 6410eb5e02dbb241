"""Bounds the memory that dropped traces hold.

A trace is in reference cycles, and Python's collector counts objects, not their tensors' sizes.
"""

import gc
import math
from collections.abc import Iterable
from typing import Any

from tfcffi.core import dtypes
from tfcffi.dispatch.preconditions import variable_layout

_ELEMENTS_BETWEEN_COLLECTIONS = 2**23
_elements = 0


def expect(values: Iterable[Any]) -> None:
    """Note what a new trace holds, and collect garbage if enough may have become that."""
    global _elements
    if _elements > _ELEMENTS_BETWEEN_COLLECTIONS and gc.isenabled():
        _elements = 0
        gc.collect()
    for value in values:
        shape = variable_layout(value)[1] if value.dtype is dtypes.resource else value.shape
        _elements += math.prod(filter(None, shape or ()))
