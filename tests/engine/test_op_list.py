"""Every op that may go to OpenVINO has a case here, which must run there and match the runtime."""

import re

import numpy as np
import pytest

import tfcffi as tfc
from tfcffi import ops
from tfcffi.capi.library import release
from tfcffi.transforms import openvino_ops

pytestmark = pytest.mark.slow

ONES = [1, 1, 1, 1]
PADDINGS = [[0, 0], [1, 2], [2, 1], [0, 0]]


def weights(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("f4")


def positive(x):
    return ops.Square(x) + 0.5


def volume(x):
    return ops.Reshape(x, [-1, 3, 4, 3, 4])


def by_shape(function):
    """Use the int32 that `function` makes of the input's shape, in a way that shows its value."""

    def case(x):
        count = ops.Reshape(function(ops.Shape(x)), [1])
        return ops.Fill(count, 2.0) * ops.Sum(ops.Sum(x, [1, 2, 3]), 0)

    return case


def chosen(condition):
    return lambda x: ops.SelectV2(condition(x), x, 2.0)


UNARY = "Abs Elu LeakyRelu Neg Relu Relu6 Selu Sigmoid Softmax Square"
BINARY = "Add AddV2 BiasAdd Maximum Minimum Mul SquaredDifference Sub"
# Each takes a tensor of shape (None, 6, 6, 4).
FLOAT_CASES = {
    **{name: getattr(ops, name) for name in UNARY.split()},
    **{name: lambda x, n=name: getattr(ops, n)(ops.Elu(x), weights(4)) for name in BINARY.split()},
    **{
        name: lambda x, n=name: getattr(ops, n)(positive(x))
        for name in ["Log", "Reciprocal", "Rsqrt", "Sqrt"]
    },
    **{
        name: lambda x, n=name: getattr(ops, n)(x, [1, 3]) for name in ["Max", "Mean", "Min", "Sum"]
    },
    **{
        name: chosen(lambda x, n=name: getattr(ops, n)(x, 0.25))
        for name in ["Greater", "GreaterEqual", "Less", "LessEqual"]
    },
    **{
        name: lambda x, n=name: getattr(ops, n)(x, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
        for name in ["AvgPool", "MaxPool"]
    },
    **{
        name: lambda x, n=name: getattr(ops, n)(volume(x), [1, 2, 2, 2, 1], [1, 2, 1, 2, 1], "SAME")
        for name in ["AvgPool3D", "MaxPool3D"]
    },
    **{
        name: lambda x, n=name: getattr(ops, n)(x, [9, 13], half_pixel_centers=True)
        for name in ["ResizeBilinear", "ResizeNearestNeighbor"]
    },
    "AddN": lambda x: ops.AddN([x, ops.Elu(x), x]),
    "BatchMatMul": lambda x: ops.BatchMatMul(x, x, adj_y=True),
    "BatchMatMulV2": lambda x: ops.BatchMatMulV2(x, weights(6, 4, 5)),
    "BatchMatMulV3": lambda x: ops.BatchMatMulV3(x, x, tfc.float32, adj_x=True),
    "BatchToSpaceND": lambda x: ops.BatchToSpaceND(
        ops.Reshape(x, [-1, 3, 3, 4]), [2, 2], [[0, 1], [1, 0]]
    ),
    "BroadcastTo": lambda x: ops.BroadcastTo(ops.Mean(x, [1], keep_dims=True), ops.Shape(x)),
    "ConcatV2": lambda x: ops.ConcatV2([x, ops.Elu(x)], -2),
    "Conv2D": lambda x: ops.Conv2D(x, weights(2, 3, 4, 5), [1, 2, 2, 1], "SAME"),
    "Conv2DBackpropInput": lambda x: ops.Conv2DBackpropInput(
        [2, 12, 12, 4], weights(3, 3, 4, 4), x, [1, 2, 2, 1], "SAME"
    ),
    "Conv3D": lambda x: ops.Conv3D(volume(x), weights(2, 2, 3, 4, 5), [1, *ONES], "SAME"),
    "DepthToSpace": lambda x: ops.DepthToSpace(x, 2),
    "DepthwiseConv2dNative": lambda x: ops.DepthwiseConv2dNative(
        x, weights(3, 3, 4, 2), ONES, "VALID"
    ),
    "Einsum": lambda x: ops.Einsum([x, x], "abcd,aecd->abe"),
    "Erf": lambda x: ops.Erf(x) + 1,
    "Tanh": lambda x: ops.Tanh(x) + 1,
    "ExpandDims": lambda x: ops.ExpandDims(x, -2),
    "Fill": lambda x: ops.Fill(ops.Shape(x), 3.0) * x,
    "FusedBatchNormV3": lambda x: ops.FusedBatchNormV3(
        ops.Elu(x), *np.abs(weights(4, 4)), epsilon=0.1, is_training=False
    )[0],
    "LogicalAnd": chosen(lambda x: ops.LogicalAnd(x > -0.5, x < 0.5)),
    "LogicalNot": chosen(lambda x: ops.LogicalNot(x > 0)),
    "LogicalOr": chosen(lambda x: ops.LogicalOr(x > 0.5, x < -0.5)),
    "MatMul": lambda x: ops.MatMul(ops.Reshape(x, [-1, 4]), weights(5, 4), transpose_b=True),
    "MirrorPad": lambda x: ops.MirrorPad(x, PADDINGS, "REFLECT"),
    "Pack": lambda x: ops.Pack([x, ops.Elu(x)], axis=-1),
    "Pad": lambda x: ops.Pad(x, PADDINGS),
    "Pow": lambda x: ops.Pow(x, 3.0),
    "RealDiv": lambda x: ops.RealDiv(x, positive(x)),
    "Reshape": volume,
    "ReverseV2": lambda x: ops.ReverseV2(x, [-2]),
    "SelectV2": chosen(lambda x: x > 0),
    "Slice": lambda x: ops.Slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
    "Softplus": lambda x: x * ops.Tanh(ops.Softplus(x)),
    "SpaceToBatchND": lambda x: ops.SpaceToBatchND(x, [2, 2], [[1, 1], [0, 2]]),
    "SpaceToDepth": lambda x: ops.SpaceToDepth(x, 2),
    "Split": lambda x: ops.Split(1, x, 3)[2],
    "SplitV": lambda x: ops.SplitV(x, [1, -1], 3, 2)[1],
    "Squeeze": lambda x: ops.Squeeze(ops.Mean(x, [1], keep_dims=True), [1]),
    "StridedSlice": lambda x: x[:, ::-2, 1, None, 1:],
    "Transpose": lambda x: ops.Transpose(x, [2, 0, 3, 1]),
    "Unpack": lambda x: ops.Unpack(x, 4, axis=3)[1],
    "ZerosLike": lambda x: ops.ConcatV2([x, ops.ZerosLike(x)], 1),
}
SHAPE_CASES = {
    **{
        name: by_shape(lambda shape, n=name: getattr(ops, n)(shape[0] + 4, 3) + 1)
        for name in ["AddV2", "FloorDiv", "Maximum", "Minimum", "Mul", "Sub"]
    },
    "FloorMod": by_shape(lambda shape: ops.FloorMod(shape[0] - 9, 3) + 1),
    "ConcatV2": by_shape(lambda shape: ops.ConcatV2([shape, shape], 0)[4]),
    "ExpandDims": by_shape(lambda shape: ops.ExpandDims(shape[0], 0)),
    "GatherV2": by_shape(lambda shape: ops.GatherV2(shape, [0], 0)),
    "Pack": by_shape(lambda shape: ops.Pack([shape[0]])),
    "Prod": by_shape(lambda shape: ops.Prod(shape[:2], 0)),
    "Reshape": by_shape(lambda shape: shape[0]),
    "Slice": by_shape(lambda shape: ops.Slice(shape, [0], [1])),
    "Squeeze": by_shape(lambda shape: ops.Squeeze(shape[:1], [0])),
    "StridedSlice": by_shape(lambda shape: shape[-4]),
    "Unpack": by_shape(lambda shape: ops.Unpack(shape, 4)[0]),
}
CASES = {
    **FLOAT_CASES,
    **{f"shape_{name}": case for name, case in SHAPE_CASES.items()},
    "Tile": lambda x: ops.Tile(x, [1, 3, 1, 1]),  # This goes as a concatenation.
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def signature(case):
        def function(x):
            return {"y": case(ops.Conv2D(x, weights(1, 1, 2, 4), ONES, "VALID"))}

        return tfc.function(function, signature=[tfc.Spec((None, 6, 6, 2))])

    signatures = {name: signature(case) for name, case in CASES.items()}
    path = tfc.SavedModel.export(tmp_path_factory.mktemp("ops") / "model", signatures)
    with tfc.SavedModel(path, optimize=True, engine="openvino") as model:
        yield model


def test_every_listed_op_has_a_case():
    assert FLOAT_CASES.keys() == openvino_ops.FLOAT_OPS | openvino_ops.LOGICAL_OPS
    assert SHAPE_CASES.keys() == openvino_ops.SHAPE_OPS


@pytest.mark.parametrize("name", CASES)
def test_an_op_runs_on_openvino_with_the_runtimes_answer(model, name):
    x = 3 * weights(2, 6, 6, 2)
    expected = CASES[name](ops.Conv2D(x, weights(1, 1, 2, 4), ONES, "VALID")).numpy()
    actual = model.signatures[name](x=x)["y"]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    report = model.explain()
    pattern = rf"'{name}', called directly:\n.* as (region_\d+):"
    if name == "Conv2DBackpropInput" and release() < (2, 22):  # A check of its sizes comes first.
        pattern = rf"as (region_\d+): 1 {name}\n"
    found = re.search(pattern, report)
    assert found, re.search(rf"'{name}'.*\n(  .*\n)*", report)[0]
    assert re.search(rf"{found[1]} for .*\): (.*)", report)[1] == "compiled and checked"


@pytest.mark.parametrize("dtype", openvino_ops.CAST_SOURCES)
def test_a_cast_to_float32_is_exact(export, dtype):
    identity = np.eye(4, dtype="f4")
    path = export(lambda x: {"y": ops.Cast(x, tfc.float32) @ identity}, tfc.Spec((1, 4), dtype))
    model, x = (
        tfc.SavedModel(path, optimize=True),
        np.array([[0, 255, -7, 2**30]]).astype(dtype.numpy),
    )
    assert (model(x=x)["y"] == x.astype("f4")).all()
    assert "called directly" in model.explain()
    assert "compiled and checked" in model.explain()
