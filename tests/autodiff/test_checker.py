import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import ops


@pytest.mark.parametrize("trace", [lambda f: f, tfc.function])
def test_known_gradients_in_float32(trace):
    inputs = [[[1.0, 2.0], [3.0, 4.0]], [[0.5, -1.0], [1.0, 1.0]]]
    found = tfc.numerical_gradient(trace(lambda a, b: a @ b), inputs)
    assert_same(found, np.float32([[-0.5, 2], [-0.5, 2]]), atol=1e-2)
    multiply = trace(lambda x, y: x * y)
    assert_same(tfc.numerical_gradient(multiply, [2.0, 7.0]), np.float32(7), atol=1e-2)
    assert_same(tfc.numerical_gradient(multiply, [2.0, 7.0], 1), np.float32(2), atol=1e-2)


def test_the_step_follows_the_size_of_each_element():
    points = []
    tfc.numerical_gradient(lambda x: points.append(x.numpy()) or x, [np.array([100.0, 0.0])])
    expected = [[100.01, 0], [99.99, 0], [100, 1e-4], [100, -1e-4]]
    assert_same(np.array(points[1:]), np.array(expected), rtol=1e-12)


def test_small_values_are_neither_drowned_nor_stepped_over():
    small = np.float32([1e-3, 1e-6])
    assert_same(tfc.numerical_gradient(lambda x: x + 100, [small]), np.float32([1, 1]), rtol=1e-2)
    assert_same(tfc.numerical_gradient(ops.Log, [small]), 1 / small, rtol=2e-2)


def test_a_variable_is_put_back_even_after_an_error():
    v = tfc.Variable([1.0, 2.0])
    assert_same(tfc.numerical_gradient(lambda _: v * v, [v]), np.float32([2, 4]), rtol=1e-3)
    with pytest.raises(ValueError, match="moved"):
        tfc.numerical_gradient(lambda _: ops.CheckNumerics(ops.Sqrt(v - 1), "moved"), [v])
    assert v.tolist() == [1, 2]


@pytest.mark.parametrize("error", [0.1, float("nan")])
def test_a_failure_names_the_input_and_the_worst_element(error):
    @tfc.custom_gradient
    def add(x, y):
        return x + y, lambda g: (g, g + np.array([[0, 0.01], [error, 0]]))

    message = r"input 1 is wrong at 2 of 4 elements. The worst is element \(1, 0\)"
    with pytest.raises(AssertionError, match=message):
        tfc.check_gradients(add, [np.ones((2, 2)), np.ones((2, 2))])


def test_mistakes_that_a_plain_sum_hides_are_caught():
    flat = tfc.custom_gradient(lambda x: (ops.Softmax(x), ops.ZerosLike))
    for wrong in (flat, tfc.stop_gradient):
        with pytest.raises(AssertionError, match="input 0"):
            tfc.check_gradients(wrong, [np.array([1.0, 2.0, 3.0])])


def test_one_tensor_may_be_given_twice_and_integers_are_passed_on():
    x = tfc.tensor([1.0, 2.0])
    tfc.check_gradients(lambda a, b, at: (a * b * b)[at], [x, x, 1])


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="No input"):
        tfc.check_gradients(lambda x: x, [1])
    with pytest.raises(TypeError, match="list of the arguments"):
        tfc.check_gradients(lambda x: x, np.ones(2))
    with pytest.raises(ValueError, match="no input 1"):
        tfc.numerical_gradient(lambda x: x, [1.0], 1)
    with pytest.raises(ValueError, match="returns no floating"):
        tfc.numerical_gradient(lambda x: x > 0, [1.0])
