"""Tensors in the libraries that take any array."""

import numpy as np
import pytest
from support import assert_same, run_python

import tfcffi as tfc

pytestmark = pytest.mark.slow

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_array_api_compat_finds_the_namespace():
    import array_api_compat

    x = tfc.tensor(VALUES)
    assert array_api_compat.array_namespace(x, tfc.Variable(x), 1.0) is tfc
    assert array_api_compat.size(x) == 24
    assert_same(array_api_compat.to_device(x, array_api_compat.device(x)), VALUES)


def test_einops_works_eagerly_and_in_a_trace():
    import einops
    from einops import array_api

    def mix(x, library):
        x = library.repeat(library.rearrange(x, "b h w -> (b w) h"), "n h -> n h c", c=2)
        return library.reduce(x, "n h c -> c n", "mean")

    expected = mix(VALUES, einops)
    assert_same(mix(tfc.tensor(VALUES), array_api), expected)
    assert_same(tfc.function(lambda x: mix(x, array_api))(VALUES), expected)


def test_scipy_computes_on_tensors():
    pytest.importorskip("scipy", "1.16", "older releases convert some of these inputs to NumPy")
    code = """
        from scipy import fft, integrate, special, stats

        values = np.random.default_rng(0).random((4, 6))
        for function in (
            special.softmax, special.erf, fft.rfft, stats.skew, stats.gmean, stats.entropy,
            stats.sem, integrate.trapezoid,
        ):
            result = function(tfc.tensor(values))
            assert type(result) is tfc.Tensor, function
            np.testing.assert_allclose(result, function(values), err_msg=str(function))
    """
    run_python(code, env={"SCIPY_ARRAY_API": "1"})


def test_pandas_on_either_side_gives_a_tensor():
    import pandas as pd

    x = tfc.tensor(VALUES[0])
    for other in pd.DataFrame(VALUES[1]), pd.Series(VALUES[1, 0]):
        assert type(x - other) is type(other - x) is type(other < x) is tfc.Tensor
        assert_same(x - other, VALUES[0] - other.to_numpy())
        assert_same(other - x, other.to_numpy() - VALUES[0])


def test_numpy_takes_a_tensors_dtype():
    assert_same(np.zeros(2, tfc.tensor(1, "int8").dtype), np.int8([0, 0]))


@pytest.mark.parametrize("shape", [(3, 8), (2, 4, 3)])
def test_pillow_takes_pixels(shape):
    from PIL import Image

    pixels = VALUES.astype(np.uint8).reshape(shape)
    assert_same(np.asarray(Image.fromarray(tfc.tensor(pixels))), pixels)
