"""Gradients by finite differences, and checking rules against them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tfcffi.autodiff.recorded_ops import FLOAT_OR_COMPLEX
from tfcffi.autodiff.tape import GradientTape
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.dispatch.values import Operand
from tfcffi.eager.creation import tensor
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import nest

_RELATIVE_STEP = 1e-4
# How many units in the last place a computed value is taken to be off by.
_ROUNDINGS = 4


def _arguments(inputs: Sequence[Any]) -> list[Any]:
    if not isinstance(inputs, list | tuple):
        raise DTypeError(f"`inputs` is a list of the arguments, got {type(inputs).__name__}")
    return [each if isinstance(each, Variable) else tensor(each) for each in inputs]


def _continuous_outputs(result: Any) -> list[Any]:
    leaves = [each for each in nest.flatten(result)[0] if each is not None]
    values = [each if isinstance(each, Operand) else tensor(each) for each in leaves]
    outputs = [each for each in values if each.dtype in FLOAT_OR_COMPLEX]
    if not outputs:
        raise InvalidArgumentError("The function returns no floating-point or complex tensor")
    return outputs


def _flat(values: Sequence[Any]) -> Array:
    return np.concatenate([each.numpy().astype(np.complex128).ravel() for each in values])


@functools.cache
def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)  # type: ignore[no-untyped-call]


class _Differences:
    """Central differences of the real part of `sum(conj(weights) * f(*arguments))`."""

    def __init__(
        self, f: Callable[..., Any], arguments: list[Any], index: int, weights: Any
    ) -> None:
        self._f, self._arguments, self._index = f, arguments, index
        self._weights = np.conj(weights)
        self._source = arguments[index]
        self._point: Array = self._source.numpy()
        involved = self._source, *_continuous_outputs(f(*arguments))
        self._epsilon = max(_epsilon(each.dtype) for each in involved)

    def _outputs_at(self, point: Array) -> Array:
        arguments = list(self._arguments)
        if isinstance(self._source, Variable):
            self._source.assign(point)
        else:
            arguments[self._index] = tensor(point)
        return _flat(_continuous_outputs(self._f(*arguments)))

    def _quotient(self, element: int, step: complex) -> tuple[float, float]:
        """Return the central difference for one step, and a bound on its rounding error."""
        high, low, value = self._point.copy(), self._point.copy(), self._point.item(element)
        high.flat[element], low.flat[element] = value + step, value - step
        distance = abs(high.item(element) - low.item(element))
        if not distance:
            return 0.0, np.inf
        above, below = self._outputs_at(high), self._outputs_at(low)
        with np.errstate(all="ignore"):
            # Subtracting before summing keeps untouched outputs from adding their rounding.
            change = np.where(above == below, 0, above - below)
            size = np.abs(self._weights * np.where(change, above, 0)).sum()
            slope = (self._weights * change).sum().real / distance
        return slope, (_ROUNDINGS * self._epsilon * size / distance if change.any() else np.inf)

    def _slope(self, element: int, direction: complex) -> float:
        """Try a short and a long step, since rounding can swamp a step relative to the value."""
        size = abs(self._point.item(element))
        short, long = _RELATIVE_STEP * (size or 1), self._epsilon ** (1 / 3) * max(size, 1)
        slope, noise = self._quotient(element, short * direction)
        if long <= short:
            return slope
        smoother, _ = self._quotient(element, long * direction)
        return smoother if abs(smoother - slope) <= noise else slope

    def gradient(self) -> Array:
        directions = (1, 1j) if self._source.dtype.is_complex else (1,)
        try:
            slopes = [
                sum(direction * self._slope(element, direction) for direction in directions)
                for element in range(self._point.size)
            ]
        finally:
            if isinstance(self._source, Variable):
                self._source.assign(self._point)
        return np.reshape(slopes, self._point.shape)


def numerical_gradient(f: Callable[..., Any], inputs: Sequence[Any], index: int = 0) -> Tensor:
    """Estimate the gradient of the sum of `f(*inputs)` by central differences.

    Each element moves by 1e-4 of its size, or by 1e-4 if it is zero. Where rounding would spoil
    that, a longer step is used. A variable among the inputs is changed in place, and put back.

    Args:
        f: A function of tensors.
        inputs: A list of its arguments: tensors, arrays, numbers or variables.
        index: The position of the argument to differentiate with respect to.

    Returns:
        A tensor with the dtype and shape of that argument.

    Raises:
        DTypeError: If that argument is not floating-point or complex.

    Example:
        >>> round(tfc.numerical_gradient(lambda x: x * x, [np.float64(3)]).item(), 6)
        6.0
    """
    arguments = _arguments(inputs)
    if not -len(arguments) <= index < len(arguments):
        raise InvalidArgumentError(f"There is no input {index} among {len(arguments)}")
    dtype = arguments[index].dtype
    if dtype not in FLOAT_OR_COMPLEX:
        raise DTypeError(f"Input {index} is {dtype}, which has no gradient")
    return tensor(_Differences(f, arguments, index, 1).gradient().astype(dtype.numpy))


def _random_weights(random: np.random.Generator, output: Any) -> Tensor:
    real, imaginary = random.uniform(0.5, 1.5, (2, *output.shape))
    weights = real + 1j * imaginary if output.dtype.is_complex else real
    return tensor(np.asarray(weights).astype(output.dtype.numpy))


def check_gradients(
    f: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Check a tape's gradients of `f(*inputs)` against finite differences.

    The outputs are summed with uneven weights, since a plain sum hides many mistakes.

    Args:
        f: A function of tensors.
        inputs: A list of its arguments. Each floating-point or complex one is checked.
        rtol: The relative tolerance. The default depends on the least precise dtype: 1e-2 for
            float32 and 1e-5 for float64.
        atol: The absolute tolerance, with the same default.

    Raises:
        AssertionError: If a gradient differs. It names the input and its worst element.

    Example:
        >>> tfc.check_gradients(ops.Tanh, [np.array([0.3, 1.2])])
        >>> tfc.check_gradients(lambda x: x * tfc.stop_gradient(x), [np.array([2.0])])
        Traceback (most recent call last):
        AssertionError: The gradient of input 0 is wrong at 1 of 1 elements...
    """
    arguments = _arguments(inputs)
    # One tensor given twice is two inputs.
    arguments = [each if isinstance(each, Variable) else +each for each in arguments]
    checked = [at for at, each in enumerate(arguments) if each.dtype in FLOAT_OR_COMPLEX]
    if not checked:
        raise InvalidArgumentError("No input is floating-point or complex, so none has a gradient")
    with GradientTape() as tape:
        tape.watch(arguments)
        outputs = _continuous_outputs(f(*arguments))
    random = np.random.default_rng(0)
    weights = [_random_weights(random, each) for each in outputs]
    gradients = tape.gradient(outputs, arguments, weights, "zero")
    epsilon = max(_epsilon(each.dtype) for each in (*outputs, *(arguments[at] for at in checked)))
    usual = 1e-5 if epsilon < 1e-10 else 1e-2 if epsilon < 1e-5 else 1e-1
    for index in checked:
        expected = _Differences(f, arguments, index, _flat(weights)).gradient()
        allowed = (usual if atol is None else atol) + (usual if rtol is None else rtol) * abs(
            expected
        )
        _compare(index, gradients[index].numpy(), expected, allowed)


def _compare(index: int, actual: Array, expected: Array, allowed: Array) -> None:
    if actual.shape != expected.shape:
        raise AssertionError(
            f"The gradient of input {index} has shape {actual.shape}, not {expected.shape}"
        )
    with np.errstate(all="ignore"):
        excess = np.abs(actual.astype(np.complex128) - expected) - allowed
    wrong = ~(excess <= 0)
    if wrong.any():
        worst = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
        raise AssertionError(
            f"The gradient of input {index} is wrong at {wrong.sum()} of {wrong.size} elements. "
            f"The worst is element {worst}: the tape gives {actual.item(worst):.6g}, "
            f"and finite differences give {expected.item(worst):.6g}"
        )
