"""Functions that make constant tensors, ranges and grids."""

from __future__ import annotations

import operator
from typing import Any, Literal

from tfcffi import ops
from tfcffi.array.axes import as_size, positions, require, shape_input, size_of
from tfcffi.array.data_types import on_device
from tfcffi.array.manipulation import broadcast_arrays
from tfcffi.array.promotion import as_tensor, cast, promote_all
from tfcffi.array.types import ShapeLike, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType, DTypeLike, as_dtype
from tfcffi.core.spellings import UNKNOWN_SIZE_ADVICE
from tfcffi.dispatch.values import Operand, as_value, natural_dtype
from tfcffi.errors import DTypeError, InvalidArgumentError


def float_by_default(dtype: DTypeLike) -> DType:
    """Return the dtype that a `dtype` argument names, or float32 for None."""
    return dtypes.float32 if dtype is None else as_dtype(dtype)


def full(
    shape: ShapeLike, fill_value: TensorLike, *, dtype: DTypeLike = None, device: object = None
) -> Tensor:
    """Return a tensor whose every element is `fill_value`.

    Args:
        shape: A size or a sequence of sizes, which may be scalar tensors.
        fill_value: A scalar.
        dtype: The dtype; by default, the one that `tensor` gives `fill_value`.
        device: Where to put the result.

    Example:
        >>> tfc.full((2,), 7)
        Tensor([7, 7], shape=(2,), dtype=int32)
    """
    if dtype is not None:
        dtype = as_dtype(dtype)
        fill_value = cast(fill_value, dtype)
    like = shape if isinstance(shape, Operand) else None
    return on_device(ops.Fill(shape_input(shape), as_value(fill_value, dtype, like=like)), device)


