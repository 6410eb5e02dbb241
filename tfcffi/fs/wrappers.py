"""Inspects fsspec filesystems, looking through wrappers such as `dir` and the caches."""

import contextlib
import os
import stat
from collections.abc import Callable
from typing import Any

from tfcffi.installation import require


def protocols_of(filesystem: Any) -> tuple[str, ...]:
    """Return the schemes that fsspec itself knows a filesystem by."""
    protocol = filesystem.protocol
    return (protocol,) if isinstance(protocol, str) else tuple(protocol)


def is_cache(filesystem: Any) -> bool:
    """Return whether a filesystem keeps local copies of another's files."""
    return hasattr(type(filesystem), "pop_from_cache")


def drop_cached_copy(cache: Any, name: str) -> None:
    """Make one of fsspec's caches forget a file, since they do not notice a rename."""
    cache.pop_from_cache(name)
    if isinstance(copy := cache._check_file(name), str):  # "simplecache" ignores that call.
        os.remove(copy)


def local_root(filesystem: Any) -> tuple[Any, str] | None:
    """For local disk, or a `dir` of it, return the LocalFileSystem and the prefix of its paths."""
    # A subclass may give reading and writing another meaning.
    if type(filesystem) is require("fsspec.implementations.local").LocalFileSystem:
        return filesystem, ""
    if type(filesystem) is require("fsspec.implementations.dirfs").DirFileSystem:
        inner = local_root(filesystem.fs)
        if inner and (inner[1] or filesystem.path.startswith("/")):
            return inner[0], f"{inner[1]}/{filesystem.path.strip('/')}".rstrip("/")
    return None


def chmod_of(filesystem: Any) -> Callable[[str, int], object] | None:
    """Return the function that sets a file's permissions, if the filesystem has one."""
    if isinstance(filesystem, require("fsspec.implementations.dirfs").DirFileSystem):
        inner = chmod_of(filesystem.fs)
        return inner and (lambda name, mode: inner(filesystem._join(name), mode))
    if hasattr(type(filesystem), "chmod"):
        return filesystem.chmod  # type: ignore[no-any-return]
    return chmod_of(filesystem.fs) if is_cache(filesystem) else None


def mode_of(filesystem: Any, name: str) -> int | None:
    """Return a file's permissions, if it exists and they are known."""
    with contextlib.suppress(FileNotFoundError):
        mode = filesystem.info(name).get("mode")
        return stat.S_IMODE(mode) if isinstance(mode, int) else None
    return None
