"""Discrete Fourier transforms.

Single-precision input gives complex64, and double precision gives complex128.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from tfcffi import ops
from tfcffi.array.arithmetic import complex_dtype, real_dtype
from tfcffi.array.axes import as_size, normalize_axes, positions, rank_of, require, size_of
from tfcffi.array.creation import float_by_default
from tfcffi.array.data_types import on_device
from tfcffi.array.elementwise import conj
from tfcffi.array.manipulation import moveaxis, pad, roll
from tfcffi.array.promotion import as_tensor, cast
from tfcffi.array.types import Axes, Tensor, TensorLike
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DTypeLike
from tfcffi.errors import DTypeError, InvalidArgumentError

__all__ = [
    *("fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft"),
    *("irfft", "irfftn", "rfft", "rfftfreq", "rfftn"),
]

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Sizes: TypeAlias = Sequence[int] | None

# The power of the length by which each mode divides a forward transform.
_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
_OPPOSITE: dict[str, Norm] = {"backward": "forward", "forward": "backward"}


def _resized(x: Any, size: Any) -> Any:
    """Cut the last axis, or pad it with zeros, to this size."""
    missing = size - size_of(x, -1)
    if type(missing) is int and missing <= 0:
        return x[..., :size] if missing else x
    return pad(x[..., :size], [(0, 0)] * (x.ndim - 1) + [(0, missing * (missing > 0))])


def _transform(
    x: Any, n: Any, axis: int, norm: Norm, is_inverse: bool, is_real: bool = False
) -> Tensor:
    """Transform one axis. If `is_real`, the signal is real and the spectrum has just one half."""
    if norm not in _POWERS:
        raise InvalidArgumentError(f"`norm` is one of {list(_POWERS)}, not {norm!r}")
    x = moveaxis(x, axis, -1)
    dtype, takes_half = complex_dtype(x.dtype), is_real and is_inverse
    if n is None:
        n = 2 * (size_of(x, -1) - 1) if takes_half else size_of(x, -1)
    n = as_size(n)
    x = _resized(
        require(x, n > 0, "A transform needs at least one point"), n // 2 + 1 if takes_half else n
    )
    length = [cast(n, dtypes.int32)]
    if not is_real:
        result = (ops.IFFT if is_inverse else ops.FFT)(cast(x, dtype))
    elif is_inverse:
        result = ops.IRFFT(cast(x, dtype), length, real_dtype(dtype))
    elif x.dtype.is_complex:
        raise DTypeError(f"A real transform cannot take {x.dtype}; use `fft`")
    else:
        result = ops.RFFT(cast(x, real_dtype(dtype)), length, dtype)
    if power := _POWERS[norm] if is_inverse else -_POWERS[norm]:
        result = result * cast(cast(n, dtypes.float64) ** power, result.dtype)
    return moveaxis(result, -1, axis)


def fft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the Fourier transform along one axis.

    Args:
        x: The signal.
        n: Its length, to which `x` is cut or padded with zeros.
        axis: The axis.
        norm: How to scale the result. "backward" divides only the inverse transform by `n`,
            "forward" divides only the forward one, and "ortho" divides both by `sqrt(n)`.

    Example:
        >>> tfc.fft.fft([1.0, 1.0]).tolist()
        [(2+0j), 0j]
    """
    return _transform(x, n, axis, norm, is_inverse=False)


def ifft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the inverse Fourier transform along one axis.

    Args:
        x: The spectrum.
        n: The length to which `x` is cut or padded with zeros.
        axis: The axis to transform.
        norm: How to scale the result, as for `fft`.

    Example:
        >>> tfc.real(tfc.fft.ifft([2.0, 0.0])).tolist()
        [1.0, 1.0]
    """
    return _transform(x, n, axis, norm, is_inverse=True)


def rfft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the Fourier transform of a real signal along one axis.

    The result has only the first `n // 2 + 1` terms, since the others mirror them.

    Args:
        x: The real signal.
        n: The length to which `x` is cut or padded with zeros.
        axis: The axis to transform.
        norm: How to scale the result, as for `fft`.

    Example:
        >>> tfc.fft.rfft(tfc.ones(8)).shape
        (5,)
    """
    return _transform(x, n, axis, norm, is_inverse=False, is_real=True)


def irfft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the real signal whose `rfft` is `x`.

    Args:
        x: The first half of the spectrum.
        n: The length of the result. The default is `2 * (x.shape[axis] - 1)`.
        axis: The axis to transform.
        norm: How to scale the result, as for `fft`.

    Example:
        >>> tfc.fft.irfft([2.0, 0.0]).tolist()
        [1.0, 1.0]
    """
    return _transform(x, n, axis, norm, is_inverse=True, is_real=True)


def hfft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the Fourier transform of a signal with Hermitian symmetry, which is real.

    Args:
        x: The first half of the signal.
        n: The length of the result. The default is `2 * (x.shape[axis] - 1)`.
        axis: The axis to transform.
        norm: How to scale the result, as for `fft`.

    Example:
        >>> tfc.fft.hfft([1.0, 1.0]).tolist()
        [2.0, 0.0]
    """
    return irfft(conj(x), n=n, axis=axis, norm=_OPPOSITE.get(norm, norm))


