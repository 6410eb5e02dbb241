"""Sums of products: `matmul`, `tensordot`, `vecdot` and `einsum`."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from tfcffi import ops
from tfcffi.array.arithmetic import WITHOUT_MATMUL
from tfcffi.array.axes import normalize_axes, rank_of, require, size_of, sizes_of
from tfcffi.array.manipulation import moveaxis
from tfcffi.array.promotion import cast, promote_all
from tfcffi.array.types import Axes, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.errors import InvalidArgumentError

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Return the matrix product `x1 @ x2`. Axes before the last two broadcast.

    Example:
        >>> tfc.matmul([[1, 2], [3, 4]], [1, 1]).tolist()
        [3, 7]
    """
    x1, x2 = promote_all((x1, x2))
    product: Tensor = x1 @ x2
    return product


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: int | Sequence[Axes] = 2) -> Tensor:
    """Return the sums of products over pairs of axes.

    Args:
        x1: The first tensor, whose other axes come first in the result.
        x2: The second tensor.
        axes: The axes to sum over. A number `n` pairs the last `n` axes of `x1` with the first `n`
            of `x2`. A pair of sequences lists the axes of each tensor.

    Example:
        >>> tfc.tensordot(tfc.ones((2, 3, 4)), tfc.ones((3, 5)), axes=([1], [0])).shape
        (2, 4, 5)
    """
    x1, x2 = promote_all((x1, x2))
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise InvalidArgumentError(f"The number of axes cannot be negative, got {axes}")
        axes = range(-axes, 0), range(axes)
    first, second = normalize_axes(axes[0], rank_of(x1)), normalize_axes(axes[1], rank_of(x2))
    count = len(first)
    if count != len(second):
        raise InvalidArgumentError(f"The axes {first} and {second} do not pair up")
    for axis1, axis2 in zip(first, second, strict=True):
        x1 = require(x1, size_of(x1, axis1) == size_of(x2, axis2), "Paired axes differ in size")
    x1, x2 = moveaxis(x1, first, range(-count, 0)), moveaxis(x2, second, range(count))
    rows, columns = sizes_of(x1)[: x1.ndim - count], sizes_of(x2)[count:]
    inner = math.prod(sizes_of(x2)[:count])
    left = ops.Reshape(x1, [math.prod(rows), inner])
    return ops.Reshape(left @ ops.Reshape(x2, [inner, math.prod(columns)]), rows + columns)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """Return the dot products of the vectors along an axis.

    Args:
        x1: The first vectors. Complex ones are conjugated.
        x2: The second vectors. The other axes broadcast with those of `x1`.
        axis: The axis that holds the vectors.

    Example:
        >>> tfc.vecdot([[1, 2], [3, 4]], [1, 1]).tolist()
        [3, 7]
    """
    x1, x2 = (moveaxis(x, axis, -1) for x in promote_all((x1, x2)))
    x1 = require(x1, size_of(x1, -1) == size_of(x2, -1), "The vectors differ in length")
    products: Tensor = (ops.Conj(x1) if x1.dtype.is_complex else x1) * x2
    return products.any(-1) if products.dtype is dtypes.bool_ else products.sum(-1, products.dtype)


def einsum(subscripts: str, /, *operands: TensorLike) -> Tensor:
    """Return the sum of products that an equation in Einstein's notation describes.

    Args:
        subscripts: A letter for each axis of each operand, as in "ij,jk->ik". "..." stands for axes
            that broadcast. Without "->", the result has the letters that occur once, in order.
        *operands: One or more tensors. They are promoted to one dtype. An axis of size 1
            broadcasts against the same letter in another operand.

    Example:
        >>> tfc.einsum("ij,j", [[1, 2], [3, 4]], [1, 1]).tolist()
        [3, 7]
    """
    steps = _contractions(subscripts, len(operands))
    values = promote_all(operands)
    dtype = values[0].dtype
    if dtype in WITHOUT_MATMUL:
        values = [ops.Cast(value, dtypes.int64) for value in values]
    for chosen, equation in steps:
        inputs = [values[index] for index in chosen]
        result = ops.Einsum(_broadcast(equation, *inputs) if len(inputs) == 2 else inputs, equation)
        values = [value for index, value in enumerate(values) if index not in chosen] + [result]
    return cast(result, dtype)


