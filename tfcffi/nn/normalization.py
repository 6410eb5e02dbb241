"""Layer and batch normalization."""

from collections.abc import Sequence

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.types import TensorLike
from tfcffi.dispatch.values import Operand
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.nn.inputs import as_floats, in_dtype
from tfcffi.tracing.control_flow import cond


def layer_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    offset: TensorLike | None = None,
    epsilon: float = 1e-5,
    *,
    axis: int | Sequence[int] = -1,
) -> Tensor:
    """Apply layer normalisation.

    Each row is normalised to a mean of 0 and a variance of 1, and then scaled and shifted.

    Args:
        x: The input.
        scale: What to multiply the result by. It broadcasts against `x`.
        offset: What to add after that.
        epsilon: What to add to the variance, so that a constant row does not divide by zero.
        axis: The axis or axes to normalise over.

    Returns:
        A tensor with the shape and dtype of `x`.

    Example:
        >>> tfc.nn.layer_norm([[1.0, 3.0], [50.0, 10.0]], offset=1.0, epsilon=0).tolist()
        [[0.0, 2.0], [2.0, 0.0]]
    """
    x = as_floats(x)
    wide = at_least_float32(x)
    centered = ops.Sub(wide, ops.Mean(wide, axis, True))
    variance = ops.Mean(ops.Square(centered), axis, True)
    result = ops.Mul(centered, ops.Rsqrt(ops.AddV2(variance, epsilon)))
    if scale is not None:
        result = ops.Mul(result, in_dtype(scale, wide.dtype))
    if offset is not None:
        result = ops.AddV2(result, in_dtype(offset, wide.dtype))
    return in_dtype(result, x.dtype)


def batch_norm(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    scale: TensorLike | None = None,
    offset: TensorLike | None = None,
    epsilon: float = 1e-3,
    *,
    training: bool | Tensor = False,
    momentum: float = 0.99,
) -> Tensor:
    """Apply batch normalisation.

    Each channel is normalised to a mean of 0 and a variance of 1, and then scaled and shifted.

    Args:
        x: The input, with its channels last.
        mean: The moving average of each channel's mean. Start it at 0.
        variance: The moving average of each channel's variance. Start it at 1.
        scale: What to multiply each channel by.
        offset: What to add to each channel after that.
        epsilon: What to add to the variance, so that a constant channel does not divide by zero.
        training: Whether to normalise with the statistics of `x` itself, and update the moving
            averages `mean` and `variance`, which must then be variables. It may be a tensor, so
            that one traced function serves for both training and inference.
        momentum: The fraction of the old moving averages that each training step keeps.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        DTypeError: In training, `mean` or `variance` is not a Variable.

    Example:
        >>> mean = tfc.Variable([0.0], trainable=False)
        >>> variance = tfc.Variable([1.0], trainable=False)
        >>> x = [[2.0], [6.0]]
        >>> tfc.nn.batch_norm(x, mean, variance, epsilon=0, training=True, momentum=0.5).tolist()
        [[-1.0], [1.0]]
        >>> mean.tolist(), variance.tolist()
        ([2.0], [2.5])
    """
    x = as_floats(x)
    wide = at_least_float32(x)
    dtype = wide.dtype

    def from_batch() -> tuple[Tensor, Tensor]:
        return _batch_statistics(wide, mean, variance, momentum)

    def from_averages() -> tuple[Tensor, Tensor]:
        return in_dtype(mean, dtype), in_dtype(variance, dtype)

    if isinstance(training, Operand):
        used_mean, used_variance = cond(training, from_batch, from_averages)
    else:
        used_mean, used_variance = from_batch() if training else from_averages()
    factor = ops.Rsqrt(ops.AddV2(used_variance, epsilon))
    if scale is not None:
        factor = ops.Mul(factor, in_dtype(scale, dtype))
    shift = ops.Sub(0.0 if offset is None else in_dtype(offset, dtype), ops.Mul(used_mean, factor))
    return in_dtype(ops.AddV2(ops.Mul(wide, factor), shift), x.dtype)


def _batch_statistics(
    x: Tensor, moving_mean: object, moving_variance: object, momentum: float
) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and variance, and update their moving averages."""
    if not (isinstance(moving_mean, Variable) and isinstance(moving_variance, Variable)):
        raise DTypeError("In training, batch_norm updates `mean` and `variance`; pass Variables")
    rank = x.ndim
    if rank is not None and rank < 2:
        raise InvalidArgumentError(f"batch_norm needs a batch axis and channels, got {x.shape}")
    axes = ops.Range(0, ops.Rank(x) - 1, 1) if rank is None else tuple(range(rank - 1))
    mean = ops.Mean(x, axes)
    variance = ops.Mean(ops.SquaredDifference(x, mean), axes)
    # The statistics of an empty batch are NaN, which would stay in the averages for ever.
    has_rows = ops.Greater(ops.Size(x), 0)
    for average, statistic in (moving_mean, mean), (moving_variance, variance):
        gap = ops.Sub(in_dtype(statistic, average.dtype), average)
        average.assign_add(ops.SelectV2(has_rows, ops.Mul(gap, 1 - momentum), 0.0))
    return mean, variance
