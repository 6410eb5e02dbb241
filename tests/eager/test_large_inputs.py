"""Large inputs may go to other kernels, which must give the same values and errors."""

import itertools

import numpy as np
import pytest
from support import assert_same

import tfcffi as tfc
from tfcffi import ops

IMAGES = np.random.default_rng(0).normal(size=(4, 33, 35, 32)).astype(np.float32)
IMAGES[0, :9], IMAGES[1, 3, 3], IMAGES[2, 5, 5] = -np.inf, np.nan, np.inf


@pytest.mark.parametrize("op", ["Transpose", "ConjugateTranspose"])
def test_transposes_are_numpys(op):
    for order in [*itertools.permutations(range(4)), (0, -1, 1, 2), np.int64([3, 2, 1, 0])]:
        assert_same(getattr(ops, op)(IMAGES, order), IMAGES.transpose(order))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("window", "strides"), [(2, 2), (3, 1), (33, 5), (2, 40)])
def test_pooling_a_batch_equals_pooling_each_image(window, strides, padding):
    pool = tfc.Op(
        "MaxPool", ksize=[1, window, window, 1], strides=[1, strides, strides, 1], padding=padding
    )
    assert_same(pool(IMAGES), np.concatenate([pool(image[None]) for image in IMAGES]))


@pytest.mark.parametrize("order", [[1, 0], [3, 3, 1, 0], [4, 2, 1, 0], [[3, 2, 1, 0]]])
def test_a_bad_order_is_refused_in_the_ops_own_name(order):
    with pytest.raises(ValueError) as caught:
        ops.Transpose(IMAGES, order)
    assert caught.value.op == "Transpose"
