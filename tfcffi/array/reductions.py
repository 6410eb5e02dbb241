"""Reductions and running totals with NumPy's values, which the kernels alone do not always give."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tfcffi import ops
from tfcffi.array.arithmetic import HALF_FLOATS, parts
from tfcffi.array.axes import normalize_axes, normalize_axis, rank_of, require, size_of, sizes_of
from tfcffi.array.formulas import flat_at_zero, truth
from tfcffi.array.manipulation import concat, flatten, pad
from tfcffi.array.promotion import as_tensor, cast, promote_all
from tfcffi.array.types import Axes, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType, DTypeLike, as_dtype
from tfcffi.core.shapes import MAX_RANK
from tfcffi.dispatch.values import Operand, as_value
from tfcffi.errors import InvalidArgumentError

_EVERY_AXIS = tuple(range(MAX_RANK))
_SUM_DTYPES = {"bool": dtypes.int64, "signed": dtypes.int64, "unsigned": dtypes.uint64}
_WIDE_FLOATS = frozenset({dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128})
_MOST_ARGMAX_AXES = 7


def _axes(x: Any, axis: Any) -> Any:
    if axis is not None:
        return axis
    shape = x.shape
    return ops.Range(0, ops.Rank(x), 1) if shape is None else _EVERY_AXIS[: len(shape)]


def _accumulate(op: Callable[..., Tensor], x: Any, result: DType, axis: Any, flag: bool) -> Tensor:
    """Apply a reduction or scan in the dtype `result`. Narrow floats add up in float32."""
    if axis is None:
        axis = _axes(x, axis)
    wide = dtypes.float32 if result.is_floating and result not in _WIDE_FLOATS else result
    total = op(x if x.dtype is wide else ops.Cast(x, wide), axis, flag)
    return total if wide is result else ops.Cast(total, result)


def _total_dtype(x: Any, dtype: DTypeLike) -> DType:
    own: DType = x.dtype
    return _SUM_DTYPES.get(own.category, own) if dtype is None else as_dtype(dtype)


def sum(
    x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    """Return the sum of the elements.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        dtype: The dtype of the result. By default booleans and integers add up in 64 bits.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.sum([[1, 2], [3, 4]], axis=0).tolist()
        [4, 6]
    """
    x = as_tensor(x)
    return _accumulate(ops.Sum, x, _total_dtype(x, dtype), axis, keepdims)


def prod(
    x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    """Return the product of the elements.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        dtype: The dtype of the result. By default booleans and integers are multiplied in 64 bits.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.prod([[1, 2], [3, 4]], axis=0).tolist()
        [3, 8]
    """
    x = as_tensor(x)
    return _accumulate(ops.Prod, x, _total_dtype(x, dtype), axis, keepdims)


def mean(
    x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False
) -> Tensor:
    """Return the mean of the elements, or NaN if there are none.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        dtype: The dtype of the result. By default booleans and integers give float64.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.mean([1, 2]).item()
        1.5
    """
    x = as_tensor(x)
    own = x.dtype
    if dtype is None:
        dtype = dtypes.float64 if own.category in _SUM_DTYPES else own
    else:
        dtype = as_dtype(dtype)
    op = _complex_mean if dtype.is_complex else ops.Mean
    return _accumulate(op, x, dtype, axis, keepdims)


def _complex_mean(x: Any, axes: Any, keepdims: bool) -> Tensor:
    """The complex kernel gives 0 as the mean of nothing, whereas the real one gives NaN."""
    real, imag = parts(x)
    return ops.Complex(ops.Mean(real, axes, keepdims), ops.Mean(imag, axes, keepdims), x.dtype)


def _wide_variance(x: Any, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    """Return the variance in a dtype of at least 32 bits."""
    if x.dtype.is_complex:
        real, imag = (_wide_variance(part, axis, correction, keepdims) for part in parts(x))
        return real + imag
    if x.dtype not in _WIDE_FLOATS:
        x = ops.Cast(x, dtypes.float32 if x.dtype.is_floating else dtypes.float64)
    axes = _axes(x, axis)
    variance = ops.Mean(ops.SquaredDifference(x, ops.Mean(x, axes, True)), axes, keepdims)
    if not correction:
        return variance
    count = math.prod([size_of(x, axis) for axis in normalize_axes(axis, rank_of(x))])
    count = as_value(cast(count, x.dtype), x.dtype, like=x)
    return variance * ops.SelectV2(count > correction, count / (count - correction), math.nan)


def var(
    x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Return the variance of the elements. Booleans and integers give float64.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        correction: The number to subtract from the count before dividing by it, which NumPy calls
            `ddof`. Pass 1 for a sample.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.var([1.0, 5.0]).item(), tfc.var([1.0, 5.0], correction=1).item()
        (4.0, 8.0)
    """
    x = as_tensor(x)
    result = _wide_variance(x, axis, correction, keepdims)
    return ops.Cast(result, x.dtype) if x.dtype in HALF_FLOATS else result


