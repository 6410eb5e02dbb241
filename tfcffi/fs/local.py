"""The local filesystem, where the operating system's own calls are faster or atomic."""

import contextlib
import errno
import os
from collections.abc import Iterator

from tfcffi.core.drafts import Draft
from tfcffi.fs.readers import DescriptorReader, Reader
from tfcffi.fs.storage import Child, Storage
from tfcffi.fs.writers import LocalWriter, Writer


class LocalStorage(Storage):
    """The POSIX plugin: fsspec's LocalFileSystem."""

    def uri(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def name(self, path: str) -> str:
        return path

    def children(self, path: str) -> list[Child]:
        with os.scandir(path) as entries:
            return [Child(entry.name, entry.is_dir()) for entry in entries]

    def open_reader(self, path: str) -> Reader:
        if self.block_cache is not None and self.block_cache.enabled:
            return super().open_reader(path)
        return DescriptorReader(self.uri(path), path)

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
