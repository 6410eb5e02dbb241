"""Files that are open for reading, at any offset and from any thread."""

import os
import threading
from typing import TYPE_CHECKING, Any

from tfcffi.errors import AbortedError, CancelledError, InternalError
from tfcffi.fs import stalls
from tfcffi.fs.entries import Entry

if TYPE_CHECKING:
    from tfcffi.fs.readable import ReadableStorage

# A long read goes in pieces, so that no second copy of it is ever whole in memory.
PIECE = 32 << 20
_FIRST_READ_AHEAD = 256 << 10


def changed(uri: str) -> AbortedError:
    """The error for a read that would have mixed two versions of a file."""
    return AbortedError(f"{uri} was changed while it was being read; read it again")


class Reader:
    """An open file. `announced` is the size that the runtime was told just before opening it."""

    announced: int | None = None

    def __init__(self, uri: str) -> None:
        self.uri = uri

    def read_into(self, offset: int, out: memoryview) -> int:
        """Fill `out` from `offset` on, and return the count, which is less only at the end."""
        count = self._fill(offset, out)
        # The runtime reads a whole file by asking its size first, so growth would cut it short.
        if not offset and len(out) == self.announced != self.size():
            raise changed(self.uri)
        return count

    def size(self) -> int:
        """The bytes in the version that is being read."""
        raise NotImplementedError

    def _fill(self, offset: int, out: memoryview) -> int:
        raise NotImplementedError

    def drop(self) -> None:
        """Release what the file holds."""

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.drop()


class BytesReader(Reader):
    """Reads contents that are already at hand."""

    def __init__(self, uri: str, contents: bytes) -> None:
        super().__init__(uri)
        self._contents = contents

    def size(self) -> int:
        return len(self._contents)

    def _fill(self, offset: int, out: memoryview) -> int:
        piece = self._contents[offset : offset + len(out)]
        out[: len(piece)] = piece
        return len(piece)


class DescriptorReader(Reader):
    """Reads a local file straight into the runtime's memory."""

    def __init__(self, uri: str, path: str) -> None:
        super().__init__(uri)
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _fill(self, offset: int, out: memoryview) -> int:
        done, descriptor = 0, self._file.fileno()
        while done < len(out):
            count = os.preadv(descriptor, [out[done : done + PIECE]], offset + done)
            if not count:
                break
            done += count
        return done

    def drop(self) -> None:
        self._file.close()


class RangeReader(Reader):
    """Reads one version of a file by ranges, through the block cache or else reading ahead."""

    def __init__(self, storage: "ReadableStorage", path: str, entry: Entry | None) -> None:
        super().__init__(storage.uri(path))
        self._storage, self._path, self._entry = storage, path, entry
        self._has_served = False
        self._window = 0, b""
        self._lock = threading.Lock()

    def size(self) -> int:
        return self._version().size

    def _version(self) -> Entry:
        entry = self._entry = self._entry or self._storage.file_entry(self._path)
        return entry

    def _fill(self, offset: int, out: memoryview) -> int:
        if not self._has_served:
            with self._lock:
                if not self._has_served:
                    return self._fill_first(offset, out)
        return self._fill_from_version(offset, out)

    def _fill_first(self, offset: int, out: memoryview) -> int:
        try:
            count = self._fill_from_version(offset, out)
        except AbortedError:  # Nothing of the old version was seen, so the new one will do.
            self._entry, self._window = None, (0, b"")
            count = self._fill_from_version(offset, out)
        self._has_served = True
        return count

    def _fill_from_version(self, offset: int, out: memoryview) -> int:
        count = max(min(len(out), self.size() - offset), 0)
        cache, done = self._storage.block_cache, 0
        while done < count:
            start, size = offset + done, min(count - done, PIECE)
            piece = (
                cache.read(self.uri, start, size, self._fetch, self._version().signature)
                if cache is not None and cache.enabled
                else self._read_ahead(start, size)
            )
            out[done : done + len(piece)] = piece
            done += len(piece)
        return count

    def _read_ahead(self, offset: int, size: int) -> memoryview:
        """At least the first byte of a range. The window doubles while reads are in sequence."""
        start, data = self._window
        if not start <= offset < start + len(data):
            ahead = max(_FIRST_READ_AHEAD, 2 * len(data) if offset == start + len(data) else 0)
            start, data = (
                offset,
                self._fetch(offset, max(size, min(ahead, self._storage.read_ahead))),
            )
            if len(data) > size:
                self._window = start, data
        return memoryview(data)[offset - start : offset - start + size]

    def _fetch(self, offset: int, size: int) -> bytes:
        entry = self._version()
        size = min(size, entry.size - offset)
        try:
            data = self._download(offset, size)
        except Exception as error:
            # A range past the end of a new, shorter version fails in many ways.
            if not isinstance(error, ConnectionError | TimeoutError | CancelledError):
                self._require_unchanged(entry)
            raise
        self._require_unchanged(entry)
        if len(data) != size:
            raise InternalError(
                f"{self.uri} has {entry.size} bytes, but {size} at {offset} read as {len(data)}"
            )
        return data

    def _download(self, offset: int, size: int) -> bytes:
        name = self._storage.name(self._path)
        return bytes(self._storage.client.cat_file(name, start=offset, end=offset + size))

    def _require_unchanged(self, entry: Entry) -> None:
        try:
            if self._storage.look_up(self._path).signature != entry.signature:
                raise changed(self.uri)
        except (AbortedError, FileNotFoundError):
            self._storage.forget(self._path)
            raise


class StreamReader(RangeReader):
    """Keeps an archive's member open, since each new range would decompress it from the start."""

    _stream: Any = None

    def __init__(
        self, storage: "ReadableStorage", path: str, archive_lock: "threading.RLock"
    ) -> None:
        super().__init__(storage, path, storage.file_entry(path))
        self._archive_lock = archive_lock

    def _download(self, offset: int, size: int) -> bytes:
        return stalls.request(self._read_member, offset, size)

    def _read_member(self, offset: int, size: int) -> bytes:
        with self._archive_lock:
            if self._stream is None:
                self._stream = self._storage.filesystem.open(self._storage.name(self._path), "rb")
            self._stream.seek(offset)
            return bytes(self._stream.read(size))

    def drop(self) -> None:
        # If another read holds the archive, and may have stalled, the collector closes this.
        if self._stream is not None and self._archive_lock.acquire(blocking=False):
            try:
                self._stream.close()
            finally:
                self._archive_lock.release()
