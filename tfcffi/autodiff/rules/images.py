"""Resizing and cropping images."""

from typing import Any

from tfcffi import ops
from tfcffi.autodiff.records import INPUTS, SHAPES, Forward
from tfcffi.autodiff.registry import rule
from tfcffi.autodiff.values import cast, shape_of

_SAMPLING = ("align_corners", "half_pixel_centers")


@rule("ResizeBilinear", "ResizeBicubic", keeps=INPUTS)
def _resize(op: Forward, g: Any) -> Any:
    return (getattr(ops, f"{op.type}Grad")(g, op.inputs[0], **op.select(*_SAMPLING)),)


@rule("ResizeNearestNeighbor", keeps=SHAPES)
def _resize_nearest(op: Forward, g: Any) -> Any:
    return (ops.ResizeNearestNeighborGrad(g, shape_of(op.inputs[0])[1:3], **op.select(*_SAMPLING)),)


@rule("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad", keeps=SHAPES)
def _resize_grad(op: Forward, g: Any) -> Any:
    resize = getattr(ops, op.type.removesuffix("Grad"))
    return (resize(g, shape_of(op.inputs[0])[1:3], **op.select(*_SAMPLING)),)


@rule("CropAndResize", keeps=INPUTS)
def _crop_and_resize(op: Forward, g: Any) -> Any:
    image, boxes, box_indices, _ = op.inputs
    method, by_image, by_boxes = op.attrs["method"], None, None
    if op.needs[0]:
        by_image = ops.CropAndResizeGradImage(
            g, boxes, box_indices, shape_of(image), g.dtype, method
        )
    if op.needs[1] and method == b"nearest":
        by_boxes = ops.ZerosLike(boxes)
    elif op.needs[1]:
        by_boxes = ops.CropAndResizeGradBoxes(g, image, boxes, box_indices)
    return cast(by_image, image.dtype), by_boxes
