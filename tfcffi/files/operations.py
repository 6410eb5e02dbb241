"""The file functions of `tfcffi.fs`. Each hands its path to the backend of the path's scheme."""

import contextlib
from collections.abc import Iterable, Iterator

from tfcffi import errors
from tfcffi.files import error_codes, local_files, runtime_files, temporary_names, uris
from tfcffi.files.backends import Backend, Stat, registered
from tfcffi.files.uris import AnyPath


@contextlib.contextmanager
def _backend_of(path: AnyPath) -> Iterator[tuple[Backend, str]]:
    """Yield a path's backend and its name there, and translate what the backend raises."""
    uri = uris.as_str(path)
    with error_codes.translated(uri):
        if (local := uris.local_path(uri)) is not None:
            yield local_files, local
        elif backend := registered.get(uris.split_scheme(uri)[0]):
            yield backend, backend.path(uri)
        else:
            yield runtime_files, uri


def read(path: AnyPath) -> bytes:
    """Read a whole file.

    Args:
        path: A local path, or a URI on any scheme.

    Returns:
        The contents.

    Raises:
        NotFoundError: There is no such file.
        AbortedError: A remote file was replaced while it was being read.

    Example:
        >>> tfc.fs.write("notes.txt", "hello")
        >>> tfc.fs.read("notes.txt")
        b'hello'
    """
    with _backend_of(path) as (backend, name):
        return backend.read(name)


def write(path: AnyPath, data: bytes | bytearray | memoryview | str) -> None:
    """Create or replace a file atomically. If this fails, the old file stays whole.

    Args:
        path: A local path, or a URI on any scheme.
        data: Bytes or any other buffer, or text, which is stored as UTF-8.

    Raises:
        NotFoundError: The file's directory does not exist, on storage that has directories.
        ResourceExhaustedError: The disk is full. This is an `OSError`.

    Example:
        >>> tfc.fs.write("price.txt", "5 €")
        >>> tfc.fs.stat("price.txt").size
        5
    """
    view = memoryview(data.encode() if isinstance(data, str) else data)
    if view.format == "O":
        raise errors.DTypeError("Cannot write an array of Python objects; convert it to bytes")
    with _backend_of(path) as (backend, name):
        backend.write(name, view.cast("B") if view.nbytes else memoryview(b""))


def stat(path: AnyPath) -> Stat:
    """Describe a file or directory.

    Args:
        path: A local path, or a URI on any scheme.

    Returns:
        Its size, modification time and kind.

    Raises:
        NotFoundError: Nothing is at the path.

    Example:
        >>> tfc.fs.stat(".").is_directory
        True
    """
    with _backend_of(path) as (backend, name):
        return backend.stat(name)


def _stat_if_present(path: AnyPath) -> Stat | None:
    with _backend_of(path) as (backend, name):
        try:
            return backend.stat(name)
        except OSError as error:
            if not error_codes.means_absent(error):
                raise
    return None


def exists(path: AnyPath) -> bool:
    """Check for a file or directory.

    Args:
        path: A local path, or a URI on any scheme.

    Returns:
        Whether a file or directory is at the path. If the storage cannot answer, this raises an
        error instead of returning False.

    Raises:
        OSError: The storage is throttled, cannot be reached or denies access.

    Example:
        >>> tfc.fs.exists("."), tfc.fs.exists("missing")
        (True, False)
    """
    return _stat_if_present(path) is not None


def isdir(path: AnyPath) -> bool:
    """Check for a directory.

    Args:
        path: A local path, or a URI on any scheme.

    Returns:
        True for a directory, and False for a file or for nothing.

    Raises:
        OSError: The storage is throttled, cannot be reached or denies access.

    Example:
        >>> tfc.fs.write("notes.txt", "hello")
        >>> tfc.fs.isdir("."), tfc.fs.isdir("notes.txt")
        (True, False)
    """
    found = _stat_if_present(path)
    return found is not None and found.is_directory


def listdir(path: AnyPath) -> list[str]:
    """List a directory, leaving out the temporary files of unfinished writes.

    Args:
        path: A local path, or a URI on any scheme.

    Returns:
        The names of the files and directories directly inside it, sorted.

    Raises:
        NotFoundError: There is no such directory.
        FailedPreconditionError: The path is a file.

    Example:
        >>> tfc.fs.makedirs("dataset/train")
        >>> tfc.fs.write("dataset/labels.txt", "cat")
        >>> tfc.fs.listdir("dataset")
        ['labels.txt', 'train']
    """
    return sorted(name for name in all_names(path) if not name.startswith(temporary_names.PREFIXES))


def all_names(path: AnyPath) -> Iterable[str]:
    """List a directory in any order, including its temporary files."""
    with _backend_of(path) as (backend, name):
        return backend.listdir(name)


def mkdir(path: AnyPath) -> None:
    """Create one directory.

    Args:
        path: A local path, or a URI on any scheme.

    Raises:
        AlreadyExistsError: Something is at the path already.

    Example:
        >>> tfc.fs.mkdir("logs")
        >>> tfc.fs.isdir("logs")
        True
    """
    with _backend_of(path) as (backend, name):
        backend.mkdir(name)


def makedirs(path: AnyPath) -> None:
    """Create a directory and its missing parents. The directory may exist already.

    Args:
        path: A local path, or a URI on any scheme.

    Raises:
        FailedPreconditionError: The path, or one of its parents, is a file.

    Example:
        >>> tfc.fs.makedirs("runs/1/weights")
        >>> tfc.fs.listdir("runs/1")
        ['weights']
    """
    if isdir(path):
        return
    parent = uris.parent(path)
    if uris.split_scheme(parent)[1].strip("/"):
        makedirs(parent)
    try:
        mkdir(path)
    except FileExistsError:
        if not isdir(path):
            message = f"{uris.as_str(path)} exists and is not a directory"
            raise errors.FailedPreconditionError(message) from None


def remove(path: AnyPath) -> None:
    """Delete a file.

    Args:
        path: A local path, or a URI on any scheme.

    Raises:
        NotFoundError: There is no such file.
        FailedPreconditionError: The path is a directory.

    Example:
        >>> tfc.fs.write("scratch.txt", "")
        >>> tfc.fs.remove("scratch.txt")
        >>> tfc.fs.exists("scratch.txt")
        False
    """
    with _backend_of(path) as (backend, name):
        backend.remove(name)


def rmdir(path: AnyPath) -> None:
    """Delete an empty directory.

    Args:
        path: A local path, or a URI on any scheme.

    Raises:
        FailedPreconditionError: The directory is not empty, or the path is a file.

    Example:
        >>> tfc.fs.mkdir("empty")
        >>> tfc.fs.rmdir("empty")
        >>> tfc.fs.exists("empty")
        False
    """
    with _backend_of(path) as (backend, name):
        backend.rmdir(name)


def rmtree(path: AnyPath) -> None:
    """Delete a file, or a directory with all that is in it. Symbolic links are not followed.

    Args:
        path: A local path, or a URI on any scheme.

    Raises:
        NotFoundError: Nothing is at the path.

    Example:
        >>> tfc.fs.makedirs("old/run/weights")
        >>> tfc.fs.rmtree("old")
        >>> tfc.fs.exists("old")
        False
    """
    with _backend_of(path) as (backend, name):
        backend.rmtree(name)
