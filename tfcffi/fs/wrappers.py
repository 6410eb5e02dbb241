"""Sees through fsspec's wrappers, to the filesystem that holds the files."""

import contextlib
import stat
from collections.abc import Callable
from typing import Any

from tfcffi.fs.extras import require


def local_root(filesystem: Any) -> tuple[Any, str] | None:
    """For local disk, or a `dir` of it: the LocalFileSystem, and what goes before each path."""
    # A subclass may give reading and writing another meaning.
    if type(filesystem) is require("fsspec.implementations.local").LocalFileSystem:
        return filesystem, ""
    if type(filesystem) is require("fsspec.implementations.dirfs").DirFileSystem:
        inner = local_root(filesystem.fs)
        if inner and (inner[1] or filesystem.path.startswith("/")):
            return inner[0], f"{inner[1]}/{filesystem.path.strip('/')}".rstrip("/")
    return None


def chmod_of(filesystem: Any) -> Callable[[str, int], object] | None:
    """The function that sets a file's permissions, if it has any."""
    if isinstance(filesystem, require("fsspec.implementations.dirfs").DirFileSystem):
        inner = chmod_of(filesystem.fs)
        return inner and (lambda name, mode: inner(filesystem._join(name), mode))
    if hasattr(type(filesystem), "chmod"):
        return filesystem.chmod  # type: ignore[no-any-return]
    return chmod_of(filesystem.fs) if hasattr(type(filesystem), "pop_from_cache") else None


def mode_of(filesystem: Any, name: str) -> int | None:
    """A file's permissions, if it exists and they are known."""
    with contextlib.suppress(FileNotFoundError):
        mode = filesystem.info(name).get("mode")
        return stat.S_IMODE(mode) if isinstance(mode, int) else None
    return None
