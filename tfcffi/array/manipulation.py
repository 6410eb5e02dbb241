"""Functions that rearrange, join, repeat and pad elements without changing them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from tfcffi import ops
from tfcffi.array.axes import (
    as_list,
    as_size,
    is_sequence,
    normalize_axes,
    normalize_axis,
    positions,
    rank_of,
    require,
    shape_input,
    size_of,
    sizes_of,
)
from tfcffi.array.broadcasting import MOST_MERGED_AXES
from tfcffi.array.promotion import as_tensor, cast, for_update, promote_all
from tfcffi.array.types import Axes, ShapeLike, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.dispatch.values import Operand, as_value
from tfcffi.errors import DTypeError, InvalidArgumentError


def shape(x: TensorLike, /) -> Tensor:
    """Return the shape of `x` as an int32 tensor.

    Use it inside a traced function, where `x.shape` has None for each size that is only known when
    the function runs.

    Example:
        >>> rows = tfc.function(lambda x: x.reshape(tfc.shape(x)[0], -1))
        >>> rows(tfc.zeros((2, 3, 4))).shape
        (2, 12)
    """
    return ops.Shape(x)


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """Return the same elements in another shape.

    Args:
        x: The values.
        shape: The new sizes. One size may be -1, and is then inferred from the others.
        copy: Has no effect, since tensors are immutable.

    Example:
        >>> tfc.reshape([1, 2, 3, 4], (2, -1)).tolist()
        [[1, 2], [3, 4]]
    """
    return ops.Reshape(x, shape_input(shape))


def flatten(x: TensorLike) -> Tensor:
    return ops.Reshape(x, (-1,))


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of size 1.

    Args:
        x: The input tensor.
        axis: The position of the new axis in the result, or a tuple of positions.

    Example:
        >>> tfc.expand_dims([1, 2, 3], (0, -1)).shape
        (1, 3, 1)
    """
    result: Tensor = as_tensor(x)
    axes = as_list(axis)
    if result.ndim is not None or len(axes) > 1:
        axes = sorted(normalize_axes(axes, rank_of(result) + len(axes)))
    for position in axes:
        result = ops.ExpandDims(result, position)
    return result


def squeeze(x: TensorLike, /, axis: int | Sequence[int]) -> Tensor:
    """Remove axes of size 1.

    Args:
        x: The input tensor.
        axis: The axis or axes to remove. Each must have size 1.

    Example:
        >>> tfc.squeeze(tfc.zeros((1, 3, 1)), -1).shape
        (1, 3)
    """
    axes = as_list(axis)
    return ops.Squeeze(x, axes) if axes else ops.Identity(x)


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """Reorder the axes of a tensor, as `np.transpose` does.

    Args:
        x: The input tensor.
        axes: The new order. Axis `i` of the result is axis `axes[i]` of `x`.

    Example:
        >>> tfc.permute_dims(tfc.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    return ops.Transpose(x, normalize_axes(axes, len(axes)))


def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    """Move some axes to new positions. The other axes keep their order.

    Args:
        x: The input tensor.
        source: The axis or axes to move.
        destination: The position of each of those axes in the result.

    Example:
        >>> tfc.moveaxis(tfc.zeros((2, 3, 4)), 0, -1).shape
        (3, 4, 2)
    """
    result: Tensor = as_tensor(x)
    rank = rank_of(result)
    sources, destinations = normalize_axes(source, rank), normalize_axes(destination, rank)
    if len(sources) != len(destinations):
        raise InvalidArgumentError("`moveaxis` needs one destination for each source")
    order = [axis for axis in range(rank) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return result if order == sorted(order) else ops.Transpose(result, order)


def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(x)
    order = list(range(rank_of(x)))
    first, second = normalize_axis(axis1, len(order)), normalize_axis(axis2, len(order))
    order[first], order[second] = second, first
    return ops.Transpose(x, order)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Return `x` with its last two axes swapped.

    Example:
        >>> tfc.matrix_transpose(tfc.zeros((5, 2, 3))).shape
        (5, 3, 2)
    """
    return swapaxes(x, -2, -1)


def _to_join(arrays: Iterable[TensorLike]) -> list[Any]:
    if not (arrays := list(arrays)):
        raise InvalidArgumentError("There must be at least one tensor to join")
    return promote_all(arrays)


