"""Decodes and resizes image files for a model's image input."""

import io
import struct
import threading
import warnings

import numpy as np
import pyarrow as pa

from tfcffi import ops
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.data.scoring.rows import CellError
from tfcffi.errors import InvalidArgumentError
from tfcffi.installation import require

PIXEL_RANGE = 0.0, 255.0
CHANNELS = 1, 3, 4

_BMP_HEADER = struct.Struct("<10xII10xHI")
_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to transpose the stored image, and the axes to flip after that.
_TO_UPRIGHT: dict[object, tuple[bool, tuple[int, ...]]] = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}
_warnings_lock = threading.Lock()  # `catch_warnings` swaps filters that all threads share.


def _orientation(contents: bytes) -> object:
    """Return a JPEG's EXIF orientation, or None if it has none that can be read."""
    if not contents.startswith(b"\xff\xd8") or b"Exif\0\0" not in contents:
        return None
    open_jpeg = require("PIL.JpegImagePlugin", "tables").JpegImageFile
    # Damaged metadata makes Pillow warn or raise, but it is no reason to refuse the pixels.
    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return open_jpeg(io.BytesIO(contents)).getexif().get(_ORIENTATION_TAG)
        except Exception:  # The type depends on where in Pillow's parser the damage shows.
            return None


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

    The channels are last, or first, or absent for grayscale. A JPEG is turned upright, as its EXIF
    orientation says.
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
        is_transposed, flipped = _TO_UPRIGHT.get(_orientation(encoded), (False, ()))
        rows, columns = (width, height) if is_transposed else (height, width)
        size = [rows or image.shape[0], columns or image.shape[1]]
        resized = ops.ResizeBilinear(image[None], size, half_pixel_centers=True).numpy()[0]
        images.append(np.flip(resized.swapaxes(0, 1) if is_transposed else resized, flipped))
    if len({image.shape for image in images}) > 1:
        raise CellError("the images differ in size")
    batch: Array = np.stack(images)
    if pixel_range != PIXEL_RANGE:
        black, white = pixel_range
        batch = batch * ((white - black) / 255) + black
    return (batch.round() if dtype.is_integer else batch).astype(dtype.numpy, copy=False)