def std(
    x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Return the standard deviation of the elements. Booleans and integers give float64.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        correction: The number to subtract from the count before dividing by it, which NumPy calls
            `ddof`. Pass 1 for a sample.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.std([1.0, 5.0]).item()
        2.0
    """
    x = as_tensor(x)
    result = ops.Sqrt(flat_at_zero(_wide_variance(x, axis, correction, keepdims)))
    return ops.Cast(result, x.dtype) if x.dtype in HALF_FLOATS else result


def max(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the largest element, or NaN if any is NaN.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        keepdims: Whether to keep each reduced axis, with size 1.

    Raises:
        InvalidArgumentError: A reduced axis is empty.

    Example:
        >>> tfc.max([[1, 2], [4, 3]], axis=1).tolist()
        [2, 4]
    """
    x = as_tensor(x)
    return _extreme(ops.Any if x.dtype is dtypes.bool_ else ops.Max, x, axis, keepdims)


def min(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element, or NaN if any is NaN.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        keepdims: Whether to keep each reduced axis, with size 1.

    Raises:
        InvalidArgumentError: A reduced axis is empty.

    Example:
        >>> tfc.min([[1, 2], [4, 3]], axis=1).tolist()
        [1, 3]
    """
    x = as_tensor(x)
    return _extreme(ops.All if x.dtype is dtypes.bool_ else ops.Min, x, axis, keepdims)


def _extreme(op: Callable[..., Tensor], x: Any, axis: Any, keepdims: bool) -> Tensor:
    axes, shape = _axes(x, axis), x.shape
    if shape is None or 0 in shape or None in shape:
        x = _refuse_empty_axes(x, axes)
    return op(x, axes, keepdims)


def _refuse_empty_axes(x: Any, axes: Any) -> Any:
    """Return `x`, checked now or in the run. The kernels give an infinity for an empty axis."""
    is_valid: Any
    if x.shape is None or isinstance(axes, Operand):
        is_valid = (ops.Shape(x)[as_value(axes, dtypes.int64, like=x)] > 0).all()
    else:
        is_valid = math.prod([size_of(x, axis) for axis in normalize_axes(axes, x.ndim)]) > 0
    return require(x, is_valid, "An empty axis has no maximum or minimum")


def any(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether any element is true, which for a number means not zero.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.any([[0, 0], [0, 3]], axis=1).tolist()
        [False, True]
    """
    x = as_tensor(x)
    return ops.Any(truth(x), _axes(x, axis), keepdims)


def all(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether every element is true, which for a number means not zero.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.all([[1, 2], [0, 3]], axis=1).tolist()
        [True, False]
    """
    x = as_tensor(x)
    return ops.All(truth(x), _axes(x, axis), keepdims)


def count_nonzero(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the number of elements that are not zero, as int64.

    Args:
        x: The input tensor.
        axis: The axis or axes to reduce. By default, all of them are reduced.
        keepdims: Whether to keep each reduced axis, with size 1.

    Example:
        >>> tfc.count_nonzero([0.0, 0.5, 2.0]).item()
        2
    """
    return sum(truth(as_tensor(x)), axis=axis, keepdims=keepdims)


def argmax(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int64 index of the first largest element, or of the first NaN.

    Args:
        x: The values.
        axis: The axis to search along. By default the index is into the flattened elements.
        keepdims: Keep each reduced axis, with size 1.

    Raises:
        InvalidArgumentError: The axis is empty.

    Example:
        >>> tfc.argmax([[1, 9, 9], [7, 2, 3]], axis=1).tolist()
        [1, 0]
    """
    return _index_of_extreme(as_tensor(x), axis, keepdims, ops.ArgMax, ops.Max)


def argmin(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the int64 index of the first smallest element, or of the first NaN.

    Args:
        x: The input tensor.
        axis: The axis to search along. By default the index is into the flattened elements.
        keepdims: Whether to keep each reduced axis, with size 1.

    Raises:
        InvalidArgumentError: The axis is empty.

    Example:
        >>> tfc.argmin([[1, 9, 1], [7, 2, 3]], axis=1).tolist()
        [0, 1]
    """
    return _index_of_extreme(as_tensor(x), axis, keepdims, ops.ArgMin, ops.Min)


def _index_of_extreme(
    x: Any, axis: int | None, keepdims: bool, search: Callable[..., Tensor], reduce: Any
) -> Tensor:
    if axis is None:
        index = _index_of_extreme(flatten(x), 0, False, search, reduce)
        return ops.Reshape(index, [1] * rank_of(x)) if keepdims else index
    if x.dtype.is_floating:  # The kernels pass over NaN, which would hide a model's failure.
        x, search = ops.LogicalOr(ops.Equal(x, reduce(x, axis, True)), ops.IsNan(x)), ops.ArgMax
    if (x.ndim or 0) > _MOST_ARGMAX_AXES:
        sizes, axis = sizes_of(x), normalize_axis(axis, x.ndim)
        before, after = sizes[:axis], sizes[axis + 1 :]
        merged = ops.Reshape(x, [math.prod(before), sizes[axis], math.prod(after)])
        index = ops.Reshape(search(merged, 1), before + after)
    else:
        index = search(x, axis)
    return ops.ExpandDims(index, axis) if keepdims else index


def _scan(
    op: Callable[..., Tensor], x: Any, axis: int | None, dtype: DTypeLike, initial: int | None
) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        if rank_of(x) > 1:
            raise InvalidArgumentError(f"Name the axis to accumulate along, for shape {x.shape}")
        x, axis = flatten(x), 0
    totals = _accumulate(op, x, _total_dtype(x, dtype), axis, False)
    if initial is None:
        return totals
    widths = [(0, 0)] * rank_of(x)
    widths[axis] = (1, 0)
    return pad(totals, widths, constant_values=initial)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    """Return the running totals along an axis.

    Args:
        x: The values.
        axis: The axis, which may be left out for a vector.
        dtype: The dtype of the result. By default booleans and integers add up in 64 bits.
        include_initial: Whether to start with a 0, which makes the axis one longer.

    Example:
        >>> tfc.cumulative_sum([1, 2, 3], include_initial=True).tolist()
        [0, 1, 3, 6]
    """
    return _scan(ops.Cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    """Return the running products along an axis.

    Args:
        x: The input tensor.
        axis: The axis, which may be left out for a vector.
        dtype: The dtype of the result. By default booleans and integers are multiplied in 64 bits.
        include_initial: Whether to start with a 1, which makes the axis one longer.

    Example:
        >>> tfc.cumulative_prod([2, 3, 4]).tolist()
        [2, 6, 24]
    """
    return _scan(ops.Cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: TensorLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: TensorLike = None,
    append: TensorLike = None,
) -> Tensor:
    """Return the differences between neighbours along an axis. For booleans, whether they differ.

    Args:
        x: The values.
        axis: The axis.
        n: How many times to take differences.
        prepend: Values to put before `x` along the axis, before the differences are taken. A scalar
            is broadcast to one slice.
        append: Values to put after `x`, in the same way.

    Example:
        >>> tfc.diff([1, 4, 9], prepend=0).tolist()
        [1, 3, 5]
    """
    x = as_tensor(x)
    axis = normalize_axis(axis, rank_of(x))
    if n < 0:
        raise InvalidArgumentError(f"The order of a difference cannot be negative, got {n}")
    pieces = promote_all([piece for piece in (prepend, x, append) if piece is not None])
    one_slice = [1 if other == axis else size_of(x, other) for other in range(x.ndim)]
    pieces = [ops.BroadcastTo(piece, one_slice) if piece.ndim == 0 else piece for piece in pieces]
    result, leading = concat(pieces, axis=axis), (slice(None),) * axis
    subtract = ops.NotEqual if result.dtype is dtypes.bool_ else ops.Sub
    for _ in range(n):
        if result.shape[axis] == 0:
            break
        result = subtract(result[(*leading, slice(1, None))], result[(*leading, slice(-1))])
    return result
