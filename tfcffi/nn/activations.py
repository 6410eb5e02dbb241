"""Activation functions and softmax."""

import math
from collections.abc import Callable

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.axes import normalize_axis
from tfcffi.array.types import TensorLike
from tfcffi.core import dtypes
from tfcffi.eager.tensor import Tensor
from tfcffi.nn.inputs import as_floats, in_dtype

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_SATURATED = 1000.0  # Beyond this, the gates of GELU and SiLU are exactly 0 or 1, in float64 too.


def relu(x: TensorLike) -> Tensor:
    """Replace negative elements by zero.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.relu([-1.0, 2.0]).tolist()
        [0.0, 2.0]
    """
    return ops.Relu(as_floats(x))


def relu6(x: TensorLike) -> Tensor:
    """Clip the elements to the range from 0 to 6.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.relu6([-1.0, 2.0, 9.0]).tolist()
        [0.0, 2.0, 6.0]
    """
    return ops.Relu6(as_floats(x))


def leaky_relu(x: TensorLike, alpha: float = 0.2) -> Tensor:
    """Multiply negative elements by `alpha`.

    Args:
        x: The input.
        alpha: The slope below zero.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.leaky_relu([-1.0, 2.0], alpha=0.5).tolist()
        [-0.5, 2.0]
    """
    x = as_floats(x)
    if alpha == 0:  # Zero times negative infinity would be NaN.
        return ops.Relu(x)
    if x.dtype is dtypes.float64:  # The op's attribute would round `alpha` to float32.
        return ops.SelectV2(ops.Greater(x, 0), x, ops.Mul(x, alpha))
    return ops.LeakyRelu(x, alpha)


def elu(x: TensorLike) -> Tensor:
    """Replace negative elements by `exp(x) - 1`.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.elu([-100.0, 2.0]).tolist()
        [-1.0, 2.0]
    """
    return ops.Elu(as_floats(x))


def selu(x: TensorLike) -> Tensor:
    """Apply the scaled ELU, which keeps a mean of 0 and a variance of 1 from layer to layer.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.selu([-100.0, 1.0]).tolist()
        [-1.758..., 1.050...]
    """
    return ops.Selu(as_floats(x))


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """Apply the Gaussian error linear unit.

    Each element is multiplied by the standard normal distribution function at that element.

    Args:
        x: The input.
        approximate: Whether to use the approximation by `tanh`, as GPT-2 does.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.gelu([0.0, 1.0]).tolist()
        [0.0, 0.841...]
    """
    x = as_floats(x)
    wide, clipped = _factor_and_gate_input(at_least_float32(x))
    if approximate:
        # This is (1 + tanh(u)) / 2 written as sigmoid(2 * u), which takes fewer ops.
        slope = ops.AddV2(ops.Mul(ops.Square(clipped), 0.044715 * _GELU_SLOPE), _GELU_SLOPE)
        gate = ops.Sigmoid(ops.Mul(clipped, slope))
    else:
        gate = ops.Mul(ops.Erfc(ops.Mul(clipped, -math.sqrt(0.5))), 0.5)
    return in_dtype(ops.Mul(wide, gate), x.dtype)


def _factor_and_gate_input(x: Tensor) -> tuple[Tensor, Tensor]:
    """Clip `x` for `x * gate(x)`, so that no infinity meets a zero in it or in its gradient.

    With the limits as the first operands, the gradient at a NaN still reaches `x`.
    """
    factor = ops.Maximum(-_SATURATED, x)
    return factor, ops.Minimum(_SATURATED, factor)


def sigmoid(x: TensorLike) -> Tensor:
    """Compute `1 / (1 + exp(-x))`.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.sigmoid(0.0).item()
        0.5
    """
    return ops.Sigmoid(as_floats(x))


def log_sigmoid(x: TensorLike) -> Tensor:
    """Compute `log(sigmoid(x))`, without underflow for very negative elements.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.log_sigmoid(-1000.0).item()
        -1000.0
    """
    return ops.Neg(ops.Softplus(ops.Neg(as_floats(x))))


def silu(x: TensorLike) -> Tensor:
    """Compute `x * sigmoid(x)`, which is also called swish.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.silu([0.0, 1.0]).tolist()
        [0.0, 0.731...]
    """
    factor, clipped = _factor_and_gate_input(as_floats(x))
    return ops.Mul(factor, ops.Sigmoid(clipped))


def softplus(x: TensorLike) -> Tensor:
    """Compute `log(1 + exp(x))`, without overflow for large elements.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.softplus([0.0, 1000.0]).tolist()
        [0.693..., 1000.0]
    """
    return ops.Softplus(as_floats(x))


def softsign(x: TensorLike) -> Tensor:
    """Compute `x / (1 + abs(x))`.

    Args:
        x: The input.

    Returns:
        A tensor of the same shape.

    Example:
        >>> tfc.nn.softsign([-1.0, 3.0]).tolist()
        [-0.5, 0.75]
    """
    x = as_floats(x)
    # The result is exactly 1 long before this limit, whereas infinity would give NaN.
    limit = 2.0**15 if x.dtype is dtypes.float16 else 2.0**60
    return ops.Softsign(ops.Minimum(limit, ops.Maximum(-limit, x)))


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Turn logits into probabilities that sum to 1 along an axis.

    Args:
        x: The input.
        axis: The axis that holds the classes.

    Returns:
        A tensor of the same shape.

    Raises:
        InvalidIndexError: `x` has no such axis.

    Example:
        >>> tfc.nn.softmax([[0.0, 0.0], [0.0, 1000.0]], axis=0).tolist()
        [[0.5, 0.0], [0.5, 1.0]]
    """
    return _along_axis(ops.Softmax, as_floats(x), axis)


def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Compute `log(softmax(x))`, without underflow for unlikely classes.

    Args:
        x: The input.
        axis: The axis that holds the classes.

    Returns:
        A tensor of the same shape.

    Raises:
        InvalidIndexError: `x` has no such axis.

    Example:
        >>> tfc.nn.log_softmax([0.0, 1000.0]).tolist()
        [-1000.0, 0.0]
    """
    return _along_axis(ops.LogSoftmax, as_floats(x), axis)


def _along_axis(kernel: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Apply a kernel that works on the last axis to any axis."""
    wide = at_least_float32(x)
    if axis == -1:
        result = kernel(wide)
    else:
        order = _swap_with_last(x, axis)
        result = ops.Transpose(kernel(ops.Transpose(wide, order)), order)
    return result if wide is x else ops.Cast(result, x.dtype)


def _swap_with_last(x: Tensor, axis: int) -> list[int] | Tensor:
    """Return the order of axes in which `axis` and the last one have changed places."""
    rank = x.ndim
    if rank is None:
        axes = ops.Range(0, ops.Rank(x), 1)
        chosen, last = axes[axis], axes[-1]
        return ops.SelectV2(axes == chosen, last, ops.SelectV2(axes == last, chosen, axes))
    order, axis = list(range(rank)), normalize_axis(axis, rank)
    order[axis], order[-1] = order[-1], order[axis]
    return order
