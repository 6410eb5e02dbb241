"""An implicit conversion to NumPy must not silently cut a gradient."""

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc

CONVERSIONS = [np.exp, np.asarray, np.from_dlpack, np.linalg.norm, lambda x: np.stack([x, x])]
refused = pytest.raises(tfc.errors.DTypeError, match=r"\.numpy\(\).*\.item\(\).*stop_gradient")


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_a_recorded_value_is_refused(convert):
    variable, watched = tfc.Variable([1.0, 2.0]), tfc.tensor([3.0, 4.0])
    with tfc.GradientTape() as tape:
        tape.watch(watched)
        result = variable * 2
        with tfc.GradientTape(watch_accessed_variables=False), tfc.device("CPU:0"):
            for value in (variable, watched, result):
                with refused:
                    convert(value)
    assert_same(convert(result), convert(np.float32([2, 4])))


def test_a_trace_cannot_turn_a_recorded_value_into_a_constant():
    x = tfc.tensor(1.0)
    with tfc.GradientTape() as tape, refused:
        tape.watch(x)
        tfc.function(lambda: x * np.exp(x))()


def test_constants_and_explicit_reads_are_allowed():
    v, frozen = tfc.Variable([1.0, 2.0]), tfc.Variable([1.0, 2.0], trainable=False)
    with tfc.GradientTape() as tape:
        constants = [v.numpy(), tfc.stop_gradient(v), frozen, v.astype(tfc.int32), v.tolist()]
        assert [np.asarray(each).tolist() for each in constants] == [[1, 2]] * 5
        with tape.stop_recording():
            assert np.asarray(v).tolist() == [1, 2]
        assert "2." in repr(v * 1) and v[1].item() == 2
        y = np.float32([3, 4]) * v + np.float32(2) * v + np.sum(v) + tfc.tensor([v[0], v[1]])
    assert tape.gradient(y, v).tolist() == [8, 9]


def test_a_custom_gradient_may_use_numpy_on_its_arguments_only():
    x, outside = tfc.tensor(0.0), tfc.tensor(2.0)

    @tfc.custom_gradient
    def scaled_sine(x):
        return np.sin(x) * np.asarray(outside), lambda g: g * np.cos(x) * 2

    with tfc.GradientTape(persistent=True) as tape:
        tape.watch([x, outside])
        y = scaled_sine(x)
    assert tape.gradient(y, x).item() == 2
    with pytest.raises(tfc.errors.InvalidArgumentError, match="positional arguments"):
        tape.gradient(y, outside)
