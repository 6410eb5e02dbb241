"""The `files.Server` of registered schemes, which spares their calls the trip through C."""

from collections.abc import Iterable

from tfcffi.fs.codes import as_answer
from tfcffi.fs.plugin import locate
from tfcffi.fs.staging import apply_and_close as apply_and_close

runtime_error = as_answer


def read(uri: str) -> bytes:
    storage, path = locate(uri)
    return storage.read(path)


def write(uri: str, data: memoryview) -> None:
    storage, path = locate(uri)
    storage.write(path, data)


def stat(uri: str) -> tuple[int, int, bool]:
    storage, path = locate(uri)
    return storage.describe(path)


def listdir(uri: str) -> Iterable[str]:
    storage, path = locate(uri)
    return storage.names(path)


def mkdir(uri: str) -> None:
    storage, path = locate(uri)
    storage.create_directory(path)


def remove(uri: str) -> None:
    storage, path = locate(uri)
    storage.delete_file(path)


def rmdir(uri: str) -> None:
    storage, path = locate(uri)
    storage.delete_directory(path)


def rmtree(uri: str) -> None:
    storage, path = locate(uri)
    if failures := storage.delete_tree(path):
        raise failures[0][1]
