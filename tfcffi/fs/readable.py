"""Looking at the files and directories of any fsspec filesystem, through its caches."""

import os
import posixpath
from collections.abc import Callable, Iterable
from typing import Any

from tfcffi.capi import ffi
from tfcffi.errors import DTypeError, FailedPreconditionError
from tfcffi.fs import stalls
from tfcffi.fs.blocks import BlockCache
from tfcffi.fs.entries import Entry, entry_of
from tfcffi.fs.expiring import ExpiringCache
from tfcffi.fs.paths import lineage, translate_name
from tfcffi.fs.readers import RangeReader, Reader, changed


def protocols_of(filesystem: Any) -> tuple[str, ...]:
    """The schemes that fsspec itself knows a filesystem by."""
    protocol = filesystem.protocol
    return (protocol,) if isinstance(protocol, str) else tuple(protocol)


class ReadableStorage:
    """A filesystem and its caches. Paths are absolute and normalised, as `translate_name` gives.

    Calls that may wait for the storage go through `client`, so that Ctrl-C can end them.
    """

    read_ahead = 16 << 20
    directory_suffix = ""

    def __init__(
        self,
        scheme: str,
        filesystem: Any,
        block_cache: BlockCache | None = None,
        stat_cache: ExpiringCache | None = None,
    ) -> None:
        for cache, kind in ((block_cache, BlockCache), (stat_cache, ExpiringCache)):
            if not isinstance(cache, kind | None):
                raise DTypeError(f"Expected a tfcffi.fs.{kind.__name__}, got {cache!r}")
        self.scheme, self.filesystem = scheme, filesystem
        self.client = stalls.client_of(filesystem)
        self.block_cache, self.stat_cache = block_cache, stat_cache
        protocols = protocols_of(filesystem)
        self._protocol = scheme if scheme in protocols else protocols[0]
        self._keeps_local_copies = hasattr(type(filesystem), "pop_from_cache")

    def path(self, uri: str) -> str:
        """The path that a URI names."""
        return translate_name(uri)

    def uri(self, path: str) -> str:
        """What users call a path."""
        return f"{self.scheme}:/{path}"

    def name(self, path: str) -> str:
        """What the filesystem calls a path."""
        rest = path if self.filesystem.root_marker else path[1:]
        return str(self.filesystem._strip_protocol(f"{self._protocol}://{rest}"))

    def forget(self, path: str) -> None:
        """Drop what the caches hold of a path, and of the directories that it may imply."""
        if self.block_cache is not None:
            self.block_cache.remove(self.uri(path))
        if self.stat_cache is not None:
            for each in lineage(path):
                self.forget_stat(each)
        if self._keeps_local_copies:
            self._drop_local_copy(self.name(path))

    def _drop_local_copy(self, name: str) -> None:
        """fsspec's caching filesystems miss a rename, and "simplecache" ignores being told."""
        self.filesystem.pop_from_cache(name)
        if isinstance(copy := self.filesystem._check_file(name), str):
            os.remove(copy)

    def forget_stat(self, path: str) -> None:
        """Have the next stat of a path go to the storage."""
        if self.stat_cache is not None:
            self.stat_cache.remove(self.uri(path))

    def flush_caches(self) -> None:
        """Empty both caches."""
        for cache in (self.block_cache, self.stat_cache):
            if cache is not None:
                cache.clear()

    def look_up(self, path: str) -> Entry:
        """Ask the storage itself about a path. fsspec's own listings never expire."""
        self.filesystem.invalidate_cache()
        return entry_of(self.client.info(self.name(path)))

    def stat(self, path: str, fresh: bool = False) -> Entry:
        """The entry for a path, from the stat cache unless it must be `fresh`."""
        if self.stat_cache is None:
            return self.look_up(path)
        if fresh:
            self.forget_stat(path)
        entry: Entry = self.stat_cache.get_or_compute(self.uri(path), lambda: self.look_up(path))
        return entry

    def describe(self, path: str) -> tuple[int, int, bool]:
        """The part of a path's entry that users see."""
        return self.stat(path)[:3]

    def file_entry(self, path: str, fresh: bool = False) -> Entry:
        """The entry for a path that must be a file."""
        entry = self.stat(path, fresh)
        if entry.is_directory:
            raise FailedPreconditionError(f"{self.uri(path)} is a directory")
        return entry

    def require_directory(self, path: str) -> None:
        """Raise unless there is a directory."""
        if not self.stat(path).is_directory:
            raise FailedPreconditionError(f"{self.uri(path)} is not a directory")

    def children(self, path: str) -> dict[str, bool]:
        """The names directly inside a directory, and whether each is a directory."""
        self.require_directory(path)
        self.filesystem.invalidate_cache()
        name = self.name(path)
        # Object stores list a directory's marker among its children.
        return {
            posixpath.basename(info["name"].rstrip("/")): info["type"] == "directory"
            for info in self.client.ls(name, detail=True)
            if info["name"].strip("/") != name.strip("/")
        }

    def names(self, path: str) -> Iterable[str]:
        """The names directly inside a directory."""
        return self.children(path)

    def open_reader(self, path: str) -> Reader:
        """Open a file for reading."""
        return RangeReader(self, path, self.file_entry(path))

    def read_whole(self, path: str, allocate: Callable[[int], memoryview]) -> None:
        """Read the latest version of a file into the memory that `allocate` gives for its size."""
        self.forget_stat(path)
        with self.open_reader(path) as reader:
            reader.announced = size = reader.size()
            if reader.read_into(0, allocate(size)) != size:
                raise changed(reader.uri)

    def read(self, path: str) -> bytes:
        """The contents of a file."""
        contents = b""

        def allocate(size: int) -> memoryview:
            # Filling new bytes before anyone sees them, as C code does, saves a copy of the file.
            nonlocal contents
            contents = bytes(size)
            return memoryview(ffi.buffer(ffi.from_buffer(contents)))

        self.read_whole(path, allocate)
        return contents
