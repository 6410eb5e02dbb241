"""Cross entropies, computed from logits so that they neither overflow nor underflow."""

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.axes import require
from tfcffi.array.types import TensorLike
from tfcffi.core import dtypes, shapes
from tfcffi.core.dtypes import DTypeLike, as_dtype
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.nn.inputs import as_floats, in_dtype


def one_hot(
    indices: TensorLike, depth: int | Tensor, *, dtype: DTypeLike = dtypes.float32, axis: int = -1
) -> Tensor:
    """Turn each index into a vector that is 1 at that index and 0 elsewhere.

    Args:
        indices: Integers. One that is negative, or at least `depth`, gives a vector of zeros.
        depth: The length of each vector.
        dtype: The dtype of the result.
        axis: Where the new axis goes in the result.

    Returns:
        A tensor with one more axis than `indices`.

    Raises:
        DTypeError: `indices` are not integers.

    Example:
        >>> tfc.nn.one_hot([2, 0], 3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    indices, dtype = _as_indices(as_value(indices)), as_dtype(dtype)
    if axis < -1 and indices.ndim is not None and axis >= -indices.ndim - 1:
        axis += indices.ndim + 1
    return ops.OneHot(indices, depth, as_value(True, dtype), as_value(False, dtype), axis)


def _as_indices(indices: Tensor) -> Tensor:
    """Cast integers to a dtype that the kernels take."""
    if indices.dtype is dtypes.int32 or indices.dtype is dtypes.int64:
        return indices
    if not (indices.dtype.is_integer or indices.dtype is dtypes.bool_ or indices.size == 0):
        raise DTypeError(f"Classes must be integers, got {indices.dtype}")
    return ops.Cast(indices, dtypes.int64)


def cross_entropy(logits: TensorLike, labels: TensorLike) -> Tensor:
    """Compute the cross entropy between labels and the softmax of logits.

    Args:
        logits: The predictions before the softmax, with the classes along the last axis.
        labels: Either integer class indices, in the shape of `logits` without its last axis, or
            class probabilities, in the shape of `logits`.

    Returns:
        A loss for each row, in the shape of `logits` without its last axis.

    Raises:
        InvalidArgumentError: The shapes do not match, or a class is out of range.

    Example:
        >>> tfc.nn.cross_entropy([[0.0, 0.0], [0.0, 1000.0]], [1, 0]).tolist()
        [0.693..., 1000.0]
        >>> tfc.nn.cross_entropy([0.0, 1000.0], [0.25, 0.75]).item()
        250.0
    """
    logits = as_floats(logits)
    wide, given = at_least_float32(logits), as_value(labels)
    if given.dtype.is_floating or (given.ndim is not None and given.ndim == logits.ndim):
        probabilities = _in_shape_of(wide, in_dtype(labels, wide.dtype), _CLASSES_HINT)
        # A class with a logit of -inf and a probability of 0 adds nothing to the loss.
        loss = ops.Neg(ops.Sum(ops.MulNoNan(ops.LogSoftmax(wide), probabilities), -1))
    else:
        loss = _loss_of_classes(wide, _as_indices(given))
    return in_dtype(loss, logits.dtype)


_CLASSES_HINT = ". Classes must be integers, and have one axis fewer than the logits"


def _loss_of_classes(logits: Tensor, classes: Tensor) -> Tensor:
    shape = logits.shape
    if shape == () or not shapes.compatible(shape and shape[:-1], classes.shape):
        raise InvalidArgumentError(
            f"Logits of shape {shape} need one class for each row, got shape {classes.shape}"
        )
    if logits.ndim == 2:
        return ops.SparseSoftmaxCrossEntropyWithLogits(logits, classes).loss
    classes = _in_shape_of(logits[..., 0], classes)
    rows = ops.Reshape(logits, [-1, ops.Shape(logits)[-1]])
    losses = ops.SparseSoftmaxCrossEntropyWithLogits(rows, ops.Reshape(classes, [-1])).loss
    return ops.Reshape(losses, ops.Shape(classes))


def binary_cross_entropy(logits: TensorLike, labels: TensorLike) -> Tensor:
    """Compute the cross entropy between labels and the sigmoid of logits, element by element.

    Args:
        logits: The predictions, before the sigmoid.
        labels: The targets, in the same shape, as booleans or as numbers from 0 to 1.

    Returns:
        A loss for each element.

    Raises:
        InvalidArgumentError: The shapes differ. They are not broadcast, which would hide mistakes.

    Example:
        >>> tfc.nn.binary_cross_entropy([0.0, 1000.0], [True, False]).tolist()
        [0.693..., 1000.0]
    """
    logits = as_floats(logits)
    wide = at_least_float32(logits)
    labels = _in_shape_of(wide, in_dtype(labels, wide.dtype))
    # Unlike `softplus(x) - x * labels`, this keeps the small loss of a confident, right answer.
    # The sign is never zero, so the gradient is right at a logit of zero too.
    is_negative = ops.Cast(ops.Less(wide, 0.0), wide.dtype)
    flip = ops.Sub(ops.AddV2(is_negative, is_negative), 1.0)
    minus_magnitude = ops.Mul(wide, flip)
    wrong_share = ops.AddV2(ops.Mul(labels, flip), ops.Sub(1.0, is_negative))
    softplus = ops.Log1p(ops.Exp(minus_magnitude))
    loss = ops.Sub(softplus, ops.MulNoNan(minus_magnitude, wrong_share))
    return in_dtype(loss, logits.dtype)


def _in_shape_of(logits: Tensor, labels: Tensor, hint: str = "") -> Tensor:
    """Return `labels`, checked now or in the run to have the shape of `logits`."""
    shape = logits.shape
    if shape == labels.shape and shape is not None and None not in shape:
        return labels
    if not shapes.compatible(shape, labels.shape):
        raise InvalidArgumentError(
            f"Logits of shape {shape} need labels of the same shape, got {labels.shape}{hint}"
        )
    is_same = (ops.Rank(logits) == ops.Rank(labels)) & (
        ops.Shape(logits) == ops.Shape(labels)
    ).all()
    checked: Tensor = require(labels, is_same, "The labels must have the shape of the logits")
    return checked
