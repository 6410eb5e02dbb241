import numpy as np
import pytest

import tfcffi as tfc
from tfcffi import errors


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "shapes"),
    [
        ("MatMul", [(3, 2), (2, 4)], {}, [(3, 4)]),
        ("MatMul", [(3, 2), None], {}, [(3, None)]),
        ("MatMul", [[-1, 2], [2, 4]], {}, [(None, 4)]),
        ("MatMul", [None, None], {}, [(None, None)]),
        ("MatMul", [(2, 3), tfc.Spec((2, 4), "float64")], {"transpose_a": True}, [(3, 4)]),
        (tfc.Op("MatMul", transpose_b=True), [(3, 2), (4, 2)], {}, [(3, 4)]),
        ("Reshape", [None, np.array([1, 6])], {}, [(1, 6)]),
        ("Fill", [np.array([1, 1, 6]), 5.0], {}, [(1, 1, 6)]),
        ("ConcatV2", [[(1, 2), (3, 2)], 0], {}, [(4, 2)]),
        ("Split", [1, (2, 6)], {"num_split": 3}, [(2, 2)] * 3),
        ("TopKV2", [(None, 9), 2], {}, [(None, 2)] * 2),
        ("StringLength", [(5,)], {}, [(5,)]),
        ("BitwiseAnd", [(5, 1), (3,)], {}, [(5, 3)]),
        ("ReadVariableOp", [()], {"dtype": tfc.float32}, [None]),
        ("NoOp", [], {}, []),
    ],
)
def test_shapes_follow_from_shapes_and_constants(op, inputs, attrs, shapes):
    assert tfc.infer_shapes(op, inputs, **attrs) == shapes


def test_a_tensor_is_a_constant():
    assert tfc.infer_shapes("Tile", [(2, None), tfc.tensor([3, 1])]) == [(6, None)]


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("MatMul", [(3, 2), (3, 2)]),
        ("MatMul", [(3, 2)]),
        ("MatMul", [(3, -2), None]),
        ("Neg", [(1,) * 255]),
        ("Neg", [(2**62, 2**62)]),
        ("Reshape", [None, np.array([1.5])]),
        ("Fill", [np.array([-4]), 5.0]),
        ("Split", ["axis", (2,)]),
        ("ConcatV2", [[], 0]),
        ("ConcatV2", [None, 0]),
        ("Absent", []),
    ],
)
def test_mistakes_raise(op, inputs):
    with pytest.raises(errors.Error):
        tfc.infer_shapes(op, inputs)
