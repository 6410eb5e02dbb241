"""Spec: what is known about a value before it exists."""

import dataclasses
from typing import Any

from tfcffi.core import dtypes, shapes
from tfcffi.core.dtypes import DType, DTypeLike
from tfcffi.core.shapes import Shape


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Spec:
    """The shape and dtype of a tensor, as used in signatures. It corresponds to `tf.TensorSpec`.

    Args:
        shape: The size of each axis, with None for a size that may vary. A shape of None allows any
            rank.
        dtype: The element type.
        name: The name that this input gets in an exported signature.
        handle_data: For a resource or variant, the runtime's description of what it holds. It is
            rarely needed.

    Example:
        >>> tfc.Spec((None, 3), "int32").shape
        (None, 3)
    """

    shape: Shape
    dtype: DType
    name: str | None
    # For a resource or variant, the runtime's serialised record of what it holds.
    handle_data: bytes = dataclasses.field(compare=False)

    def __init__(
        self,
        shape: Any,
        dtype: DTypeLike = dtypes.float32,
        name: str | None = None,
        *,
        handle_data: bytes = b"",
    ) -> None:
        vars(self).update(
            shape=shapes.as_shape(shape),
            dtype=dtypes.as_dtype(dtype),
            name=name,
            handle_data=handle_data,
        )

    def named(self, name: str | None) -> "Spec":
        """Return the same spec under another name."""
        return Spec(self.shape, self.dtype, name, handle_data=self.handle_data)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype}{f', name={self.name!r}' if self.name else ''})"


def common_shape(first: Shape, second: Shape) -> Shape:
    """Return the most exact shape that describes both."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple([a if a == b else None for a, b in zip(first, second, strict=True)])