def zeros(shape: ShapeLike, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of zeros. For the string dtype, the elements are empty strings.

    Args:
        shape: A size, or a sequence of sizes. Each may be a scalar tensor.
        dtype: The dtype of the result. The default is float32.
        device: The device to put the result on.

    Example:
        >>> tfc.zeros((1, 2)).tolist()
        [[0.0, 0.0]]
    """
    dtype = float_by_default(dtype)
    return full(shape, "" if dtype is dtypes.string else 0, dtype=dtype, device=device)


def ones(shape: ShapeLike, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of ones.

    Args:
        shape: A size, or a sequence of sizes. Each may be a scalar tensor.
        dtype: The dtype of the result. The default is float32.
        device: The device to put the result on.

    Example:
        >>> tfc.ones(2, dtype=tfc.int32).tolist()
        [1, 1]
    """
    return full(shape, 1, dtype=float_by_default(dtype), device=device)


def empty(shape: ShapeLike, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of zeros, as `zeros` does.

    The Array API requires this function, but an immutable tensor has no use for uninitialised
    memory.

    Args:
        shape: A size, or a sequence of sizes. Each may be a scalar tensor.
        dtype: The dtype of the result. The default is float32.
        device: The device to put the result on.

    Example:
        >>> tfc.empty((0, 3)).shape
        (0, 3)
    """
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: TensorLike, /, fill_value: TensorLike, *, dtype: DTypeLike = None, device: object = None
) -> Tensor:
    """Return a tensor with the shape of `x`, in which every element is `fill_value`.

    Args:
        x: The tensor whose shape to copy.
        fill_value: A scalar.
        dtype: The dtype of the result. The default is that of `x`.
        device: The device to put the result on.

    Example:
        >>> tfc.full_like([1.0, 2.0], 7).tolist()
        [7.0, 7.0]
    """
    x = as_tensor(x)
    dtype = x.dtype if dtype is None else dtype
    return full(ops.Shape(x, dtypes.int64), fill_value, dtype=dtype, device=device)


def zeros_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of zeros with the shape of `x`.

    Args:
        x: The tensor whose shape to copy.
        dtype: The dtype of the result. The default is that of `x`.
        device: The device to put the result on.

    Example:
        >>> tfc.zeros_like([1, 2]).tolist()
        [0, 0]
    """
    if dtype is None:
        return on_device(ops.ZerosLike(x), device)
    return zeros(ops.Shape(x, dtypes.int64), dtype=dtype, device=device)


def ones_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of ones with the shape of `x`.

    Args:
        x: The tensor whose shape to copy.
        dtype: The dtype of the result. The default is that of `x`.
        device: The device to put the result on.

    Example:
        >>> tfc.ones_like([5, 6]).tolist()
        [1, 1]
    """
    if dtype is None:
        return on_device(ops.OnesLike(x), device)
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return a tensor of zeros with the shape of `x`, as `zeros_like` does.

    Args:
        x: The tensor whose shape to copy.
        dtype: The dtype of the result. The default is that of `x`.
        device: The device to put the result on.

    Example:
        >>> tfc.empty_like([1, 2]).shape
        (2,)
    """
    return zeros_like(x, dtype=dtype, device=device)


def arange(
    start: TensorLike,
    /,
    stop: TensorLike = None,
    step: TensorLike = 1,
    *,
    dtype: DTypeLike = None,
    device: object = None,
) -> Tensor:
    """Return the numbers from `start` up to, but not including, `stop`.

    Args:
        start: The first number. If it is the only argument, the range is from 0 up to it. `start`,
            `stop` and `step` may be scalar tensors.
        stop: The end of the range.
        step: The distance from one number to the next.
        dtype: The dtype; by default, that of the arguments, such as int32 or float32.
        device: Where to put the result.

    Example:
        >>> tfc.arange(3).tolist(), tfc.arange(1, 0, -0.5).tolist()
        ([0, 1, 2], [1.0, 0.5])
    """
    if start is None:
        raise DTypeError(f"A range cannot start or stop at None. {UNKNOWN_SIZE_ADVICE}")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if all(type(bound) is int for bound in bounds) and step:
        own = natural_dtype(bounds)[0] if dtype is None else dtypes.int64
        numbers = _integer_range(range(*bounds), as_dtype(own if dtype is None else dtype))
    else:
        own = promote_all(bounds)[0].dtype if dtype is None else as_dtype(dtype)
        numbers = cast(_range_by_ops(*bounds), own)
    return on_device(numbers, device)


def _integer_range(numbers: range, dtype: DType) -> Tensor:
    numbers = numbers or range(0)
    for bound in (*numbers[:1], *numbers[-1:]):
        as_value(bound, dtype)  # This raises if the dtype cannot hold it.
    bounds = numbers.start, numbers.stop, numbers.step
    if max(map(abs, bounds)) < 2**30:
        return cast(ops.Range(*bounds), dtype)
    # The kernel's own arithmetic overflows near the limits. Wrapping around gives the right bits.
    start, step = ((value + 2**63) % 2**64 - 2**63 for value in (numbers.start, numbers.step))
    return cast(positions(len(numbers)) * step + start, dtype)


def _range_by_ops(*bounds: Any) -> Any:
    """Return a range in 64 bits. Each number is one product, so errors do not build up."""
    is_exact = all(
        bound.dtype.is_integer if isinstance(bound, Operand) else hasattr(bound, "__index__")
        for bound in bounds
    )
    wide = dtypes.int64 if is_exact else dtypes.float64
    start, stop, step = (as_value(cast(bound, wide), wide) for bound in bounds)
    step = require(step, step != 0, "The step of a range cannot be zero")
    count = -((start - stop) // step) if is_exact else ops.Ceil((stop - start) / step)
    return ops.Range(0, ops.Maximum(count, 0), 1) * step + start


def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: TensorLike,
    *,
    dtype: DTypeLike = None,
    device: object = None,
    endpoint: bool = True,
) -> Tensor:
    """Return `num` evenly spaced numbers.

    Args:
        start: The first number. It, `stop` and `num` may be scalar tensors.
        stop: The last number.
        num: How many numbers.
        dtype: The dtype; by default float32, unless the bounds are complex or float64 tensors.
        device: Where to put the result.
        endpoint: If False, `stop` is the number that would come after the last.

    Example:
        >>> tfc.linspace(0, 1, 3).tolist()
        [0.0, 0.5, 1.0]
    """
    dtype = promote_all([start, stop, 1.0])[0].dtype if dtype is None else as_dtype(dtype)
    wide = dtypes.complex128 if dtype.is_complex else dtypes.float64
    start, stop = (as_value(cast(bound, wide), wide) for bound in (start, stop))
    num = as_size(num)
    index, steps = positions(num), num - endpoint
    steps = steps + (steps == 0)
    numbers = ops.Cast(index, wide) * ((stop - start) / steps) + start
    numbers = ops.SelectV2(index == 0, start, ops.SelectV2(index == steps, stop, numbers))
    return on_device(cast(ops.Floor(numbers) if dtype.is_integer else numbers, dtype), device)


def _columns_of_diagonal(rows: Any, k: int) -> Tensor:
    """Return, as a column, where the diagonal `k` crosses each row."""
    return ops.ExpandDims(positions(rows) + max(-(2**62), min(k, 2**62)), 1)


def eye(
    n_rows: TensorLike,
    n_cols: TensorLike = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike = None,
    device: object = None,
) -> Tensor:
    """Return a matrix with ones on one diagonal and zeros elsewhere.

    Args:
        n_rows: The number of rows.
        n_cols: The number of columns; by default, the same.
        k: The diagonal: 0 is the main one, and positive ones are above it.
        dtype: The dtype; by default, float32.
        device: Where to put the result.

    Example:
        >>> tfc.eye(2, 3, k=1).tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    rows, columns = as_size(n_rows), as_size(n_rows if n_cols is None else n_cols)
    is_one = ops.Equal(_columns_of_diagonal(rows, k), positions(columns))
    return on_device(cast(is_one, float_by_default(dtype)), device)


def _triangle(x: Any, k: int, compare: Any) -> Tensor:
    x = as_tensor(x)
    if x.shape is not None and len(x.shape) < 2:
        raise InvalidArgumentError(f"A triangle needs a matrix, not shape {x.shape}")
    if k == 0:
        return ops.MatrixBandPart(x, *((-1, 0) if compare is operator.le else (0, -1)))
    diagonal = _columns_of_diagonal(size_of(x, -2), k)
    return ops.SelectV2(compare(positions(size_of(x, -1)), diagonal), x, 0)


def tril(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Return the lower triangle of each matrix, with zeros above the diagonal `k`.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        k: The diagonal. 0 is the main one, and positive ones are above it.

    Example:
        >>> tfc.tril([[1, 2], [3, 4]]).tolist()
        [[1, 0], [3, 4]]
    """
    return _triangle(x, k, operator.le)


def triu(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Return the upper triangle of each matrix, with zeros below the diagonal `k`.

    Args:
        x: A matrix, or a batch of matrices in the last two axes.
        k: The diagonal. 0 is the main one, and positive ones are above it.

    Example:
        >>> tfc.triu([[1, 2], [3, 4]], k=1).tolist()
        [[0, 2], [0, 0]]
    """
    return _triangle(x, k, operator.ge)


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Return the coordinates of every point of a grid, with one tensor for each axis.

    Args:
        *arrays: A vector of coordinates for each axis.
        indexing: With "ij", vector `i` runs along axis `i`. "xy" swaps the first two axes.

    Example:
        >>> [grid.tolist() for grid in tfc.meshgrid([1, 2], [8, 9])]
        [[[1, 2], [1, 2]], [[8, 8], [9, 9]]]
    """
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"`indexing` is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if other == axis else 1 for other in range(len(axes))] for axis in axes]
    return broadcast_arrays(*map(ops.Reshape, arrays, shapes))
