"""Random tensors. They follow `tfcffi.set_seed`, and a trace draws new ones on each call."""

from __future__ import annotations

from tfcffi import ops
from tfcffi.array.axes import require, shape_input, size_of
from tfcffi.array.creation import float_by_default
from tfcffi.array.data_types import iinfo
from tfcffi.array.promotion import as_tensor, cast
from tfcffi.array.types import ShapeLike, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DTypeLike
from tfcffi.dispatch.values import as_value
from tfcffi.errors import DTypeError

__all__ = ["integers", "normal", "permutation", "uniform"]


def _rescaled(x: Tensor, scale: TensorLike, offset: TensorLike) -> Tensor:
    if not (isinstance(scale, int | float) and scale == 1):
        x = ops.Mul(x, cast(scale, x.dtype))
    if not (isinstance(offset, int | float) and offset == 0):
        x = ops.AddV2(x, cast(offset, x.dtype))
    return x


def normal(
    shape: ShapeLike = (), *, mean: TensorLike = 0.0, std: TensorLike = 1.0, dtype: DTypeLike = None
) -> Tensor:
    """Return draws from a normal distribution.

    Args:
        shape: The shape of the result.
        mean: The mean, which broadcasts.
        std: The standard deviation, which broadcasts.
        dtype: A float dtype; by default, float32.

    Example:
        >>> tfc.random.normal((2, 3), std=0.02).shape
        (2, 3)
    """
    draws = ops.RandomStandardNormal(shape_input(shape), float_by_default(dtype))
    return _rescaled(draws, std, mean)


def uniform(
    shape: ShapeLike = (), *, low: TensorLike = 0.0, high: TensorLike = 1.0, dtype: DTypeLike = None
) -> Tensor:
    """Return random floats from a uniform distribution.

    Args:
        shape: The shape of the result.
        low: The start of the range, which broadcasts.
        high: The end of the range, which broadcasts. It is excluded, though rounding can produce
            it.
        dtype: A float dtype; by default, float32.

    Example:
        >>> bool((tfc.random.uniform((9,), low=2, high=3) >= 2).all())
        True
    """
    draws = ops.RandomUniform(shape_input(shape), float_by_default(dtype))
    low, high = (
        bound if isinstance(bound, int | float) else as_value(cast(bound, draws.dtype), draws.dtype)
        for bound in (low, high)
    )
    return _rescaled(draws, high - low, low)


def integers(
    low: TensorLike, high: TensorLike = None, shape: ShapeLike = (), *, dtype: DTypeLike = None
) -> Tensor:
    """Return random integers, uniformly from `low` up to, but not including, `high`.

    Args:
        low: The lowest possible value, as a scalar. If `high` is not given, the range is from 0 up
            to `low`.
        high: One more than the highest possible value, as a scalar.
        shape: The shape of the result.
        dtype: An integer dtype that holds the range; by default, int32.

    Raises:
        DTypeError: The bounds are Python integers, and `dtype` cannot hold the range.
        InvalidArgumentError: The range is empty, or the bounds are tensors and `dtype` cannot hold
            the range.

    Example:
        >>> tfc.random.integers(4, 5, (2,)).tolist()
        [4, 4]
    """
    low, high = (0, low) if high is None else (low, high)
    limits = iinfo(dtypes.int32 if dtype is None else dtype)
    if (isinstance(low, int) and low < limits.min) or (
        isinstance(high, int) and high - 1 > limits.max
    ):
        raise DTypeError(f"{limits.dtype} cannot hold every integer from {low} up to {high}")
    # The kernel has these two dtypes, and is much quicker in the narrower.
    fits_int32 = all(type(bound) is int and abs(bound) < 2**31 for bound in (low, high))
    wide = dtypes.int32 if fits_int32 else dtypes.int64
    is_checked = isinstance(low, int) and isinstance(high, int)
    low, high = (as_value(cast(bound, wide), wide) for bound in (low, high))
    if not is_checked:
        fits = (low >= limits.min) & (high - 1 <= limits.max)
        low = require(low, fits, f"{limits.dtype} cannot hold every integer in the range")
    return cast(ops.RandomUniformInt(shape_input(shape), low, high), limits.dtype)


def permutation(x: TensorLike, /) -> Tensor:
    """Return the rows of a tensor in a random order.

    Args:
        x: The tensor to shuffle along its first axis, or an integer to shuffle `arange(x)`.

    Example:
        >>> sorted(tfc.random.permutation(3).tolist())
        [0, 1, 2]
    """
    x = as_tensor(x)
    if x.shape == () and x.dtype.is_integer:
        return ops.RandomShuffle(ops.Range(0, x, 1))
    if x.shape == ():
        raise DTypeError(f"A permutation takes an integer or rows, not a {x.dtype} scalar")
    # Gathering has a gradient, which shuffling the rows themselves lacks.
    return ops.GatherV2(x, ops.RandomShuffle(ops.Range(0, size_of(x, 0), 1)), 0)
