"""Whole-file reads and writes on registered schemes: this module is their `files.Server`."""

import contextlib
import threading
from collections.abc import Iterator

from tfcffi.capi import ffi
from tfcffi.fs import plugin
from tfcffi.fs.codes import as_answer
from tfcffi.fs.staging import apply_and_close as apply_and_close
from tfcffi.fs.writers import Writer


@contextlib.contextmanager
def _request(uri: str) -> Iterator[plugin.Request]:
    """A request whose errors are those that an op would give."""
    try:
        yield plugin.Request(uri)
    except Exception as error:
        answer = as_answer(error, uri)
        if answer is None or answer is error:
            raise
        raise answer from error


def read(uri: str) -> bytes:
    """The contents of a file."""
    contents = b""

    def allocate(size: int) -> memoryview:
        # Filling new bytes before anyone sees them, as C code does, saves a copy of the file.
        nonlocal contents
        contents = bytes(size)
        return memoryview(ffi.buffer(ffi.from_buffer(contents)))

    with _request(uri) as request:
        request.read_whole(allocate)
    return contents


def write(uri: str, data: memoryview) -> None:
    """Create or replace a file."""
    with _request(uri) as request:
        writer = request.storage.open_writer(request.path)
        try:
            writer.append(data)
            writer.close()
        finally:
            writer.abandon()


@contextlib.contextmanager
def closing(uri: str) -> Iterator[None]:
    """Take over the writers of `uri` that the runtime lets go during a block."""
    writers: list[Writer] = []
    lock = threading.Lock()

    def hold(writer: Writer) -> bool:
        with lock:  # A queued op may finish just as the block does.
            is_held = plugin.holders.get(key) is hold
            writers.extend([writer] * is_held)
        return is_held

    request = plugin.Request(uri)
    key = request.storage.uri(request.path)
    try:
        try:
            plugin.holders[key] = hold
            yield
        finally:
            with lock:
                plugin.holders.pop(key, None)
        with _request(uri):
            for writer in writers:
                writer.close()
    finally:
        for writer in writers:
            writer.abandon()
