"""The op that stands in for WriteFile, whose own kernel empties a local file before it writes."""

import functools

from tfcffi import files
from tfcffi.core.conversion import Array
from tfcffi.dispatch.op import Op
from tfcffi.errors import InvalidArgumentError
from tfcffi.extend.python_ops import define_op
from tfcffi.files import uris

_NAME = "TfcffiWriteFile"


@functools.cache
def write_file_op() -> Op:
    """Return an op that takes the inputs of WriteFile, and replaces its file in one step."""
    define_op(_NAME, inputs=["filename: string", "contents: string"])(_kernel)
    return Op(_NAME)


def _kernel(filename: Array, contents: Array) -> None:
    if filename.ndim or contents.ndim:
        raise InvalidArgumentError(
            f"filename and contents must be scalars, got shapes {filename.shape}, {contents.shape}"
        )
    if parent := uris.parent(filename.item()):
        files.makedirs(parent)
    files.write(filename.item(), contents.item())
