"""Sorting, and searching in what is sorted. NaN counts as larger than every number."""

from __future__ import annotations

from typing import Any, Literal

from tfcffi import ops
from tfcffi.array.arithmetic import parts
from tfcffi.array.axes import rank_of, size_of
from tfcffi.array.formulas import bits_of
from tfcffi.array.manipulation import moveaxis
from tfcffi.array.promotion import as_tensor, cast, comparison_type, promote_all
from tfcffi.array.selection import take
from tfcffi.array.types import Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.errors import DTypeError, InvalidArgumentError


def sort_keys(x: Tensor) -> Tensor:
    """Return integers in the same order as `x`. The kernels misplace everything around a NaN."""
    if x.dtype is dtypes.bool_ or x.dtype.is_integer:
        return cast(x, dtypes.uint8 if x.dtype is dtypes.bool_ else x.dtype)
    if not x.dtype.is_floating:
        raise DTypeError(f"Values of {x.dtype} have no order to sort or search by")
    bits = bits_of(x)
    largest = 2 ** (8 * x.dtype.numpy.itemsize - 1) - 1
    keys = ops.SelectV2(ops.Less(bits, 0), ops.Neg(ops.BitwiseAnd(bits, largest)), bits)
    return ops.SelectV2(ops.IsNan(x), largest, keys)


def _gather_last(x: Any, indices: Any) -> Tensor:
    return ops.GatherV2(x, indices, x.ndim - 1, x.ndim - 1)


def order_along_last(x: Any, descending: bool = False) -> Tensor:
    """Return the int32 indices that sort the last axis. Equal elements keep their order."""
    if x.dtype.is_complex:
        real, imag = parts(x)
        order = order_along_last(imag, descending)
        return _gather_last(order, order_along_last(_gather_last(real, order), descending))
    keys = sort_keys(x)
    count = cast(size_of(x, -1), dtypes.int32)
    return ops.TopKV2(keys if descending else ops.Invert(keys), count).indices


def argsort(
    x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """Return the int64 indices that would sort `x` along an axis.

    Args:
        x: The input tensor.
        axis: The axis to sort along.
        descending: Whether to put the largest first.
        stable: Has no effect, since equal elements always keep their order.

    Example:
        >>> tfc.argsort([30, 10, 20]).tolist()
        [1, 2, 0]
    """
    order = order_along_last(moveaxis(x, axis, -1), descending)
    return moveaxis(ops.Cast(order, dtypes.int64), -1, axis)


def sort(
    x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """Return `x` sorted along an axis.

    NaN counts as the largest value, and complex numbers are ordered by their real part first.

    Args:
        x: The input tensor.
        axis: The axis to sort along.
        descending: Whether to put the largest first.
        stable: Has no effect, since equal elements always keep their order.

    Example:
        >>> tfc.sort([3.0, tfc.nan, 1.0]).tolist()
        [1.0, 3.0, nan]
    """
    x = moveaxis(x, axis, -1)
    return moveaxis(_gather_last(x, order_along_last(x, descending)), -1, axis)


def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike = None,
) -> Tensor:
    """Return the int64 indices at which inserting each of `x2` keeps `x1` sorted.

    Args:
        x1: A vector in ascending order.
        x2: The values to place.
        side: "left" places a value before the elements that equal it, and "right" after them.
        sorter: The indices that sort `x1`, if it is not sorted.

    Example:
        >>> tfc.searchsorted([10, 20, 30], [20, 25]).tolist()
        [1, 2]
    """
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"`side` is 'left' or 'right', not {side!r}")
    x1, x2 = promote_all((as_tensor(x1), x2), comparison_type)
    if rank_of(x1) != 1:
        raise InvalidArgumentError(f"`searchsorted` searches a vector, not shape {x1.shape}")
    x1 = x1 if sorter is None else take(x1, sorter)
    rows = [ops.Reshape(sort_keys(x), (1, -1)) for x in (x1, x2)]
    search = ops.LowerBound if side == "left" else ops.UpperBound
    return ops.Reshape(search(rows[0], rows[1], dtypes.int64), ops.Shape(x2))
