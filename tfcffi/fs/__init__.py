"""Files on any scheme that the runtime knows."""

from tfcffi.core.files import (
    Stat,
    exists,
    isdir,
    listdir,
    makedirs,
    mkdir,
    read,
    remove,
    rmdir,
    rmtree,
    stat,
    write,
)

__all__ = [
    "Stat",
    "exists",
    "isdir",
    "listdir",
    "makedirs",
    "mkdir",
    "read",
    "remove",
    "rmdir",
    "rmtree",
    "stat",
    "write",
]
