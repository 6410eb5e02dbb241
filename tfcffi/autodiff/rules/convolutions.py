"""Convolutions and pooling."""

from typing import Any

from tfcffi import ops
from tfcffi.autodiff.records import INPUTS, OUTPUT_SHAPES, OUTPUTS, SHAPES, Forward
from tfcffi.autodiff.registry import rule
from tfcffi.autodiff.values import product, shape_of

_WINDOW = ("ksize", "strides", "padding", "explicit_paddings", "data_format", "dilations")


def _convolution(forward: str, by_input: str, by_filter: str) -> None:
    """Each of these three ops is bilinear, and the other two are its gradients."""

    def apply(name: str, op: Forward, position: int, *inputs: Any) -> Any:
        return getattr(ops, name)(*inputs, **op.select(*_WINDOW)) if op.needs[position] else None

    @rule(forward, keeps=INPUTS)
    def of_forward(op: Forward, g: Any) -> Any:
        x, kernel = op.inputs
        return (
            apply(by_input, op, 0, shape_of(x), kernel, g),
            apply(by_filter, op, 1, x, shape_of(kernel), g),
        )

    @rule(by_input, keeps=INPUTS)
    def of_transposed(op: Forward, g: Any) -> Any:
        _, kernel, dy = op.inputs
        return (
            None,
            apply(by_filter, op, 1, g, shape_of(kernel), dy),
            apply(forward, op, 2, g, kernel),
        )

    @rule(by_filter, keeps=INPUTS)
    def of_filter_gradient(op: Forward, g: Any) -> Any:
        x, _, dy = op.inputs
        return apply(by_input, op, 0, shape_of(x), g, dy), None, apply(forward, op, 2, x, g)


_convolution("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_convolution("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
_convolution(
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
)


@rule("Dilation2D", keeps=INPUTS)
def _dilation(op: Forward, g: Any) -> Any:
    (x, kernel), window = op.inputs, op.select("strides", "rates", "padding")
    return (
        ops.Dilation2DBackpropInput(x, kernel, g, **window),
        ops.Dilation2DBackpropFilter(x, kernel, g, **window),
    )


def _average_pool(forward: str, backward: str) -> None:
    @rule(forward, keeps=SHAPES)
    def of_forward(op: Forward, g: Any) -> Any:
        return (getattr(ops, backward)(shape_of(op.inputs[0]), g, **op.select(*_WINDOW)),)

    @rule(backward)
    def of_backward(op: Forward, g: Any) -> Any:
        return None, getattr(ops, forward)(g, **op.select(*_WINDOW))


_average_pool("AvgPool", "AvgPoolGrad")
_average_pool("AvgPool3D", "AvgPool3DGrad")


def _max_pool(forward: str, scatter: str, gather: str) -> None:
    """`scatter` sends values to the places of the maxima, and `gather` fetches them from there."""

    def window(op: Forward) -> dict[str, Any]:
        # Most of these ops lack `explicit_paddings`, which is empty unless it is used.
        return {name: value for name, value in op.select(*_WINDOW).items() if value}

    @rule(forward, keeps=INPUTS | OUTPUTS)
    def of_forward(op: Forward, g: Any) -> Any:
        x, *sizes = op.inputs
        return (getattr(ops, scatter)(x, op.outputs[0], g, *sizes, **window(op)),)

    @rule(scatter, gather, keeps=INPUTS)
    def of_backward(op: Forward, g: Any) -> Any:
        x, y, _, *sizes = op.inputs
        opposite = getattr(ops, gather if op.type == scatter else scatter)
        return ops.ZerosLike(x), None, opposite(x, y, g, *sizes, **window(op))


_max_pool("MaxPool", "MaxPoolGrad", "MaxPoolGradGrad")
_max_pool("MaxPoolV2", "MaxPoolGradV2", "MaxPoolGradGradV2")
_max_pool("MaxPool3D", "MaxPool3DGrad", "MaxPool3DGradGrad")


@rule("MaxPoolWithArgmax", keeps=SHAPES | OUTPUT_SHAPES)
def _max_pool_with_argmax(op: Forward, g: Any, _: Any) -> Any:
    places = op.outputs[1]
    shape = shape_of(op.inputs[0], places.dtype)
    if not op.attrs["include_batch_in_index"]:
        starts = ops.Cast(ops.Range(0, shape[0], 1), places.dtype) * product(shape[1:])
        places += ops.Reshape(starts, [-1, 1, 1, 1])
    return (ops.Reshape(ops.UnsortedSegmentSum(g, places, product(shape)), shape),)
