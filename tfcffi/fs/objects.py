"""Object stores, which have buckets, atomic uploads and no real directories."""

import contextlib
import os
import posixpath
from collections.abc import Iterator

from tfcffi.errors import FailedPreconditionError, NotFoundError
from tfcffi.fs.readable import protocols_of
from tfcffi.fs.readers import RangeReader, Reader
from tfcffi.fs.storage import Storage

# gcsfs sends a small file as a MIME part, whose framing can swallow a final carriage return, or in
# many releases all that follows a fixed boundary.
_GCS_SMALL_UPLOAD = 5 << 20
_GCS_BOUNDARY = b"--==0=="


def _is_bucket(path: str) -> bool:
    return posixpath.dirname(path) == "/"


class ObjectStorage(Storage):
    """A directory is a prefix of objects' names, or an empty marker object called "name/"."""

    def name(self, path: str) -> str:
        return path[1:]

    def open_reader(self, path: str) -> Reader:
        return RangeReader(self, path, None)

    @contextlib.contextmanager
    def _drafting(self, path: str) -> Iterator[str]:
        yield self.name(path)

    def upload(self, local: str, path: str) -> None:
        if "gcs" in protocols_of(self.filesystem) and os.path.getsize(local) < _GCS_SMALL_UPLOAD:
            with open(local, "rb") as file:
                contents = file.read()
            if contents.endswith(b"\r") or _GCS_BOUNDARY in contents:
                # A file that fills a chunk goes as a resumable upload, which has no framing.
                self.client.pipe_file(self.name(path), contents, chunksize=len(contents))
                return
        super().upload(local, path)

    def _is_link(self, path: str) -> bool:
        return False

    _move = Storage._copy_and_delete

    def rename(self, source: str, target: str) -> None:
        """Move an object, or a directory object by object."""
        if not self.stat(source, fresh=True).is_directory:
            super().rename(source, target)
        elif target.startswith(source + "/"):
            raise FailedPreconditionError(f"Cannot move {self.uri(source)} into itself")
        elif source != target:
            self.create_directories(target)
            for name in self.names(source):
                self.rename(f"{source}/{name}", f"{target}/{name}")
            self._remove_directory(source)

    def create_directories(self, path: str) -> None:
        """Create one marker, which implies the directories above it."""
        if self._find(path):
            self.require_directory(path)
        else:
            with self._changing(path):
                self._make_directory(path)

    def _make_directory(self, path: str) -> None:
        if _is_bucket(path):
            raise NotFoundError(f"The bucket {self.uri(path)} does not exist")
        self.client.pipe_file(self.name(path) + "/", b"")

    def delete_directory(self, path: str) -> None:
        """Delete a marker. A directory that had none is already gone once it is empty."""
        if self._find(path):
            super().delete_directory(path)

    def _remove_directory(self, path: str) -> None:
        if not _is_bucket(path):
            with self._changing(path), contextlib.suppress(FileNotFoundError):
                self.client.rm_file(self.name(path) + "/")
