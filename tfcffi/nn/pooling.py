"""Maximum and average pooling."""

import math
from collections.abc import Callable, Sequence

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.axes import size_of
from tfcffi.array.types import TensorLike
from tfcffi.core import dtypes
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import InvalidArgumentError
from tfcffi.nn.inputs import as_floats, in_dtype
from tfcffi.nn.windows import Padding, Sizes, padded, padding_amounts, per_axis, require_rank
from tfcffi.tracing.control_flow import cond


def max_pool(
    x: TensorLike, window: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """Take the largest element in each window, over one, two or three spatial axes.

    Args:
        x: The input, of shape (batch, spatial axes..., channels).
        window: The window's size, for all spatial axes or for each.
        strides: The step between windows. By default it is the window's size.
        padding: "valid", "same" or explicit amounts, as for `conv`. Padding is left out of the
            maximum, so each amount must be less than the window's size.

    Returns:
        A tensor of shape (batch, windows along each axis..., channels). A window that holds NaN
        gives NaN.

    Raises:
        InvalidArgumentError: The window does not fit in the input, or could hold only padding.

    Example:
        >>> tfc.nn.max_pool([[[1.0], [4.0], [3.0], [2.0]]], 2).tolist()
        [[[4.0], [3.0]]]
    """
    x = as_floats(x)
    wide = at_least_float32(x)

    def pool(values: Tensor) -> Tensor:
        return _pool(ops.MaxPool, ops.MaxPool3D, values, window, strides, padding, -math.inf)

    def excess() -> Tensor:
        # The kernels skip NaN, and give the lowest finite number for a window of -inf.
        has_nan = pool(ops.Cast(ops.IsNan(constant), wide.dtype)) > 0
        has_number = pool(ops.Cast(constant > -math.inf, wide.dtype)) > 0
        return ops.SelectV2(has_nan, math.nan, ops.SelectV2(has_number, zeros, math.inf))

    maxima, constant = pool(wide), ops.StopGradient(wide)
    zeros = ops.ZerosLike(maxima)
    # One sum costs much less than `excess`, and is finite only if every element is.
    is_finite = ops.IsFinite(constant.sum())
    return in_dtype(ops.Sub(maxima, cond(is_finite, lambda: zeros, excess)), x.dtype)


def avg_pool(
    x: TensorLike, window: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Tensor:
    """Average the elements in each window, over one, two or three spatial axes.

    Args:
        x: The input, of shape (batch, spatial axes..., channels).
        window: The window's size, for all spatial axes or for each.
        strides: The step between windows. By default it is the window's size.
        padding: "valid", "same" or explicit amounts, as for `conv`. The padding that "same" adds is
            left out of the average, whereas explicit padding counts as zeros.

    Returns:
        A tensor of shape (batch, windows along each axis..., channels).

    Raises:
        InvalidArgumentError: The window does not fit in the padded input.

    Example:
        >>> tfc.nn.avg_pool([[[1.0], [4.0], [3.0]]], 2, padding="same").tolist()
        [[[2.5], [3.0]]]
    """
    x = as_floats(x)
    means = _pool(ops.AvgPool, ops.AvgPool3D, at_least_float32(x), window, strides, padding, 0)
    return in_dtype(means, x.dtype)


def _pool(
    pool_2d: Callable[..., Tensor],
    pool_3d: Callable[..., Tensor],
    x: Tensor,
    window: Sizes,
    strides: Sizes | None,
    padding: Padding,
    fill: float,
) -> Tensor:
    if x.ndim is not None:
        rank = x.ndim - 2
    elif isinstance(window, Sequence):
        rank = len(window)
    else:
        raise InvalidArgumentError("The input's rank is unknown, so give a size for each axis")
    require_rank(x, rank)
    window = per_axis(window, rank, "window")
    strides = window if strides is None else per_axis(strides, rank, "strides")
    if fill and not isinstance(padding, str):
        pairs = zip(padding_amounts(padding, rank), window, strict=True)
        if any(max(amounts) >= size for amounts, size in pairs):
            raise InvalidArgumentError(
                f"A window of only padding has no maximum, so `padding` must be less than "
                f"`window`; got {padding!r} and {window}"
            )
    x, mode = padded(x, padding, rank, fill)
    if rank == 1:
        rows = pool_2d(ops.ExpandDims(x, 1), (1, 1, *window, 1), (1, 1, *strides, 1), mode)
        return ops.Squeeze(rows, [1])
    if rank == 3 and x.dtype is dtypes.float64:
        return _pool_planes_then_depth(pool_2d, x, window, strides, mode)
    return (pool_2d if rank == 2 else pool_3d)(x, (1, *window, 1), (1, *strides, 1), mode)


def _pool_planes_then_depth(
    pool_2d: Callable[..., Tensor],
    x: Tensor,
    window: tuple[int, ...],
    strides: tuple[int, ...],
    mode: str,
) -> Tensor:
    """Pool volumes in two passes, since the kernels for three axes do not take float64."""
    batch, depth, height, width, channels = (size_of(x, axis) for axis in range(5))
    planes = ops.Reshape(x, [batch * depth, height, width, channels])
    planes = pool_2d(planes, (1, *window[1:], 1), (1, *strides[1:], 1), mode)
    height, width = size_of(planes, 1), size_of(planes, 2)
    columns = ops.Reshape(planes, [batch, depth, height * width, channels])
    columns = pool_2d(columns, (1, window[0], 1, 1), (1, strides[0], 1, 1), mode)
    return ops.Reshape(columns, [batch, size_of(columns, 1), height, width, channels])
