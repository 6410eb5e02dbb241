"""Decodes and resizes image files for a model's image input."""

import struct

import numpy as np
import pyarrow as pa

from tfcffi import ops
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.data.scoring.rows import CellError
from tfcffi.errors import InvalidArgumentError

PIXEL_RANGE = 0.0, 255.0
CHANNELS = 1, 3, 4

_BMP_HEADER = struct.Struct("<10xII10xHI")


def _without_bmp_palette(contents: bytes) -> bytes:
    """Turn a BMP with a palette into a PNG, since the runtime takes its indices for grays."""
    if not contents.startswith(b"BM") or len(contents) < _BMP_HEADER.size:
        return contents
    pixels_start, header_size, bits, compression = _BMP_HEADER.unpack_from(contents)
    if bits != 8:
        return contents
    if compression:
        raise InvalidArgumentError("Compressed BMP files are not supported")
    # The palette follows the two headers, with blue, green, red and a spare byte for each color.
    palette = contents[14 + header_size : pixels_start][: 4 * 256].ljust(4 * 256, b"\0")
    colors = np.frombuffer(palette, np.uint8).reshape(256, 4)[:, 2::-1]
    indices = ops.DecodeImage(contents, expand_animations=False).numpy()[..., 0]
    return bytes(ops.EncodePng(colors[indices], compression=0).item())


def decode_images(
    column: pa.Array, shape: tuple[int | None, ...], dtype: DType, pixel_range: tuple[float, float]
) -> Array:
    """Return a batch of images of a shape, each stretched to it as `tf.image.resize` would.

    The channels are last, or first, or absent for grayscale.
    """
    if len(shape) == 2:
        return decode_images(column, (*shape, 1), dtype, pixel_range)[..., 0]
    if shape[0] in CHANNELS and shape[-1] not in CHANNELS:
        return np.moveaxis(decode_images(column, (*shape[1:], shape[0]), dtype, pixel_range), -1, 1)
    height, width, channels = shape
    images = []
    for contents in column.to_pylist():
        try:
            encoded = _without_bmp_palette(contents or b"")
            image = ops.DecodeImage(encoded, channels or 0, expand_animations=False)
        except InvalidArgumentError as error:
            raise CellError(
                f"it cannot be decoded as an image: {error.message.rstrip('.')}. To leave out such "
                "files, give `tfcffi score` a pattern such as 'photos/**/*.jpg', or --bad-rows"
            ) from None
        size = [height or image.shape[0], width or image.shape[1]]
        images.append(ops.ResizeBilinear(image[None], size, half_pixel_centers=True).numpy())
    if len({image.shape for image in images}) > 1:
        raise CellError("the images differ in size")
    batch: Array = np.concatenate(images)
    if pixel_range != PIXEL_RANGE:
        black, white = pixel_range
        batch = batch * ((white - black) / 255) + black
    return (batch.round() if dtype.is_integer else batch).astype(dtype.numpy, copy=False)
