"""Distinct elements and membership. Each NaN is distinct, and 0.0 equals -0.0."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfcffi import ops
from tfcffi.array.arithmetic import parts
from tfcffi.array.axes import count_of, positions
from tfcffi.array.manipulation import flatten
from tfcffi.array.promotion import as_tensor, cast, comparison_type, promote_all
from tfcffi.array.sorting import order_along_last, sort_keys
from tfcffi.array.types import Tensor, TensorLike
from tfcffi.core import dtypes


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Tensor
    inverse_indices: Tensor


def _labels(x: Any) -> Tensor:
    """Return a vector that the hashing kernel can take, with equal elements just where `x` has."""
    if x.dtype.is_complex:
        real, imag = (ops.Unique(_labels(part), dtypes.int64).idx for part in parts(x))
        return ops.AddV2(real * count_of(x), imag)
    if not x.dtype.is_floating:
        return ops.Identity(x)
    # NaNs are unequal but hash alike, which would take quadratic time. Each gets its own label.
    labels = ops.Unique(sort_keys(x), dtypes.int64).idx
    return ops.SelectV2(ops.IsNan(x), ops.Invert(positions(count_of(x))), labels)


class _Groups:
    """The groups of equal elements in a tensor, found by hashing and then sorted."""

    def __init__(self, x: Any) -> None:
        self._x = as_tensor(x)
        flat = flatten(self._x)
        values, self._group, self._counts = ops.UniqueWithCounts(_labels(flat), dtypes.int64)
        if values.dtype is not flat.dtype:
            values = ops.GatherV2(flat, self._first_indices(), 0)
        is_text = flat.dtype is dtypes.string
        self._order = positions(count_of(values)) if is_text else order_along_last(values)
        self.values = self._sorted(values)

    def _sorted(self, for_each_group: Tensor) -> Tensor:
        return ops.GatherV2(for_each_group, self._order, 0)

    def _first_indices(self) -> Tensor:
        indices = positions(count_of(self._group))
        return ops.UnsortedSegmentMin(indices, self._group, count_of(self._counts))

    def indices(self) -> Tensor:
        return self._sorted(self._first_indices())

    def counts(self) -> Tensor:
        return self._sorted(self._counts)

    def inverse(self) -> Tensor:
        ranks = cast(ops.InvertPermutation(self._order), dtypes.int64)
        return ops.Reshape(ops.GatherV2(ranks, self._group, 0), ops.Shape(self._x))


def unique_values(x: TensorLike, /) -> Tensor:
    """Return the distinct elements of `x` as a vector.

    Numbers are sorted, and strings are in the order in which they first appear.

    Example:
        >>> tfc.unique_values([3, 1, 3]).tolist()
        [1, 3]
    """
    return _Groups(x).values


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """Find the distinct elements of `x`, and count them.

    Returns:
        A named tuple of the distinct `values`, and the `counts` of how often each occurs.

    Example:
        >>> tfc.unique_counts([3, 1, 3]).counts.tolist()
        [1, 2]
    """
    groups = _Groups(x)
    return UniqueCounts(groups.values, groups.counts())


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """Find the distinct elements of `x`, and the indices that rebuild `x` from them.

    Returns:
        A named tuple of `values` and `inverse_indices`, such that `values[inverse_indices]` equals
        `x`.

    Example:
        >>> tfc.unique_inverse(["b", "a", "b"]).inverse_indices.tolist()
        [0, 1, 0]
    """
    groups = _Groups(x)
    return UniqueInverse(groups.values, groups.inverse())


def unique_all(x: TensorLike, /) -> UniqueAll:
    """Find the distinct elements of `x`, with their positions and counts.

    Returns:
        A named tuple. `values` has the distinct elements, `indices` the position in the flattened
        `x` where each first occurs, `inverse_indices` the position in `values` of each element of
        `x`, and `counts` how often each occurs.

    Example:
        >>> tfc.unique_all([3, 1, 3]).indices.tolist()
        [1, 0]
    """
    groups = _Groups(x)
    return UniqueAll(groups.values, groups.indices(), groups.inverse(), groups.counts())


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x1` occurs in `x2`.

    Args:
        x1: The elements to test. The result has this shape.
        x2: The values to look for them in.
        invert: Whether to return the opposite.

    Example:
        >>> tfc.isin([1, 2, 3], [3, 1]).tolist()
        [True, False, True]
    """
    x1, x2 = promote_all((x1, x2), comparison_type)
    # Groups are numbered as they first appear, so those of `x2` get the lowest numbers.
    groups = ops.Unique(_labels(ops.ConcatV2([flatten(x2), flatten(x1)], 0))).idx
    last, wanted = ops.Max(groups[: count_of(x2)], 0), groups[count_of(x2) :]
    return ops.Reshape(wanted > last if invert else wanted <= last, ops.Shape(x1))
