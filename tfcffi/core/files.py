"""The runtime's own file API, for local paths and for every scheme that the runtime knows."""

import contextlib
import functools
import io
import os
import re
import shutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from tfcffi import errors
from tfcffi.capi import ffi, lib, process
from tfcffi.capi.interrupts import in_background
from tfcffi.capi.ownership import own
from tfcffi.core import dtypes, host_tensors
from tfcffi.core.conversion import to_array
from tfcffi.core.drafts import Draft
from tfcffi.core.status import checked
from tfcffi.core.text import c_string

AnyPath = str | bytes | os.PathLike[str]
_Result = TypeVar("_Result")

SCHEME = r"[a-zA-Z][0-9a-zA-Z.]*"
_URI = re.compile(rf"({SCHEME})://(.*)", re.DOTALL)


class Server(Protocol):
    """What a scheme that is written in Python can do better than the C API lets it."""

    def read(self, uri: str) -> bytes:
        """Read a whole file, with no context."""

    def write(self, uri: str, data: memoryview) -> None:
        """Write a whole file, or nothing if interrupted."""

    def apply_and_close(self, op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
        """Apply an op that never closes the file it writes, and store that only if it succeeds."""


servers: dict[str, Server] = {}


class Stat(NamedTuple):
    """What the runtime knows of a file or directory. `mtime_ns` is 0 where none is kept."""

    size: int
    mtime_ns: int
    is_directory: bool


def split_scheme(path: AnyPath) -> tuple[str, str]:
    """A path's scheme, which is "" if it has none, and what follows the "://"."""
    return _split(path if type(path) is str else os.fsdecode(c_string(path)))


@functools.lru_cache(maxsize=1024)
def _split(text: str) -> tuple[str, str]:
    c_string(text)
    uri = _URI.fullmatch(text)
    return (uri[1], uri[2]) if uri else ("", text)


def local_path(path: AnyPath) -> str | None:
    """The operating system's name for a plain or file:// path; None for any other scheme."""
    scheme, rest = split_scheme(path)
    if scheme != "file":
        return None if scheme else rest
    host, slash, below = rest.partition("/")
    # The runtime would drop the first component without a word, and act on another path.
    if host not in ("", "localhost") or not slash:
        raise errors.InvalidArgumentError(
            f"file://{rest} is not a local path; an absolute one starts with file:///"
        )
    return slash + below


def parent(path: AnyPath) -> str:
    """The directory that a path is in, which for "scheme://name" is "scheme://"."""
    scheme, rest = split_scheme(path)
    return f"{scheme}://" * bool(scheme) + os.path.dirname(rest.rstrip("/") or rest)


def _run(function: Callable[..., _Result], path: AnyPath, *arguments: Any) -> _Result:
    """Call `function` with the encoded path. Remote storage can stall, so Ctrl-C ends that wait."""
    _, local, server = _route(path)
    if server or local is not None:  # A server's waits are Python's own, which hear it.
        return function(c_string(path), *arguments)
    return in_background(function, c_string(path), *arguments)


def _call(function: Callable[..., Any], path: AnyPath, *arguments: Any) -> Any:
    return _run(lambda encoded: checked(function, encoded, *arguments), path)


def _route(path: AnyPath) -> tuple[str, str | None, Server | None]:
    """A path as text, its local name if it has one, and its server if it has one."""
    text = path if type(path) is str else os.fsdecode(c_string(path))
    server = servers.get(split_scheme(text)[0])
    return text, None if server else local_path(text), server


def _runtime_error(error: OSError, path: AnyPath) -> Exception:
    """One of the operating system's errors as the runtime itself would have given it."""
    if not error.errno:
        return error
    return errors.for_code(code_of_errno(error.errno))(f"{os.fsdecode(path)}; {error.strerror}")


def code_of_errno(number: int) -> errors.Code:
    """The runtime's code for an `errno`, but never OUT_OF_RANGE, which means a file's end."""
    status = own(lib.TF_NewStatus(), lib.TF_DeleteStatus)
    lib.TF_SetStatusFromIOError(status, number, b"")
    code = errors.Code(lib.TF_GetCode(status))
    return errors.Code.RESOURCE_EXHAUSTED if code is errors.Code.OUT_OF_RANGE else code


def read(path: AnyPath) -> bytes:
    """The contents of a file."""
    text, local, server = _route(path)
    if server:
        return server.read(text)
    if local is None:
        return _run(_read_with_op, path)
    try:
        return read_local(local)
    except OSError as error:
        raise _runtime_error(error, text) from None


def read_local(path: str) -> bytes:
    """The contents of a local file, with the operating system's errors."""
    with io.FileIO(path) as file:
        return file.readall()


def _read_with_op(path: bytes) -> bytes:
    """The C API has no call that reads a file, but it has a kernel that does."""
    process.start_runtime()
    options = own(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
    context = own(checked(lib.TFE_NewContext, options), lib.TFE_DeleteContext)
    op = own(checked(lib.TFE_NewOp, context, b"ReadFile"), lib.TFE_DeleteOp, context)
    name = host_tensors.copy_of(*to_array(path))
    handle = own(checked(lib.TFE_NewTensorHandle, name), lib.TFE_DeleteTensorHandle, context)
    checked(lib.TFE_OpAddInput, op, handle)
    outputs = ffi.new("TFE_TensorHandle *[1]")
    checked(lib.TFE_Execute, op, outputs, ffi.new("int *", 1))
    output = own(outputs[0], lib.TFE_DeleteTensorHandle, context)
    contents = own(checked(lib.TFE_TensorHandleResolve, output), lib.TF_DeleteTensor, context)
    return bytes(host_tensors.to_numpy(contents, (), dtypes.string)[()])


def write(path: AnyPath, data: bytes | bytearray | memoryview | str) -> None:
    """Create or replace a file, with text as UTF-8. If this fails, the old file stays whole."""
    view = memoryview(data.encode() if isinstance(data, str) else data)
    if view.format == "O":
        raise errors.DTypeError("An array of Python objects holds only their addresses")
    contents = view.cast("B") if view.nbytes else memoryview(b"")
    text, local, server = _route(path)
    if server:
        server.write(text, contents)
    elif local is None:
        _run(_write_with_runtime, path, contents)
    else:
        try:
            with Draft(local) as draft:
                while contents:
                    contents = contents[draft.file.write(contents) :]
        except OSError as error:
            raise _runtime_error(error, text) from None


def _write_with_runtime(path: bytes, contents: memoryview) -> None:
    file = ffi.new("TF_WritableFileHandle **")
    checked(lib.TF_NewWritableFile, path, file)
    try:
        # Python crashes if it collects a memoryview that is still lent, as a traceback can make it.
        with ffi.from_buffer(contents) as pointer:
            checked(lib.TF_AppendWritableFile, file[0], pointer, len(contents))
    except BaseException:
        with contextlib.suppress(Exception):
            checked(lib.TF_CloseWritableFile, file[0])
        raise
    checked(lib.TF_CloseWritableFile, file[0])


def apply_and_close(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """The guard of ops that never close the file they write, and so would miss a failure."""
    server = next(iter(servers.values()), None)
    return server.apply_and_close(op, inputs, apply) if server else apply(op, inputs)


def stat(path: AnyPath) -> Stat:
    """The size, modification time and kind of a file or directory."""
    found = ffi.new("TF_FileStatistics *")
    _call(lib.TF_FileStat, path, found)
    return Stat(found.length, found.mtime_nsec, found.is_directory)


def _stat_or_none(path: AnyPath) -> Stat | None:
    try:
        return stat(path)
    except (FileNotFoundError, NotADirectoryError, errors.FailedPreconditionError):
        return None


def exists(path: AnyPath) -> bool:
    """Whether there is a file or directory. Storage that cannot answer raises."""
    return _stat_or_none(path) is not None


def isdir(path: AnyPath) -> bool:
    """Whether there is a directory. Storage that cannot answer raises."""
    found = _stat_or_none(path)
    return found is not None and found.is_directory


def listdir(path: AnyPath) -> list[str]:
    """The sorted names of a directory's children."""
    return _run(_children, path)


def _children(path: bytes) -> list[str]:
    # The stream must be freed even when the call fails.
    streams = []
    checked(
        lambda status: streams.append(
            own(lib.TF_GetChildren(path, status), lib.TF_StringStreamDone)
        )
    )
    name, names = ffi.new("char **"), set()
    while lib.TF_StringStreamNext(streams[0], name):
        names.add(os.fsdecode(ffi.string(name[0])).rstrip("/"))
    return sorted(names)


def mkdir(path: AnyPath) -> None:
    """Create one directory, which must not exist."""
    _call(lib.TF_CreateDir, path)


def makedirs(path: AnyPath) -> None:
    """Create a directory and its missing parents. It may exist already."""
    if isdir(path):
        return
    above = parent(path)
    if split_scheme(above)[1].strip("/"):
        makedirs(above)
    try:
        mkdir(path)
    except FileExistsError:
        if not isdir(path):
            message = f"{os.fsdecode(path)} exists and is not a directory"
            raise errors.FailedPreconditionError(message) from None


def remove(path: AnyPath) -> None:
    """Delete a file."""
    _call(lib.TF_DeleteFile, path)


def rmdir(path: AnyPath) -> None:
    """Delete an empty directory."""
    _call(lib.TF_DeleteDir, path)


def rmtree(path: AnyPath) -> None:
    """Delete a file, or a directory and all that is in it. Local links are not followed."""
    local = local_path(path)
    if local is None:
        _call(lib.TF_DeleteRecursively, path, ffi.new("int64_t *"), ffi.new("int64_t *"))
        return
    # The runtime's own walk would empty the directories that links point to.
    try:
        if os.path.isdir(local) and not os.path.islink(local.rstrip("/")):
            shutil.rmtree(local)
        else:
            os.remove(local.rstrip("/"))
    except OSError as error:
        raise _runtime_error(error, path) from None
