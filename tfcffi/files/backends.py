"""What a kind of storage must provide, and the table of schemes that `tfcffi.fs` serves."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol


class Stat(NamedTuple):
    """The size, modification time and kind of a file or directory, as `stat` returns them.

    Attributes:
        size: The length of a file in bytes.
        mtime_ns: When it last changed, in nanoseconds since 1970. It is 0 where no time is kept.
        is_directory: Whether it is a directory.

    Example:
        >>> tfc.fs.write("notes.txt", "hello")
        >>> tfc.fs.stat("notes.txt")
        Stat(size=5, mtime_ns=..., is_directory=False)
    """

    size: int
    mtime_ns: int
    is_directory: bool


class Backend(Protocol):
    """Implements the functions of `operations` for one kind of storage."""

    def read(self, path: str, /) -> bytes: ...
    def write(self, path: str, data: memoryview, /) -> None: ...
    def stat(self, path: str, /) -> Stat: ...
    def listdir(self, path: str, /) -> Iterable[str]: ...
    def mkdir(self, path: str, /) -> None: ...
    def remove(self, path: str, /) -> None: ...
    def rmdir(self, path: str, /) -> None: ...
    def rmtree(self, path: str, /) -> None: ...


class RegisteredBackend(Backend, Protocol):
    """The backend of a scheme that was registered with `tfcffi.fs`."""

    def path(self, uri: str, /) -> str: ...


registered: dict[str, RegisteredBackend] = {}
