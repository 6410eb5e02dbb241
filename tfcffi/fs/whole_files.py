"""Whole-file reads and writes on registered schemes: this module is their `files.Server`."""

from typing import NoReturn

from tfcffi.fs import plugin
from tfcffi.fs.codes import as_answer
from tfcffi.fs.staging import apply_and_close as apply_and_close


def _raise_as_an_op_would(error: Exception, uri: str) -> NoReturn:
    answer = as_answer(error, uri)
    if answer is None or answer is error:
        raise error
    raise answer from error


def read(uri: str) -> bytes:
    """The contents of a file."""
    try:
        request = plugin.Request(uri)
        return request.storage.read(request.path)
    except Exception as error:
        _raise_as_an_op_would(error, uri)


def write(uri: str, data: memoryview) -> None:
    """Create or replace a file."""
    try:
        request = plugin.Request(uri)
        writer = request.storage.open_writer(request.path)
        try:
            writer.append(data)
            writer.close()
        finally:
            writer.abandon()
    except Exception as error:
        _raise_as_an_op_would(error, uri)
