"""The local filesystem, where the operating system's own calls are faster or atomic."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from tfcffi.core.drafts import Draft
from tfcffi.core.files import read_local, split_scheme
from tfcffi.errors import InvalidArgumentError
from tfcffi.fs.entries import Entry
from tfcffi.fs.paths import translate_name
from tfcffi.fs.readers import DescriptorReader, Reader
from tfcffi.fs.storage import Child, Storage
from tfcffi.fs.writers import LocalWriter, Writer


class LocalStorage(Storage):
    """The POSIX plugin: fsspec's LocalFileSystem."""

    def path(self, uri: str) -> str:
        # "posix://." would otherwise be the root, and "posix://build" would be /build.
        if not split_scheme(uri)[1].startswith("/"):
            raise InvalidArgumentError(
                f"{uri} is not an absolute path; start it with {self.scheme}:///"
            )
        return translate_name(uri)

    def uri(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def name(self, path: str) -> str:
        return path

    def children(self, path: str) -> list[Child]:
        with os.scandir(path) as entries:
            return [Child(entry.name, entry.is_dir()) for entry in entries]

    def look_up(self, path: str) -> Entry:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return Entry(0, found.st_mtime_ns, True, None)
        signature = found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
        return Entry(found.st_size, found.st_mtime_ns, False, signature)

    def open_reader(self, path: str) -> Reader:
        if self.block_cache is not None and self.block_cache.enabled:
            return super().open_reader(path)
        return DescriptorReader(self.uri(path), path)

    def read(self, path: str) -> bytes:
        return read_local(path) if self.block_cache is None else super().read(path)

    def open_writer(self, path: str, append: bool = False) -> Writer:
        if self.filesystem.auto_mkdir:
            self.create_directories(os.path.dirname(path))
        return LocalWriter(self, path, append)

    @contextlib.contextmanager
    def _drafting(self, path: str) -> Iterator[str]:
        with Draft(path) as draft:
            yield draft.name

    def _move(self, source: str, target: str) -> None:
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.copy(source, target)
            os.remove(source)

    def _is_link(self, path: str) -> bool:
        return os.path.islink(path)