def _broadcast(equation: str, x: Tensor, y: Tensor) -> list[Tensor]:
    """Give each letter one size in both operands, since the op broadcasts only an ellipsis."""
    operands = [x, y]
    if x.shape is None or y.shape is None:
        for side, term in enumerate(equation.partition("->")[0].split(",")):
            if operands[side].shape is None and "." not in term:
                operands[side] = ops.EnsureShape(operands[side], [None] * len(term))
    shapes = operands[0].shape, operands[1].shape
    if shapes[0] is None or shapes[1] is None:
        return operands
    targets: list[dict[int, Any]] = [{}, {}]
    for axes in _shared_axes(equation, len(shapes[0]), len(shapes[1])):
        known = shapes[0][axes[0]], shapes[1][axes[1]]
        for side, other in (0, 1), (1, 0):
            if known[side] in (1, None) and known[other] != 1:
                size = _int32_size(operands[other], axes[other])
                if known[side] is None and known[other] is None:
                    size = ops.BroadcastArgs([_int32_size(operands[side], axes[side])], [size])[0]
                targets[side][axes[side]] = size
    return [
        _with_sizes(operand, sizes) if sizes else operand
        for operand, sizes in zip(operands, targets, strict=True)
    ]


def _int32_size(x: Tensor, axis: int) -> Any:
    """The graph passes follow sizes only in int32. They drop a broadcast that they see is idle."""
    return ops.Shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def _with_sizes(x: Tensor, sizes: dict[int, Any]) -> Tensor:
    shape = [sizes[axis] if axis in sizes else _int32_size(x, axis) for axis in range(x.ndim)]
    return ops.BroadcastTo(x, shape)


@functools.lru_cache(maxsize=256)
def _shared_axes(equation: str, *ranks: int) -> list[tuple[int, int]]:
    """Return the pairs of axes of two operands that have the same letter, apart from diagonals."""
    terms = []
    for term, rank in zip(equation.partition("->")[0].split(","), ranks, strict=True):
        terms.append(term.replace("...", "." * (rank + 3 - len(term))))
        if len(terms[-1]) != rank:  # The op reports this.
            return []
    left, right = terms
    shared = [
        label for label in left if label != "." and left.count(label) == right.count(label) == 1
    ]
    return [(left.index(label), right.index(label)) for label in shared]


@functools.lru_cache(maxsize=256)
def _contractions(subscripts: str, count: int) -> list[tuple[tuple[int, ...], str]]:
    """Split an equation into steps for the op, which takes one or two operands.

    Each step names the positions of its operands. They leave the list, and the result goes last.
    """
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != count or not all(map(_TERM.fullmatch, [*terms, output])):
        raise InvalidArgumentError(f"{subscripts!r} is not an equation for {count} operands")
    if not arrow:
        once = sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
        output = "..." * ("..." in inputs) + "".join(once)

    def after(pair: tuple[int, int]) -> list[str]:
        rest = [term for index, term in enumerate(terms) if index not in pair]
        joined, needed = terms[pair[0]] + terms[pair[1]], "".join(rest) + output
        kept = [letter for letter in dict.fromkeys(joined) if letter.isalpha() and letter in needed]
        return [*rest, "..." * ("..." in joined) + "".join(kept)]

    steps: list[tuple[tuple[int, ...], str]] = []
    while len(terms) > 2:  # The pair whose result has the fewest axes goes first.
        pair = min(itertools.combinations(range(len(terms)), 2), key=lambda p: len(after(p)[-1]))
        steps.append((pair, f"{terms[pair[0]]},{terms[pair[1]]}->{after(pair)[-1]}"))
        terms = after(pair)
    return [*steps, (tuple(range(len(terms))), f"{','.join(terms)}->{output}")]
