"""Dropout."""

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.axes import require
from tfcffi.array.types import TensorLike
from tfcffi.dispatch.values import Operand
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import InvalidArgumentError
from tfcffi.nn.inputs import as_floats, in_dtype


def dropout(x: TensorLike, rate: float | Tensor, *, training: bool | Tensor = True) -> Tensor:
    """Set random elements to zero, and scale up the others so that the mean is unchanged.

    The choice differs on each call, and `tfcffi.set_seed` makes it repeatable.

    Args:
        x: The input.
        rate: The probability of dropping an element, from 0 up to but not including 1.
        training: If false, nothing is dropped. It may be a tensor, so that one traced function
            serves for both training and inference.

    Returns:
        A tensor of the same shape.

    Raises:
        InvalidArgumentError: `rate` is outside its range.

    Example:
        >>> sorted(set(tfc.nn.dropout(np.ones(100), 0.5).tolist()))
        [0.0, 2.0]
        >>> tfc.nn.dropout([1.0, 2.0], 0.5, training=False).tolist()
        [1.0, 2.0]
    """
    x = as_floats(x)
    message = "The rate must be at least 0 and less than 1"
    if isinstance(rate, Operand):
        rate = require(rate, ((rate >= 0) & (rate < 1)).all(), message)
    elif not 0 <= rate < 1:
        raise InvalidArgumentError(f"{message}, got {rate}")
    if not isinstance(training, Operand) and not training:
        return ops.Identity(x)
    wide = at_least_float32(x)  # Random numbers of 16 bits are too coarse for a small rate.
    rate = in_dtype(rate, wide.dtype) if isinstance(rate, Operand) else float(rate)
    if isinstance(training, Operand):
        rate = ops.SelectV2(training, in_dtype(rate, wide.dtype), 0.0)
    is_kept = ops.GreaterEqual(ops.RandomUniform(ops.Shape(x), wide.dtype), rate)
    return in_dtype(ops.SelectV2(is_kept, ops.Mul(wide, 1 / (1 - rate)), 0.0), x.dtype)
