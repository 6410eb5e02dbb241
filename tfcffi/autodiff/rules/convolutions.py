"""Convolutions and pooling."""

from typing import Any

from tfcffi import ops
from tfcffi.autodiff.records import INPUTS, OUTPUT_SHAPES, OUTPUTS, SHAPES, Forward
from tfcffi.autodiff.registry import rule
from tfcffi.autodiff.values import product, shape_of
from tfcffi.core import dtypes
from tfcffi.dispatch.values import as_value

_WINDOW = ("ksize", "strides", "padding", "explicit_paddings", "data_format")


def _unsupported_dilation(op: Forward) -> list[int] | None:
    """The dilation along each axis of the filter, if the backward kernels cannot apply it.

    Only oneDNN's take a dilation, and its depthwise one then gives wrong values.
    """
    attrs = op.attrs
    pairs = zip(attrs["data_format"].decode(), attrs["dilations"], strict=False)
    rates = [rate for label, rate in pairs if label not in "NC"]
    is_supported = op.type.startswith("Conv") and attrs["T"] is dtypes.float32
    return None if is_supported or max(rates) == 1 else [*rates, 1, 1]


def _spread_shape(kernel: Any, rates: list[int]) -> Any:
    """The shape of the filter that has zeros between the taps of this one."""
    return (as_value(shape_of(kernel)) - 1) * rates + 1


def _convolution(forward: str, of_input: str, of_filter: str) -> None:
    """Each of these three ops is bilinear, and the other two are its gradients."""

    def convolve(op: Forward, x: Any, kernel: Any) -> Any:
        return getattr(ops, forward)(x, kernel, **op.select(*_WINDOW, "dilations"))

    def by_input(op: Forward, x: Any, kernel: Any, dy: Any) -> Any:
        window = op.select(*_WINDOW, "dilations")
        if rates := _unsupported_dilation(op):
            shape, starts = _spread_shape(kernel, rates), [0] * len(rates)
            kernel = ops.StridedSliceGrad(shape, starts, shape, rates, kernel)
            del window["dilations"]
        return getattr(ops, of_input)(shape_of(x), kernel, dy, **window)

    def by_filter(op: Forward, x: Any, kernel: Any, dy: Any) -> Any:
        backward = getattr(ops, of_filter)
        if rates := _unsupported_dilation(op):
            shape, starts = _spread_shape(kernel, rates), [0] * len(rates)
            return ops.StridedSlice(
                backward(x, shape, dy, **op.select(*_WINDOW)), starts, shape, rates
            )
        return backward(x, shape_of(kernel), dy, **op.select(*_WINDOW, "dilations"))

    @rule(forward, keeps=INPUTS)
    def of_forward(op: Forward, g: Any) -> Any:
        x, kernel = op.inputs
        return (
            by_input(op, x, kernel, g) if op.needs[0] else None,
            by_filter(op, x, kernel, g) if op.needs[1] else None,
        )

    @rule(of_input, keeps=INPUTS)
    def of_transposed(op: Forward, g: Any) -> Any:
        _, kernel, dy = op.inputs
        return (
            None,
            by_filter(op, g, kernel, dy) if op.needs[1] else None,
            convolve(op, g, kernel) if op.needs[2] else None,
        )

    @rule(of_filter, keeps=INPUTS)
    def of_filter_gradient(op: Forward, g: Any) -> Any:
        x, _, dy = op.inputs
        return (
            by_input(op, x, g, dy) if op.needs[0] else None,
            None,
            convolve(op, x, g) if op.needs[2] else None,
        )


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
