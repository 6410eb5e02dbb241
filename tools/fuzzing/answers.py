"""Compares a result with the right one, for the targets that know it."""

from typing import Any

import numpy as np

from tfcffi.graph import nest

# By the bytes in one real number.
_TOLERANCES = {2: 5e-2, 4: 1e-3, 8: 1e-6}


class WrongAnswerError(Exception):
    """A call returned something that it should not have."""


def leaves(result: Any) -> list[np.ndarray]:
    """Return the arrays in a nested result."""
    return [np.asarray(leaf) for leaf in nest.flatten(result)[0]]


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def tolerance(*arrays: np.ndarray) -> float:
    """Return how far rounding may move a result, given the arrays that went into and out of it."""
    inexact = [array.dtype for array in arrays if is_inexact(array)]
    return max(
        (_TOLERANCES[dtype.itemsize // (1 + (dtype.kind == "c"))] for dtype in inexact), default=0
    )


def require_equal(actual: Any, expected: Any, source: str, rounding: float = 0) -> None:
    """Raise unless two results have the same shapes and, up to rounding, the same values."""
    ours, theirs = leaves(actual), leaves(expected)
    if [array.shape for array in ours] != [array.shape for array in theirs]:
        shapes = [[array.shape for array in side] for side in (ours, theirs)]
        raise WrongAnswerError(f"the shapes are {shapes[0]}, and {source} gives {shapes[1]}")
    for got, right in zip(ours, theirs, strict=True):
        if is_inexact(got) or is_inexact(right):
            limit = max(rounding, tolerance(got, right))
            with np.errstate(all="ignore"):
                # The reference may be wider, and so finite where the result rightly overflows.
                right = right.astype(got.dtype) if got.dtype == np.float16 else right
                wide, exact = got.astype(np.complex128), right.astype(np.complex128)
                scale = np.abs(exact[np.isfinite(exact)]).max(initial=1)
                agrees = np.isclose(wide, exact, limit, limit * scale, equal_nan=True)
        else:
            agrees = np.asarray(got == right)
        if not agrees.all():
            raise WrongAnswerError(
                f"it gives {got[~agrees][:3]}, and {source} gives {right[~agrees][:3]}"
            )
