"""Values and gradients at the points where a plain formula goes wrong."""

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi.errors import InvalidArgumentError


def gradient(function, x):
    x = tfc.asarray(x)
    with tfc.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("divisor", [2.0, -2.0, np.inf, -np.inf])
def test_a_remainder_has_the_sign_of_the_divisor(dtype, divisor):
    x = np.array([-4, 4, 0, -0.0, 3, -3], dtype)
    for remainder in tfc.remainder, tfc.function(tfc.remainder):
        assert remainder(tfc.tensor(x), divisor).numpy().tobytes() == (x % divisor).tobytes()
    assert gradient(lambda x: x % divisor, x).tolist() == [1] * 6


@pytest.mark.parametrize("matrix", [np.eye(2), np.eye(3, 2), np.eye(2, 3), [[1.0, 2], [3, 5]]])
def test_pinv_has_two_derivatives_even_where_singular_values_repeat(matrix):
    matrix = np.float64(matrix)
    step = 1e-6 * np.arange(1, matrix.size + 1).reshape(matrix.shape) ** 0.5

    def total(x):
        return (tfc.linalg.pinv(x) * np.arange(1.0, matrix.size + 1).reshape(matrix.T.shape)).sum()

    for function in total, lambda x: gradient(total, x).sum():
        change = (function(matrix + step) - function(matrix - step)).item() / 2
        assert (gradient(function, matrix) * step).sum().item() == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize("function", [tfc.std, lambda x: tfc.linalg.vector_norm(x, ord=3)])
def test_the_root_of_zero_has_a_gradient_of_zero(function):
    assert gradient(function, [0.0, 0.0]).tolist() == [0, 0]


@pytest.mark.parametrize("shape", [(), None])
def test_a_trace_checks_scalars_when_it_runs(shape):
    traced = tfc.function(lambda step: tfc.arange(0.0, 0.0, step), signature=[tfc.Spec(shape)])
    assert traced(1.0).shape == (0,)
    with pytest.raises(InvalidArgumentError, match="cannot_be_zero"):
        traced(0.0)


def test_a_wider_bound_does_not_wrap_around():
    assert_same(tfc.clip(tfc.tensor([1, 5], "int8"), tfc.tensor([300, 0])), np.int8([127, 5]))
    for integers in tfc.random.integers, tfc.function(tfc.random.integers):
        assert integers(255, tfc.tensor(256), dtype="uint8").item() == 255
        with pytest.raises(InvalidArgumentError, match=r"cannot.hold"):
            integers(0, tfc.tensor(257), dtype="uint8")


def test_arguments_take_the_forms_that_numpy_allows():
    assert tfc.zeros((2, 2)).at[0].set([[1, 2]]).tolist() == [[1, 2], [0, 0]]
    assert tfc.roll([1, 2, 3], 1, axis=np.array([0])).tolist() == [3, 1, 2]
    assert tfc.squeeze(tfc.ones((1, 2, 1)), np.array([0, 2])).shape == (2,)
    assert tfc.pad([1.5], 1, constant_values=tfc.tensor(2)).tolist() == [2, 1.5, 2]
    assert tfc.floor(tfc.random.uniform((2,), low=[0, 7], high=[0.5, 7.5])).tolist() == [0, 7]


@pytest.mark.parametrize("use", [lambda x: x / x.shape[0], lambda x: tfc.arange(x.shape[0])])
def test_using_an_unknown_size_points_to_shape(use):
    with pytest.raises(TypeError, match=r"tfcffi\.shape"):
        tfc.function(use, signature=[tfc.Spec((None,))])(tfc.ones(2))


@pytest.mark.parametrize("upper", [False, True])
def test_a_failed_cholesky_has_zeros_in_its_other_triangle(upper):
    x = tfc.tensor(-np.ones((50, 4, 4)))
    expected = np.tril(np.full(x.shape, np.nan))
    for _ in range(5):
        x * 7  # This leaves other values in the memory that the result will get.
        assert_same(tfc.linalg.cholesky(x, upper=upper), expected.mT if upper else expected)
