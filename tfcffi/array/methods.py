"""The array methods that tensors, variables and graph outputs share.

They take NumPy's arguments, since `np.sum(x)` calls `x.sum(...)`, and call the array functions.
"""

from __future__ import annotations

import math
from typing import Any

import tfcffi.array as array
from tfcffi import ops
from tfcffi.array.types import Axes, Tensor, TensorLike
from tfcffi.core.dtypes import DTypeLike
from tfcffi.dispatch.placement import device_name
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import Operand, as_value
from tfcffi.errors import DTypeError, InvalidArgumentError


def _refuse_out(out: object) -> None:
    if out is not None:
        raise DTypeError("A tensor's methods return a new tensor, and cannot write to `out`")


class Methods(Operand):
    """NumPy's common array attributes and methods."""

    __slots__ = ()

    @property
    def ndim(self) -> int | None:
        """The number of dimensions, or None for a symbolic value of unknown rank."""
        shape = self.shape
        return None if shape is None else len(shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None for a symbolic value of unknown size."""
        shape: Any = self.shape
        return None if shape is None or None in shape else math.prod(shape)

    @property
    def T(self) -> Tensor:
        """The value with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """The value with its last two axes swapped."""
        return array.manipulation.matrix_transpose(self)

    @property
    def at(self) -> array.updates.Indexer:
        """An indexer that makes updated copies, since a tensor cannot be changed in place.

        Write `x.at[index].set(value)` or `x.at[index].add(value)`, as in JAX.

        Example:
            >>> tfc.zeros(3).at[1:].set(2).at[[0, 0]].add(1).tolist()
            [2.0, 2.0, 2.0]
        """
        return array.updates.Indexer(self)

    def transpose(self, *axes: Any) -> Tensor:
        """Reorder the axes.

        Args:
            *axes: The new order, as integers or one sequence. By default the axes are reversed.

        Returns:
            A tensor whose axis `i` is this value's axis `axes[i]`.

        Example:
            >>> tfc.tensor(np.zeros((2, 3, 4))).transpose(2, 0, 1).shape
            (4, 2, 3)
        """
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        rank = self.ndim
        if order is None:
            order = ops.Range(ops.Rank(self) - 1, -1, -1) if rank is None else [*range(rank)][::-1]
        return ops.Transpose(self, order)

    def reshape(self, *shape: Any) -> Tensor:
        """Return the same elements in another shape.

        Args:
            *shape: The new sizes, as integers or as one sequence. One size may be -1, and is then
                inferred from the others.

        Returns:
            A tensor of that shape.

        Example:
            >>> tfc.tensor([1, 2, 3, 4]).reshape(2, -1).tolist()
            [[1, 2], [3, 4]]
        """
        return array.manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Cast to another dtype, truncating floats and wrapping integers as NumPy does.

        Args:
            dtype: A DType, a NumPy dtype or a name.

        Returns:
            A tensor of that dtype.

        Example:
            >>> tfc.tensor([1.9, -1.9]).astype("int32").tolist()
            [1, -1]
        """
        return array.data_types.astype(self, dtype)

    def to(self, device: object) -> Tensor:
        """Copy the value to a device.

        Args:
            device: A name such as "CPU:1", or an item of `Context.devices()`.

        Returns:
            A tensor on that device.

        Example:
            >>> tfc.tensor(1.0).to("CPU:0").device
            '/job:localhost/replica:0/task:0/device:CPU:0'
        """
        moved: Tensor = current_scope().transfer(as_value(self), device_name(device))
        return moved

    def to_device(self, device: object, /, *, stream: None = None) -> Tensor:
        """Copy the value to a device. This is the Array API's name for `to`.

        Args:
            device: A name such as "CPU:1", or an item of `Context.devices()`.
            stream: Must be None.

        Example:
            >>> tfc.tensor(1.0).to_device("CPU:0").item()
            1.0
        """
        if stream is not None:
            raise InvalidArgumentError("The runtime orders copies itself, so `stream` must be None")
        return self.to(device)

    def flatten(self) -> Tensor:
        """Return the elements as a vector, in row-major order.

        Example:
            >>> tfc.tensor([[1, 2], [3, 4]]).flatten().tolist()
            [1, 2, 3, 4]
        """
        return array.manipulation.flatten(self)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Remove these axes of size 1, or by default all such axes; see `tfcffi.squeeze`.

        Example:
            >>> tfc.zeros((1, 3, 1)).squeeze().shape
            (3,)
        """
        return ops.Squeeze(self) if axis is None else array.manipulation.squeeze(self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Return the value with two axes swapped.

        Example:
            >>> tfc.zeros((2, 3, 4)).swapaxes(0, -1).shape
            (4, 3, 2)
        """
        return array.manipulation.swapaxes(self, axis1, axis2)

    def clip(self, min: TensorLike = None, max: TensorLike = None, out: None = None) -> Tensor:
        """Limit the elements to a range; see `tfcffi.clip`.

        Example:
            >>> tfc.tensor([1, 5, 9]).clip(2, 6).tolist()
            [2, 5, 6]
        """
        _refuse_out(out)
        return array.elementwise.clip(self, min, max)

    def sum(
        self, axis: Any = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False
    ) -> Tensor:
        """Add up the elements.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            dtype: The dtype of the result. By default booleans and integers add up in 64 bits.
            out: Must be None. It is here because `np.sum` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A tensor of the sums.

        Example:
            >>> tfc.tensor([[1, 2], [3, 4]]).sum(axis=0).tolist()
            [4, 6]
        """
        _refuse_out(out)
        return array.reductions.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: Any = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False
    ) -> Tensor:
        """Average the elements.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            dtype: The dtype of the result. By default booleans and integers give float64.
            out: Must be None. It is here because `np.mean` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A tensor of the means.

        Example:
            >>> tfc.tensor([1, 2]).mean().item()
            1.5
        """
        _refuse_out(out)
        return array.reductions.mean(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def max(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Find the largest element.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            out: Must be None. It is here because `np.max` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A tensor of the maxima.

        Raises:
            InvalidArgumentError: A reduced axis is empty.

        Example:
            >>> tfc.tensor([[1, 2], [4, 3]]).max(axis=1).tolist()
            [2, 4]
        """
        _refuse_out(out)
        return array.reductions.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Find the smallest element.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            out: Must be None. It is here because `np.min` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A tensor of the minima.

        Raises:
            InvalidArgumentError: A reduced axis is empty.

        Example:
            >>> tfc.tensor([[1, 2], [4, 3]]).min(axis=1).tolist()
            [1, 3]
        """
        _refuse_out(out)
        return array.reductions.min(self, axis=axis, keepdims=keepdims)

    def any(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Test whether any element is true, which for a number means not zero.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            out: Must be None. It is here because `np.any` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A bool tensor.

        Example:
            >>> tfc.tensor([[0, 0], [0, 3]]).any(axis=1).tolist()
            [False, True]
        """
        _refuse_out(out)
        return array.reductions.any(self, axis=axis, keepdims=keepdims)

    def all(self, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
        """Test whether every element is true, which for a number means not zero.

        Args:
            axis: The axis or axes to reduce; by default, all of them.
            out: Must be None. It is here because `np.all` passes it.
            keepdims: Keep each reduced axis, with size 1.

        Returns:
            A bool tensor.

        Example:
            >>> tfc.tensor([[1, 2], [0, 3]]).all(axis=1).tolist()
            [True, False]
        """
        _refuse_out(out)
        return array.reductions.all(self, axis=axis, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, dtype: DTypeLike = None, out: None = None, keepdims: bool = False
    ) -> Tensor:
        """Multiply the elements; see `tfcffi.prod`.

        Example:
            >>> tfc.tensor([2, 3, 4]).prod().item()
            24
        """
        _refuse_out(out)
        return array.reductions.prod(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return the variance, as `tfcffi.var` does. `ddof` is that function's `correction`.

        Example:
            >>> tfc.tensor([1.0, 5.0]).var().item()
            4.0
        """
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        return array.reductions.var(x, axis=axis, correction=ddof, keepdims=keepdims)

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """Return the standard deviation, as `tfcffi.std` does. `ddof` is its `correction`.

        Example:
            >>> tfc.tensor([1.0, 5.0]).std().item()
            2.0
        """
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        return array.reductions.std(x, axis=axis, correction=ddof, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Tensor:
        """Return the running totals along an axis, or by default of the flattened elements.

        Example:
            >>> tfc.tensor([1, 2, 3]).cumsum().tolist()
            [1, 3, 6]
        """
        _refuse_out(out)
        return array.reductions.cumulative_sum(
            self.flatten() if axis is None else self, axis=axis, dtype=dtype
        )

    def argmax(
        self, axis: int | None = None, out: None = None, *, keepdims: bool = False
    ) -> Tensor:
        """Return the index of the largest element; see `tfcffi.argmax`.

        Example:
            >>> tfc.tensor([3, 9, 5]).argmax().item()
            1
        """
        _refuse_out(out)
        return array.reductions.argmax(self, axis=axis, keepdims=keepdims)

    def argmin(
        self, axis: int | None = None, out: None = None, *, keepdims: bool = False
    ) -> Tensor:
        """Return the index of the smallest element; see `tfcffi.argmin`.

        Example:
            >>> tfc.tensor([3, 9, 5]).argmin().item()
            0
        """
        _refuse_out(out)
        return array.reductions.argmin(self, axis=axis, keepdims=keepdims)
