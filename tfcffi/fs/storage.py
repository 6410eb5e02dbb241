"""The runtime's rules for files and directories, over any fsspec filesystem."""

import contextlib
import glob
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfcffi.capi import ffi
from tfcffi.core.drafts import draft_beside
from tfcffi.errors import AlreadyExistsError, DTypeError, FailedPreconditionError
from tfcffi.fs.blocks import BlockCache
from tfcffi.fs.entries import Entry, entry_of
from tfcffi.fs.expiring import ExpiringCache
from tfcffi.fs.extras import require
from tfcffi.fs.paths import lineage, translate_name
from tfcffi.fs.readers import PIECE, RangeReader, Reader, changed
from tfcffi.fs.writers import SpoolWriter, Writer


class Child(NamedTuple):
    """One item of a directory's listing."""

    name: str
    is_directory: bool


def protocols_of(filesystem: Any) -> tuple[str, ...]:
    """The schemes that fsspec itself knows a filesystem by."""
    protocol = filesystem.protocol
    return (protocol,) if isinstance(protocol, str) else tuple(protocol)


class Storage:
    """A filesystem and its caches. Paths are absolute and normalised, as `translate_name` gives.

    Only fsspec's single-file methods are used, because the others expand `*` and `[` in names.
    """

    read_ahead = 16 << 20
    can_extend = False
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

    @contextlib.contextmanager
    def _changing(self, *paths: str) -> Iterator[None]:
        try:
            yield
        finally:
            for path in paths:
                self.forget(path)

    def look_up(self, path: str) -> Entry:
        """Ask the storage itself about a path. fsspec's own listings never expire."""
        self.filesystem.invalidate_cache()
        return entry_of(self.filesystem.info(self.name(path)))

    def stat(self, path: str, fresh: bool = False) -> Entry:
        """The entry for a path, from the stat cache unless it must be `fresh`."""
        if self.stat_cache is None:
            return self.look_up(path)
        if fresh:
            self.forget_stat(path)
        entry: Entry = self.stat_cache.get_or_compute(self.uri(path), lambda: self.look_up(path))
        return entry

    def _find(self, path: str) -> Entry | None:
        with contextlib.suppress(FileNotFoundError):
            return self.stat(path, fresh=True)
        return None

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

    def _replaceable(self, path: str) -> Entry | None:
        """The file that writing to a path would replace, if any."""
        with contextlib.suppress(FileNotFoundError):
            return self.file_entry(path, fresh=True)
        return None

    def children(self, path: str) -> list[Child]:
        """What is directly inside a directory."""
        self.require_directory(path)
        self.filesystem.invalidate_cache()
        name = self.name(path)
        # Object stores list a directory's marker among its children.
        return [
            Child(posixpath.basename(info["name"].rstrip("/")), info["type"] == "directory")
            for info in self.filesystem.ls(name, detail=True)
            if info["name"].strip("/") != name.strip("/")
        ]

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

    def open_writer(self, path: str, append: bool = False) -> Writer:
        """Open a file to replace it, or to add to it."""
        entry = self._replaceable(path)
        if not append or entry is None:
            return SpoolWriter(self, path)
        if self.can_extend:
            return SpoolWriter(self, path, entry.size)
        writer = SpoolWriter(self, path)
        with self.open_reader(path) as reader:
            piece = memoryview(bytearray(min(entry.size + 1, PIECE)))
            while count := reader.read_into(writer.position, piece):
                writer.append(piece[:count])
        return writer

    @contextlib.contextmanager
    def _drafting(self, path: str) -> Iterator[str]:
        """A name to write to, so that a failure leaves the file at `path` whole."""
        draft = draft_beside(path)
        try:
            yield self.name(draft)
            self._move(draft, path)
        except BaseException:
            with contextlib.suppress(Exception):
                self.filesystem.rm_file(self.name(draft))
            raise

    def upload(self, local: str, path: str) -> None:
        """Replace a file with a local one, all at once."""
        with self._drafting(path) as name:
            self.filesystem.put_file(local, name)

    def extend(self, local: str, path: str, size: int) -> None:
        """Add a local file to the end of one that has `size` bytes, if `can_extend` says so."""
        raise NotImplementedError

    def _move(self, source: str, target: str) -> None:
        names = self.name(source), self.name(target)
        has_rename = type(self.filesystem).mv is not require("fsspec").AbstractFileSystem.mv
        if has_rename and not glob.has_magic("".join(names)):
            self.filesystem.mv(*names)
        else:
            self._copy_and_delete(source, target)

    def _copy_and_delete(self, source: str, target: str) -> None:
        self.filesystem.cp_file(self.name(source), self.name(target))
        self.filesystem.rm_file(self.name(source))

    def _needs_transfer(self, source: str, target: str) -> bool:
        self.file_entry(source, fresh=True)
        self._replaceable(target)
        return source != target

    def rename(self, source: str, target: str) -> None:
        """Move a file, over any that is there."""
        if self._needs_transfer(source, target):
            with self._changing(source, target):
                self._move(source, target)

    def copy(self, source: str, target: str) -> None:
        """Copy a file, over any that is there."""
        if self._needs_transfer(source, target):
            with self._changing(target), self._drafting(target) as name:
                self.filesystem.cp_file(self.name(source), name)

    def create_directory(self, path: str) -> None:
        """Create one directory where nothing is."""
        if self._find(path):
            raise AlreadyExistsError(f"{self.uri(path)} exists")
        with self._changing(path):
            self._make_directory(path)

    def create_directories(self, path: str) -> None:
        """Create a directory and its parents, where they are missing."""
        if not self._find(path):
            if path != "/":
                self.create_directories(posixpath.dirname(path))
            with contextlib.suppress(FileExistsError), self._changing(path):
                self._make_directory(path)
                return
        self.require_directory(path)

    def _make_directory(self, path: str) -> None:
        self.filesystem.mkdir(self.name(path), create_parents=False)

    def delete_file(self, path: str) -> None:
        """Delete a file."""
        if not self._is_link(path):
            self.file_entry(path, fresh=True)
        self._remove_file(path)

    def delete_directory(self, path: str) -> None:
        """Delete a directory that is empty."""
        if self.children(path):
            raise FailedPreconditionError(f"{self.uri(path)} is not empty")
        self._remove_directory(path)

    def delete_tree(self, path: str) -> list[tuple[bool, Exception]]:
        """Delete all that can be. For each thing left, return whether it is a directory and why."""
        failures: list[tuple[bool, Exception]] = []

        def delete(path: str, is_directory: bool) -> None:
            try:
                if not is_directory or self._is_link(path):
                    self._remove_file(path)
                    return
                earlier = len(failures)
                for child in self.children(path):
                    delete(posixpath.join(path, child.name), child.is_directory)
                if len(failures) > earlier:
                    raise FailedPreconditionError(f"{self.uri(path)} is not empty")
                self._remove_directory(path)
            except Exception as error:
                failures.append((is_directory, error))

        delete(path, not self._is_link(path) and self.stat(path, fresh=True).is_directory)
        return failures

    def _is_link(self, path: str) -> bool:
        try:
            return bool(self.filesystem.info(self.name(path)).get("islink"))
        except FileNotFoundError:
            return False

    def _remove_file(self, path: str) -> None:
        with self._changing(path):
            self.filesystem.rm_file(self.name(path))

    def _remove_directory(self, path: str) -> None:
        # A directory that only its files implied has gone with them.
        with self._changing(path), contextlib.suppress(FileNotFoundError):
            self.filesystem.rmdir(self.name(path))
