"""Gives any fsspec filesystem the behaviour that the runtime expects, with caches in front."""

import contextlib
import errno
import functools
import glob
import io
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from typing import Any

from tfcffi.errors import AbortedError, AlreadyExistsError, DTypeError, FailedPreconditionError
from tfcffi.files import Stat, temporary_names
from tfcffi.fs import wrappers
from tfcffi.fs.block_cache import BlockCache
from tfcffi.fs.client import Client, request
from tfcffi.fs.entries import Entry, entry_of
from tfcffi.fs.expiring_cache import ExpiringCache
from tfcffi.fs.paths import path_and_parents, translate_name
from tfcffi.fs.readers import CHUNK_BYTES, RangeReader, Reader, changed_error
from tfcffi.fs.writers import UploadWriter, Writer
from tfcffi.installation import require


class Storage:
    """The backend of a registered scheme.

    A file has three spellings. Users write its *URI*, these methods take its *path*, which is
    absolute and normalised, and fsspec takes its *name*. Only fsspec's single-file methods are
    used, because the others expand `*` and `[` in names.
    """

    max_read_ahead = 16 << 20
    directory_suffix = ""  # What the runtime expects after a directory's name in a listing.

    def __init__(
        self,
        scheme: str,
        filesystem: Any,
        block_cache: BlockCache | None,
        stat_cache: ExpiringCache | None,
    ) -> None:
        for cache, expected in ((block_cache, BlockCache), (stat_cache, ExpiringCache)):
            if not isinstance(cache, expected | None):
                raise DTypeError(f"Expected a tfcffi.fs.{expected.__name__}, got {cache!r}")
        self.scheme, self.filesystem, self.client = scheme, filesystem, Client(filesystem)
        self.block_cache = block_cache or BlockCache(0, 0)
        self.stat_cache = stat_cache or ExpiringCache(0)
        protocols = wrappers.protocols_of(filesystem)
        self._protocol = scheme if scheme in protocols else protocols[0]

    def path(self, uri: str) -> str:
        return translate_name(uri)

    def uri(self, path: str) -> str:
        return f"{self.scheme}:/{path}"

    def name(self, path: str) -> str:
        rest = path if self.filesystem.root_marker else path[1:]
        return str(self.filesystem._strip_protocol(f"{self._protocol}://{rest}"))

    # Caches

    def invalidate(self, path: str) -> None:
        """Drop what the caches hold of a path, and of its parents, which may exist only by it."""
        self.block_cache.remove(self.uri(path))
        for affected in path_and_parents(path):
            self.stat_cache.remove(self.uri(affected))
        if wrappers.is_cache(self.filesystem):
            wrappers.drop_cached_copy(self.filesystem, self.name(path))

    @contextlib.contextmanager
    def _changing(self, *paths: str) -> Iterator[None]:
        try:
            yield
        finally:
            for path in paths:
                self.invalidate(path)

    def flush_caches(self) -> None:
        self.block_cache.clear()
        self.stat_cache.clear()

    # Looking up

    def look_up(self, path: str) -> Entry:
        """Ask the storage itself about a path."""
        self.filesystem.invalidate_cache()  # fsspec's own listings never expire.
        return entry_of(self.client.info(self.name(path)))

    def entry(self, path: str, fresh: bool = False) -> Entry:
        """Return a path's entry, from the stat cache unless it must be `fresh`."""
        if fresh:
            self.stat_cache.remove(self.uri(path))
        entry: Entry = self.stat_cache.get_or_compute(self.uri(path), lambda: self.look_up(path))
        return entry

    def stat(self, path: str) -> Stat:
        return Stat(*self.entry(path)[:3])

    def file_entry(self, path: str, fresh: bool = False) -> Entry:
        """Return the entry of a path that must be a file."""
        entry = self.entry(path, fresh)
        if entry.is_directory:
            raise FailedPreconditionError(f"{self.uri(path)} is a directory")
        return entry

    def require_directory(self, path: str) -> None:
        if not self.entry(path).is_directory:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))

    def _exists(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(self.entry(path, fresh=True))
        return False

    def _size_to_replace(self, path: str) -> int | None:
        """Return the size of the file that writing a path would replace. A directory raises."""
        with contextlib.suppress(FileNotFoundError):
            return self.file_entry(path, fresh=True).size
        return None

    def _is_link(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(self.client.info(self.name(path)).get("islink"))
        return False

    def listdir(self, path: str) -> dict[str, bool]:
        """Return the names directly inside a directory, with whether each may be a directory."""
        self.require_directory(path)
        self.filesystem.invalidate_cache()
        name = self.name(path)
        # Object stores list a directory's marker among its children.
        return {
            posixpath.basename(info["name"].rstrip("/")): info["type"] == "directory"
            for info in self.client.ls(name, detail=True)
            if info["name"].strip("/") != name.strip("/")
        }

    # Reading

    def open_reader(self, path: str) -> Reader:
        return RangeReader(self, path, self.file_entry(path))

    def download(self, path: str, offset: int, size: int) -> bytes:
        return bytes(self.client.cat_file(self.name(path), start=offset, end=offset + size))

    def read(self, path: str) -> bytes:
        """Return the contents of the latest version of a file."""
        self.stat_cache.remove(self.uri(path))
        reader = self.open_reader(path)
        try:
            # A BytesIO can be filled in place, and then hands over its bytes without a copy.
            contents = io.BytesIO(bytes(size := reader.size()))
            if reader.read_into(0, contents.getbuffer()) != size or reader.size() != size:
                raise changed_error(self.uri(path))
            return contents.getvalue()
        finally:
            reader.release()

    # Writing

    def open_writer(self, path: str, append: bool = False) -> Writer:
        """Open a file to replace it. To append, the new file starts as a copy of the old one."""
        old_size = self._size_to_replace(path)
        invalidate = functools.partial(self.invalidate, path)
        upload = self._appender(path, old_size) if append else functools.partial(self.upload, path)
        writer = UploadWriter(self.uri(path), invalidate, upload)
        if append and old_size is not None:
            reader = self.open_reader(path)
            chunk = memoryview(bytearray(min(old_size + 1, CHUNK_BYTES)))
            while count := reader.read_into(writer.position, chunk):
                writer.append(chunk[:count])
        return writer

    def _appender(self, path: str, size: int | None) -> Callable[[str], None]:
        """Return an `upload` that refuses to overwrite what another writer has added meanwhile."""
        # An upload that seemed to fail may have taken effect, so there can be several.
        own_sizes = {size or 0}

        def upload(local_path: str) -> None:
            if (self._size_to_replace(path) or 0) not in own_sizes:
                raise AbortedError(f"{self.uri(path)} was changed while it was open for appending")
            own_sizes.add(new_size := os.path.getsize(local_path))
            self.upload(path, local_path)
            own_sizes.intersection_update([new_size])

        return upload

    def write(self, path: str, data: memoryview) -> None:
        writer = self.open_writer(path)
        try:
            writer.append(data)
            writer.close()
        finally:
            writer.abandon()

    def upload(self, path: str, local_path: str) -> None:
        """Replace a file with a local one, atomically."""
        with self._replacing(path) as name:
            self.client.put_file(local_path, name)

    def _temporary_beside(self, path: str) -> str:
        temporary_names.sweep_if_due(self._sweep, self.uri(posixpath.dirname(path)))
        return temporary_names.beside(path)

    def _sweep(self, uri: str) -> None:
        directory = self.path(uri)
        for name in filter(temporary_names.is_expired, self.listdir(directory)):
            self.rmtree(posixpath.join(directory, name))

    @contextlib.contextmanager
    def _replacing(self, path: str) -> Iterator[str]:
        """Yield a temporary name to write to, and rename it to `path` if the block succeeds."""
        temporary, chmod = self._temporary_beside(path), wrappers.chmod_of(self.filesystem)
        name, mode = self.name(temporary), chmod and wrappers.mode_of(self.client, self.name(path))
        try:
            if chmod and mode:  # The replacement of a private file must be private from the start.
                self.client.pipe_file(name, b"")
                request(chmod, name, mode | stat.S_IWUSR)
            yield name
            if chmod and mode:
                request(chmod, name, mode)
            self._move(temporary, path)
        except BaseException:
            with contextlib.suppress(Exception):
                self.client.rm_file(name)
            raise

    def _move(self, source: str, target: str) -> None:
        names = self.name(source), self.name(target)
        has_rename = type(self.filesystem).mv is not require("fsspec").AbstractFileSystem.mv
        if has_rename and not glob.has_magic("".join(names)):
            self.client.mv(*names)
        else:
            self.client.cp_file(*names)
            self.client.rm_file(names[0])

    def _needs_transfer(self, source: str, target: str) -> bool:
        self.file_entry(source, fresh=True)
        self._size_to_replace(target)
        return source != target

    def rename(self, source: str, target: str) -> None:
        if self._needs_transfer(source, target):
            with self._changing(source, target):
                self._move(source, target)

    def copy(self, source: str, target: str) -> None:
        if self._needs_transfer(source, target):
            with self._changing(target), self._replacing(target) as name:
                self.client.cp_file(self.name(source), name)

    # Creating and deleting

    def mkdir(self, path: str) -> None:
        if self._exists(path):
            raise AlreadyExistsError(f"{self.uri(path)} exists")
        with self._changing(path):
            self._make_directory(path)

    def makedirs(self, path: str) -> None:
        if not self._exists(path):
            if path != "/":
                self.makedirs(posixpath.dirname(path))
            with contextlib.suppress(FileExistsError):  # Another writer may get there first.
                return self.mkdir(path)
        return self.require_directory(path)

    def remove(self, path: str) -> None:
        if not self._is_link(path):
            self.file_entry(path, fresh=True)
        with self._changing(path):
            self._remove_file(path)

    def rmdir(self, path: str) -> None:
        if self.listdir(path):
            raise FailedPreconditionError(f"{self.uri(path)} is not empty")
        with self._changing(path):
            self._remove_directory(path)

    def rmtree(self, path: str, may_be_directory: bool = True) -> None:
        with self._changing(path):
            if may_be_directory and not self._is_link(path) and self.entry(path, True).is_directory:
                for name, is_directory in self.listdir(path).items():
                    self.rmtree(posixpath.join(path, name), is_directory)
                self._remove_directory(path)
            else:
                self._remove_file(path)

    def _make_directory(self, path: str) -> None:
        self.client.mkdir(self.name(path), create_parents=False)

    def _remove_file(self, path: str) -> None:
        self.client.rm_file(self.name(path))

    def _remove_directory(self, path: str) -> None:
        # A directory that existed only as the prefix of its files has gone with them.
        with contextlib.suppress(FileNotFoundError):
            self.client.rmdir(self.name(path))
