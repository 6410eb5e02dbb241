"""The runtime's own file API, for local paths and for every scheme that the runtime knows."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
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

    def closing(self, uri: str) -> contextlib.AbstractContextManager[None]:
        """Store what a kernel left open at `uri` if the block succeeds, and raise on failure."""


servers: dict[str, Server] = {}


class Stat(NamedTuple):
    """What the runtime knows of a file or directory. `mtime_ns` is 0 where none is kept."""

    size: int
    mtime_ns: int
    is_directory: bool


def split_scheme(path: AnyPath) -> tuple[str, str]:
    """A path's scheme, which is "" if it has none, and what follows the "://"."""
    text = os.fsdecode(c_string(path))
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
    # A server's waits are Python's own, which hear it.
    if local_path(path) is not None or split_scheme(path)[0] in servers:
        return function(c_string(path), *arguments)
    return in_background(function, c_string(path), *arguments)


def _call(function: Callable[..., Any], path: AnyPath, *arguments: Any) -> Any:
    return _run(lambda encoded: checked(function, encoded, *arguments), path)


@contextlib.contextmanager
def _as_runtime_errors(path: AnyPath) -> Iterator[None]:
    """Raise the operating system's errors as the runtime itself would have."""
    try:
        yield
    except OSError as error:
        if not error.errno or isinstance(error, errors.Error):
            raise
        code = code_of_errno(error.errno)
        raise errors.for_code(code)(f"{os.fsdecode(path)}; {error.strerror}") from None


def code_of_errno(number: int) -> errors.Code:
    """The runtime's code for an `errno`, but never OUT_OF_RANGE, which means a file's end."""
    status = own(lib.TF_NewStatus(), lib.TF_DeleteStatus)
    lib.TF_SetStatusFromIOError(status, number, b"")
    code = errors.Code(lib.TF_GetCode(status))
    return errors.Code.RESOURCE_EXHAUSTED if code is errors.Code.OUT_OF_RANGE else code


def read(path: AnyPath) -> bytes:
    """The contents of a file."""
    local = local_path(path)
    if local is not None:
        with _as_runtime_errors(path), open(local, "rb") as file:
            return file.read()
    server = servers.get(split_scheme(path)[0])
    return server.read(os.fsdecode(path)) if server else _run(_read_with_op, path)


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
    contents = ffi.from_buffer(data.encode() if isinstance(data, str) else data)
    local, server = local_path(path), servers.get(split_scheme(path)[0])
    if server:
        server.write(os.fsdecode(path), memoryview(ffi.buffer(contents)))
    elif local is None:
        _run(_write_with_runtime, path, contents)
    else:
        with _as_runtime_errors(path), Draft(local) as draft, open(draft.name, "wb") as file:
            file.write(ffi.buffer(contents))


def _write_with_runtime(path: bytes, contents: Any) -> None:
    file = ffi.new("TF_WritableFileHandle **")
    checked(lib.TF_NewWritableFile, path, file)
    try:
        checked(lib.TF_AppendWritableFile, file[0], contents, len(contents))
    except BaseException:
        with contextlib.suppress(Exception):
            checked(lib.TF_CloseWritableFile, file[0])
        raise
    checked(lib.TF_CloseWritableFile, file[0])


def apply_and_close(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """The guard of ops that never close the file they write, and so would miss a failure."""
    for server in servers.values():
        return server.apply_and_close(op, inputs, apply)
    return apply(op, inputs)


def closing(path: Any) -> contextlib.AbstractContextManager[None]:
    """A block for an op that writes `path` but never closes it, and so would miss a failure."""
    if servers and hasattr(path, "item"):
        with contextlib.suppress(TypeError, ValueError):  # A graph's outputs have no value yet.
            path = path.item()
    server = servers.get(split_scheme(path)[0]) if isinstance(path, str | bytes) else None
    return server.closing(os.fsdecode(path)) if server else contextlib.nullcontext()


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
    with _as_runtime_errors(path):
        if os.path.isdir(local) and not os.path.islink(local.rstrip("/")):
            shutil.rmtree(local)
        else:
            os.remove(local.rstrip("/"))
