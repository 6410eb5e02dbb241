"""Checks and clips the gradients that an optimizer is given."""

from typing import NamedTuple

from tfcffi import ops
from tfcffi.array.promotion import cast
from tfcffi.core import dtypes, shapes
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.tracing.row_updates import indices_and_values, value_of_other_rows

COMPUTE_DTYPES = {
    dtypes.float16: dtypes.float32,
    dtypes.bfloat16: dtypes.float32,
    dtypes.float32: dtypes.float32,
    dtypes.float64: dtypes.float64,
}
"""The dtype of the arithmetic and the slots for a variable. In bfloat16, 0.999 would round to 1."""


class Gradient(NamedTuple):
    """A variable's gradient in its compute dtype: the whole of it, or only the rows at `indices`.

    An index may be repeated only with a row of zeros. `rest` is the scalar that fills the other
    rows, which is zero until a factor that is not finite makes it NaN.
    """

    values: Tensor
    indices: Tensor | None = None
    rest: Tensor | None = None


def checked(gradient: object, variable: Variable, name: str, wants_rows: bool) -> Gradient:
    """Convert a gradient, and raise unless it has the variable's dtype and shape."""
    dtype = variable.dtype
    values: Tensor = gradient if type(gradient) is Tensor else as_value(gradient, dtype)
    if values.dtype is not dtype:
        raise DTypeError(f"The gradient of {name} is {values.dtype}, but the variable is {dtype}")
    if values.shape != variable.shape:
        if not shapes.compatible(values.shape, variable.shape):
            raise InvalidArgumentError(
                f"The gradient of {name} has shape {values.shape}, "
                f"but the variable has {variable.shape}"
            )
        values = ops.EnsureShape(values, variable.shape)
    wide = COMPUTE_DTYPES[dtype]
    if wants_rows and (rows := indices_and_values(values)) is not None:
        return Gradient(cast(rows[1], wide), rows[0], cast(value_of_other_rows(values), wide))
    return Gradient(cast(values, wide))


def clip_by_value(gradients: list[Gradient], limit: float) -> list[Gradient]:
    """Clip each element to the range from `-limit` to `limit`."""
    return [
        Gradient(ops.Maximum(ops.Minimum(values, limit), -limit), indices, rest)
        for values, indices, rest in gradients
    ]


def clip_by_global_norm(gradients: list[Gradient], limit: float) -> list[Gradient]:
    """Scale the gradients alike, so that as one long vector they have a norm of at most `limit`."""
    # In float32 the squares of an exploding gradient overflow, and it would be scaled to zero.
    half_squares = [ops.L2Loss(cast(values, dtypes.float64)) for values, *_ in gradients]
    norm = ops.Sqrt(ops.Mul(ops.AddN(half_squares), 2.0))
    factor = ops.RealDiv(limit, ops.Maximum(norm, limit))
    clipped = []
    for values, indices, rest in gradients:
        scale = cast(factor, values.dtype)
        clipped.append(Gradient(values * scale, indices, None if rest is None else rest * scale))
    return clipped