def concat(arrays: Sequence[TensorLike], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis.

    Args:
        arrays: The tensors, whose other sizes must agree. They are promoted to one dtype.
        axis: The axis to join along, or None to flatten each tensor first.

    Example:
        >>> tfc.concat([tfc.ones(2), [3, 4]]).tolist()
        [1.0, 1.0, 3.0, 4.0]
    """
    values = _to_join(arrays)
    if axis is None:
        values, axis = [flatten(value) for value in values], 0
    if len(values) == 1:  # The op takes two or more.
        normalize_axis(axis, rank_of(values[0]))
        return ops.Identity(values[0])
    return ops.ConcatV2(values, axis)


def stack(arrays: Sequence[TensorLike], /, *, axis: int = 0) -> Tensor:
    """Join tensors of the same shape along a new axis.

    Args:
        arrays: The tensors. They are promoted to one dtype.
        axis: The position of the new axis in the result.

    Example:
        >>> tfc.stack([[1, 2], [3, 4]], axis=1).tolist()
        [[1, 3], [2, 4]]
    """
    return ops.Pack(_to_join(arrays), axis)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Split a tensor along an axis, and return the slices without that axis.

    Args:
        x: The input tensor.
        axis: The axis to split along. Inside a traced function, its size must be known.

    Example:
        >>> [column.tolist() for column in tfc.unstack([[1, 2], [3, 4]], axis=1)]
        [[1, 3], [2, 4]]
    """
    x = as_tensor(x)
    count = x.shape[normalize_axis(axis, rank_of(x))]
    if count is None:
        raise InvalidArgumentError(f"`unstack` must know the size of axis {axis} of {x.shape}")
    return tuple(ops.Unpack(x, count, axis)) if count else ()


def broadcast_shapes(*shapes: Sequence[int | None]) -> tuple[int | None, ...]:
    """Return the shape to which these shapes broadcast. None stands for an unknown size.

    Raises:
        InvalidArgumentError: They do not broadcast.

    Example:
        >>> tfc.broadcast_shapes((2, 1), (3,))
        (2, 3)
    """
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise InvalidArgumentError(f"The shapes {shapes} do not broadcast")
        result.append(known.pop() if known else None if None in sizes else 1)
    return tuple(reversed(result))


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """Broadcast a tensor to a shape.

    Args:
        x: The input tensor.
        shape: The shape of the result. `x` is repeated along new leading axes, and along its axes
            of size 1.

    Example:
        >>> tfc.broadcast_to([1, 2], (2, 2)).tolist()
        [[1, 2], [1, 2]]
    """
    x, shape = as_tensor(x), shape_input(shape)
    rank = (shape.shape or [None])[0] if isinstance(shape, Operand) else len(shape)
    if x.shape and rank and rank > MOST_MERGED_AXES:  # Tile has no such limit.
        sizes = [1] * (rank - x.ndim) + sizes_of(x)
        counts = [1 + (size == 1) * (as_size(shape[i]) - 1) for i, size in enumerate(sizes[:rank])]
        x = tile(x, counts)
    return ops.BroadcastTo(x, shape)


def common_shape(shapes: Sequence[Sequence[Any]]) -> Any:
    """Return the shape to which results of `sizes_of` broadcast, as ops take it."""
    if all(type(size) is int for sizes in shapes for size in sizes):
        return broadcast_shapes(*shapes)
    return functools.reduce(ops.BroadcastArgs, [as_value(list(s), dtypes.int64) for s in shapes])


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """Return the tensors broadcast to one shape. Each keeps its dtype.

    Example:
        >>> [x.shape for x in tfc.broadcast_arrays([[1], [2]], [3, 4, 5])]
        [(2, 3), (2, 3)]
    """
    values = [as_tensor(array) for array in arrays]
    if any(value.shape is None for value in values):
        shape = functools.reduce(ops.BroadcastArgs, map(ops.Shape, values))
    else:
        shape = common_shape([sizes_of(value) for value in values])
    return tuple([broadcast_to(value, shape) for value in values])


def flip(x: TensorLike, /, *, axis: Axes = None) -> Tensor:
    """Reverse the order of the elements along some axes.

    Args:
        x: The input tensor.
        axis: The axis or axes to reverse. By default, all of them are reversed.

    Example:
        >>> tfc.flip([[1, 2], [3, 4]], axis=1).tolist()
        [[2, 1], [4, 3]]
    """
    x = as_tensor(x)
    return ops.ReverseV2(x, normalize_axes(axis, rank_of(x)))


def roll(x: TensorLike, /, shift: TensorLike, *, axis: Axes = None) -> Tensor:
    """Return `x` with its elements shifted. Those that pass the end come back at the start.

    Args:
        x: The values.
        shift: How far to shift: one distance, or one for each axis.
        axis: The axis or axes. By default the elements shift in row-major order.

    Example:
        >>> tfc.roll([1, 2, 3, 4], 1).tolist()
        [4, 1, 2, 3]
    """
    x = as_tensor(x)
    if axis is None:
        return ops.Reshape(roll(flatten(x), shift, axis=0), ops.Shape(x))
    axes = as_list(axis)
    shifts = shift if is_sequence(shift) else [shift] * len(axes)
    return ops.Roll(x, shape_input(shifts), axes) if axes else ops.Identity(x)


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """Return the whole of `x` repeated.

    Args:
        x: The values.
        repetitions: The number of copies along each of the last axes. Extra ones add leading axes.

    Example:
        >>> tfc.tile([1, 2], (2, 2)).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = as_tensor(x), shape_input(list(shape_input(repetitions)))
    for _ in range(len(counts) - rank_of(x)):
        x = ops.ExpandDims(x, 0)
    counts = [1] * (rank_of(x) - len(counts)) + counts
    if x.dtype is dtypes.uint16:  # It is the one dtype that has no kernel.
        return ops.Cast(ops.Tile(ops.Cast(x, dtypes.int16), counts), dtypes.uint16)
    return ops.Tile(x, counts)


def repeat(x: TensorLike, repeats: TensorLike, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element of a tensor, with the copies next to each other.

    Args:
        x: The values.
        repeats: The number of copies: one count, or one for each position along the axis.
        axis: The axis. By default `x` is flattened first.

    Example:
        >>> tfc.repeat([7, 8, 9], [2, 0, 1]).tolist()
        [7, 7, 9]
    """
    x = flatten(x) if axis is None else as_tensor(x)
    axis = normalize_axis(axis or 0, rank_of(x))
    size, message = size_of(x, axis), "A count of repeats cannot be negative"
    if isinstance(repeats, int):
        sizes = sizes_of(require(x, repeats >= 0, message))
        sizes[axis] = size * repeats
        return ops.Reshape(_copies(x, axis, repeats), sizes)
    counts = as_value(repeats, dtypes.int64, like=x)
    if not counts.dtype.is_integer:
        raise DTypeError(f"A count of repeats is an integer, not {counts.dtype}")
    counts = ops.BroadcastTo(cast(counts, dtypes.int64), [size])
    counts = require(counts, (counts >= 0).all(), message)
    ends, wanted = ops.Cumsum(counts, 0), positions(ops.Sum(counts, 0))
    return ops.GatherV2(x, ops.UpperBound(ends[None], wanted[None], dtypes.int64)[0], axis)


def _copies(x: Any, axis: int, count: int) -> Tensor:
    """Return `count` copies of `x`, along a new axis that follows `axis`."""
    return tile(ops.ExpandDims(x, axis + 1), [count] + [1] * (rank_of(x) - axis - 1))


def _fold(index: Any, period: Any, offset: int) -> Any:
    index = index % period
    return ops.Minimum(index, period - offset - index)


# For each mode of `pad`, the element that supplies the value at an index outside an axis.
_PADDING_SOURCES: dict[str, Callable[[Any, Any], Any]] = {
    "edge": lambda index, size: ops.Minimum(ops.Maximum(index, 0), size - 1),
    "wrap": operator.mod,
    "reflect": lambda index, size: _fold(index, 2 * size - 2 + (size == 1), 0),
    "symmetric": lambda index, size: _fold(index, 2 * size, 1),
}


def pad(
    x: TensorLike,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: TensorLike = 0,
) -> Tensor:
    """Return `x` with elements added at both ends of each axis, as `np.pad` does.

    Args:
        x: The values.
        pad_width: A (before, after) pair for each axis, one pair for all, or one number.
        mode: How to fill the padding. "constant" uses `constant_values`, "edge" repeats the edge
            element, and "wrap" continues from the other end. "reflect" mirrors the values without
            repeating the edge element, and "symmetric" repeats it.
        constant_values: The scalar to pad with in "constant" mode.

    Example:
        >>> tfc.pad([1, 2, 3], (2, 1), "reflect").tolist()
        [3, 2, 1, 2, 3, 2]
    """
    x = as_tensor(x)
    widths = _pairs_of_widths(pad_width, rank_of(x))
    if mode == "constant":
        fill = for_update(constant_values, x.dtype)
        return ops.PadV2(x, widths, fill) if widths else ops.Identity(x)
    if mode not in _PADDING_SOURCES:
        raise InvalidArgumentError(f"The modes are {['constant', *_PADDING_SOURCES]}, not {mode!r}")
    result: Tensor = x
    for axis, (before, after) in enumerate(widths):
        if type(before) is type(after) is int and before == after == 0:
            continue
        size = size_of(x, axis)
        is_valid = (size > 0) & (before >= 0) & (after >= 0)
        result = require(result, is_valid, "Padding cannot be negative or extend an empty axis")
        index = positions(before + size + after) - before
        result = ops.GatherV2(result, _PADDING_SOURCES[mode](index, size), axis)
    return result


def _pairs_of_widths(widths: Any, rank: int) -> list[list[Any]]:
    rows = as_list(widths)
    rows = rows if not rows or is_sequence(rows[0]) else [rows]
    rows = rows * rank if len(rows) == 1 else rows
    pairs = [[as_size(width) for width in row] * (2 if len(row) == 1 else 1) for row in rows]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise InvalidArgumentError(f"Padding needs a (before, after) pair for each of {rank} axes")
    return pairs
