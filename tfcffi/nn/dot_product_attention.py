"""Scaled dot-product attention."""

import math

from tfcffi import ops
from tfcffi.array.arithmetic import at_least_float32
from tfcffi.array.axes import positions, size_of
from tfcffi.array.types import TensorLike
from tfcffi.core import dtypes
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError
from tfcffi.nn.inputs import in_dtype, promoted


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    *,
    causal: bool = False,
    bias: TensorLike | None = None,
    scale: float | None = None,
) -> Tensor:
    """Compute scaled dot-product attention.

    The result is `softmax(query @ key.mT * scale + bias) @ value`, over the keys that are not
    masked. The leading axes, such as the batch and the heads, broadcast. A query for which every
    key is masked gives zeros.

    Args:
        query: Shape (..., queries, depth).
        key: Shape (..., keys, depth).
        value: Shape (..., keys, value depth).
        mask: Booleans or integers that broadcast to (..., queries, keys). A query attends only to
            the keys where this is true.
        causal: Whether to hide later keys from each query. If there are fewer queries than keys, as
            when decoding with a cache, the queries line up with the last keys.
        bias: What to add to the scores. It broadcasts as `mask` does, and `-inf` masks a key.
        scale: What to multiply the scores by. The default is `1 / sqrt(depth)`.

    Returns:
        A tensor of shape (..., queries, value depth).

    Raises:
        DTypeError: `mask` holds floats.

    Example:
        >>> same = [[1.0], [1.0]]
        >>> tfc.nn.attention(same, same, [[2.0], [4.0]], causal=True).tolist()
        [[2.0], [3.0]]
    """
    query, key, value = promoted(query, key, value)
    dtype = query.dtype
    query, key, value = at_least_float32(query), at_least_float32(key), at_least_float32(value)
    scores = ops.BatchMatMulV2(ops.Mul(query, _factor(query, scale)), key, False, True)
    allowed = _allowed_keys(query, key, mask, causal)
    if bias is not None:
        bias = in_dtype(bias, scores.dtype)
        scores = ops.AddV2(scores, bias)
        is_shown = ops.NotEqual(bias, [-math.inf])  # The list gives a scalar an axis of keys.
        allowed = is_shown if allowed is None else ops.LogicalAnd(allowed, is_shown)
    if allowed is None:
        return in_dtype(ops.BatchMatMulV2(ops.Softmax(scores), value), dtype)
    # A row that is all -inf has a softmax of NaN, so a query with no keys gets scores of zero.
    has_keys = ops.Any(allowed, -1, True)
    hidden_score = ops.SelectV2(has_keys, as_value(-math.inf, scores.dtype), 0.0)
    weights = ops.Softmax(ops.SelectV2(allowed, scores, hidden_score))
    return in_dtype(ops.SelectV2(has_keys, ops.BatchMatMulV2(weights, value), 0.0), dtype)


def _factor(query: Tensor, scale: float | None) -> float | Tensor:
    if scale is not None:
        return scale
    depth = size_of(query, -1)
    if isinstance(depth, int):
        return 1 / math.sqrt(depth or 1)
    return ops.Rsqrt(ops.Cast(depth, query.dtype))


def _allowed_keys(
    query: Tensor, key: Tensor, mask: TensorLike | None, causal: bool
) -> Tensor | None:
    """Return whether each query may attend to each key, or None if nothing is hidden."""
    allowed: Tensor | None = None
    if mask is not None:
        given = as_value(mask)
        if not (given.dtype is dtypes.bool_ or given.dtype.is_integer):
            raise DTypeError(
                f"A mask holds booleans or integers, got {given.dtype}. "
                "To add numbers to the scores, pass them as `bias`"
            )
        allowed = (given[None] if given.shape == () else given).astype(dtypes.bool_)
    if causal:
        queries, keys = size_of(query, -2), size_of(key, -2)
        last_keys = ops.ExpandDims(positions(queries) + (keys - queries), 1)
        is_earlier = ops.LessEqual(positions(keys), last_keys)
        allowed = is_earlier if allowed is None else ops.LogicalAnd(allowed, is_earlier)
    return allowed
