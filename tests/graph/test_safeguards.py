import numpy as np
from support import run_python

import tfcffi as tfc
from tfcffi import ops


def test_mistakes_that_only_a_run_shows_raise():
    run_python(
        """
        import pytest
        ones = lambda *shape: np.ones(shape, np.float32)
        ints = lambda *values: np.array(values, np.int32)
        variable = tfc.Variable(ones(2, 2))
        def item(index):
            items = ops.TensorListFromTensor(ones(2, 2), [2])
            return ops.TensorListGetItem(items, index, [2], tfc.float32)
        def spread(x):
            kernel = ones(2, 2, 2, 1, 1)
            return ops.Conv3DBackpropInputV2([1, 4, 4, 4, 1], kernel, x, [1] * 5, "VALID")
        def gather(indices):
            return ops.ResourceGather(variable, indices, tfc.float32, batch_dims=1)
        for work, shape, good, bad in [
            (lambda n: ops.RFFT(ones(4), n), (1,), ints(4), ints(0)),
            (lambda n: ops.IRFFT(np.ones(3, np.complex64), n), None, ints(4), ints(0)),
            (item, None, np.int32(1), ints(0, 1)),
            (spread, None, ones(1, 3, 3, 3, 1), ones(3, 3, 3, 1)),
            (gather, (None, 1), ints([0], [1]), np.zeros((5, 1), np.int32)),
        ]:
            traced = tfc.function(work, signature=[tfc.Spec(shape, good.dtype)])
            with pytest.raises(tfc.errors.InvalidArgumentError):
                traced(bad)
            np.testing.assert_allclose(traced(good), work(good), atol=1e-6)
        """
    )


def test_a_known_fft_length_still_gives_the_shape(graph):
    signal = ops.Placeholder(tfc.float32, (None, 8))
    assert ops.RFFT(signal, [8]).shape == (None, 5)


def test_a_negated_comparison_is_true_for_nan(graph):
    x = ops.Placeholder(tfc.float32)
    flags = [ops.Cast(~each, tfc.int32) for each in (x < 1, x <= 1, x > 1, x >= 1)]
    results = tfc.Session(graph).run(flags, {x: [np.nan, 0, 2]})
    assert np.array(results).tolist() == [[1, 0, 1], [1, 0, 1], [1, 1, 0], [1, 1, 0]]
