"""GraphDef files, binary and text."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tfcffi import protos
from tfcffi.errors import DataLossError, Error, InvalidArgumentError, NotFoundError

_Graph = TypeVar("_Graph")
# A binary GraphDef starts with a field's tag and a length; text with a comment or a field's name.
_TEXT = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\0\n]*\n)*(node|library|versions?|debug_info)\s*[:{<]")


def load(path: str | os.PathLike[str], build: Callable[[Any], _Graph]) -> _Graph:
    """`build` of the GraphDef in a file, with the file's name on any error."""
    path = os.fspath(path)
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise InvalidArgumentError(f"{path} is a folder; for a SavedModel use SavedModel") from None
    if not data:
        raise DataLossError(f"{path} is empty")
    try:
        return build(_from_text(data) if _TEXT.match(data) else data)
    except Error as error:
        if error.message.startswith("Invalid GraphDef"):
            raise DataLossError(f"{path} is damaged, or is not a GraphDef") from None
        raise type(error)(f"{path}: {error.message}") from None


def _from_text(data: bytes) -> Any:
    from google.protobuf import text_format

    try:
        return text_format.Parse(data.decode("utf-8-sig"), protos.GraphDef())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise DataLossError(f"not a valid text GraphDef: {str(error)[:200]}") from None


def save(path: str | os.PathLike[str], data: bytes, text: bool | None) -> None:
    """Write a serialised GraphDef so that a failure leaves any earlier file as it was."""
    target = Path(path).resolve()
    if Path(path).name.endswith("txt") if text is None else text:
        from google.protobuf import text_format

        data = text_format.MessageToBytes(protos.GraphDef.FromString(data))
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