def ihfft(
    x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """Return the inverse of `hfft`.

    Args:
        x: The real spectrum.
        n: The length to which `x` is cut or padded with zeros.
        axis: The axis to transform.
        norm: How to scale the result, as for `fft`.

    Example:
        >>> tfc.real(tfc.fft.ihfft([2.0, 0.0])).tolist()
        [1.0, 1.0]
    """
    return conj(rfft(x, n=n, axis=axis, norm=_OPPOSITE.get(norm, norm)))


def _plan(x: Any, sizes: Sizes, axes: Axes) -> list[tuple[int | None, int]]:
    """Return the length and axis of each transform that makes up a multidimensional one."""
    if axes is None and sizes is not None:
        axes = range(-len(sizes), 0)
    axes = normalize_axes(axes, rank_of(x))
    if not axes or (sizes is not None and len(sizes) != len(axes)):
        raise InvalidArgumentError("A transform needs one or more axes, and a size in `s` for each")
    if sizes is None:
        return [(None, axis) for axis in axes]
    return [(size_of(x, axis) if n == -1 else n, axis) for n, axis in zip(sizes, axes, strict=True)]


def _each_axis(
    transform: Callable[..., Tensor], x: Tensor, plan: list[tuple[int | None, int]], norm: Norm
) -> Tensor:
    for n, axis in plan:
        x = transform(x, n=n, axis=axis, norm=norm)
    return x


def fftn(
    x: TensorLike, /, *, s: Sizes = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """Return the Fourier transform over several axes.

    Args:
        x: The signal.
        s: Its length along each of the axes, as for `fft`. -1 keeps the size that `x` has.
        axes: The axes; by default all, or the last `len(s)`.
        norm: As for `fft`.

    Example:
        >>> tfc.fft.fftn(tfc.ones((2, 2)))[0, 0].item()
        (4+0j)
    """
    x = as_tensor(x)
    return _each_axis(fft, x, _plan(x, s, axes), norm)


def ifftn(
    x: TensorLike, /, *, s: Sizes = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """Return the inverse of `fftn`, which has the same arguments.

    Example:
        >>> tfc.fft.ifftn(tfc.ones((2, 2)))[0, 0].item()
        (1+0j)
    """
    x = as_tensor(x)
    return _each_axis(ifft, x, _plan(x, s, axes), norm)


def rfftn(
    x: TensorLike, /, *, s: Sizes = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """Return the Fourier transform of a real signal over several axes.

    It takes the arguments of `fftn`. Along the last of the axes, the result has only the first
    `n // 2 + 1` terms, as for `rfft`.

    Example:
        >>> tfc.fft.rfftn(tfc.ones((4, 4))).shape
        (4, 3)
    """
    x = as_tensor(x)
    plan = _plan(x, s, axes)
    return _each_axis(fft, _each_axis(rfft, x, plan[-1:], norm), plan[:-1], norm)


def irfftn(
    x: TensorLike, /, *, s: Sizes = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """Return the inverse of `rfftn`. `s` gives the sizes of the result.

    Example:
        >>> tfc.fft.irfftn(tfc.ones((4, 3))).shape
        (4, 4)
    """
    x = as_tensor(x)
    plan = _plan(x, s, axes)
    return _each_axis(irfft, _each_axis(ifft, x, plan[:-1], norm), plan[-1:], norm)


def _frequencies(cycles: Any, n: Any, d: float, dtype: DTypeLike, device: object) -> Tensor:
    frequencies = cast(cycles, dtypes.float64) / (cast(n, dtypes.float64) * d)
    return on_device(cast(frequencies, float_by_default(dtype)), device)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike = None, device: object = None) -> Tensor:
    """Return the frequency of each term of `fft`.

    Args:
        n: The length of the signal.
        d: The time between its samples.
        dtype: The dtype; by default, float32.
        device: Where to put the result.

    Example:
        >>> tfc.fft.fftfreq(4).tolist()
        [0.0, 0.25, -0.5, -0.25]
    """
    n = as_size(n)
    return _frequencies((positions(n) + n // 2) % n - n // 2, n, d, dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike = None, device: object = None
) -> Tensor:
    """Return the frequency of each term of `rfft`. The arguments are those of `fftfreq`.

    Example:
        >>> tfc.fft.rfftfreq(4).tolist()
        [0.0, 0.25, 0.5]
    """
    n = as_size(n)
    return _frequencies(positions(n // 2 + 1), n, d, dtype, device)


def _shift(x: Any, axes: Axes, direction: int) -> Tensor:
    x = as_tensor(x)
    axes = normalize_axes(axes, rank_of(x))
    return roll(x, [size_of(x, axis) // 2 * direction for axis in axes], axis=axes)


def fftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """Shift a spectrum so that its zero frequency is in the middle.

    Args:
        x: The spectrum.
        axes: The axis or axes to shift. By default, all of them are shifted.

    Example:
        >>> tfc.fft.fftshift([0, 1, -1]).tolist()
        [-1, 0, 1]
    """
    return _shift(x, axes, 1)


def ifftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """Return the inverse of `fftshift`.

    Example:
        >>> tfc.fft.ifftshift([-1, 0, 1]).tolist()
        [0, 1, -1]
    """
    return _shift(x, axes, -1)
