"""Caches the contents of files in memory, in aligned blocks."""

import operator
import threading
import time
import weakref
from collections.abc import Callable, Hashable, MutableMapping

from tfcffi.errors import InternalError, OutOfRangeError
from tfcffi.fs.expiring_cache import require_not_negative
from tfcffi.installation import require

Fetch = Callable[[int, int], bytes]

_MAX_FILES = 1 << 18
_PRUNE_SECONDS = 1.0


class _File:
    """One version of a file. Blocks are keyed by this object, so versions never mix."""

    def __init__(self, name: Hashable, signature: Hashable) -> None:
        self.name, self.signature = name, signature
        self.starts: set[int] = set()
        self.first_loaded = 0.0


class BlockCache:
    """Keeps the most recently used blocks of files in memory. Pass one to `register` or `GCS`.

    Readers that want the same block at the same time share one fetch.

    Args:
        block_size: The bytes in a block, at most `max_bytes`. 0 turns the cache off.
        max_bytes: The most bytes that are kept. 0 turns the cache off.
        max_staleness: The seconds after which a file's blocks are dropped. 0 sets no limit.
        clock: Gives the time in seconds.

    Example:
        >>> cache = tfc.fs.BlockCache(block_size=4, max_bytes=64)
        >>> fetch = lambda offset, size: b"hello world"[offset : offset + size]
        >>> cache.read("greeting", 0, 2, fetch), cache.read("greeting", 2, 2, fetch)
        (b'he', b'll')
        >>> cache.fetches, cache.size
        (1, 4)
    """

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        require_not_negative(
            block_size=block_size, max_bytes=max_bytes, max_staleness=max_staleness
        )
        self.max_bytes, self.max_staleness = operator.index(max_bytes), max_staleness
        self.block_size = min(operator.index(block_size), max_bytes)
        self.fetches = 0
        """How many times a read has had to call its `fetch`."""
        self._clock = clock
        self._blocks = require("cachetools").LRUCache(max_bytes, getsizeof=len)
        self._files = require("cachetools").LRUCache(_MAX_FILES)
        self._block_locks: MutableMapping[Hashable, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        if self.enabled and max_staleness:
            threading.Thread(
                target=_keep_pruning, args=[weakref.ref(self)], name="tfcffi-prune", daemon=True
            ).start()

    @property
    def enabled(self) -> bool:
        """Whether the cache is on."""
        return self.block_size > 0

    @property
    def size(self) -> int:
        """The number of bytes in the cache now."""
        return int(self._blocks.currsize)

    def read(
        self, name: Hashable, offset: int, size: int, fetch: Fetch, signature: Hashable = None
    ) -> bytes:
        """Read part of a file, fetching the blocks that are not cached.

        Args:
            name: Identifies the file.
            offset: Where to start.
            size: How many bytes to read.
            fetch: Takes an offset and a size, and returns those bytes, or fewer at the file's end.
            signature: Identifies the file's version, and is checked as by `validate`.

        Returns:
            The bytes, which are fewer than `size` only at the file's end.

        Raises:
            OutOfRangeError: The offset is at or past the file's end.
        """
        require_not_negative(offset=offset, size=size)
        if not size:
            return b""
        with self._lock:
            fits = self.enabled and size <= self.max_bytes
            file = self._current(name, signature) if fits else None
            self.fetches += not fits
        if file is None:
            return fetch(offset, size)
        pieces = []
        for start in range(offset - offset % self.block_size, offset + size, self.block_size):
            block = self._block(file, start, fetch)
            pieces.append(memoryview(block)[max(offset - start, 0) : offset + size - start])
            if len(block) < self.block_size:
                break
        if not pieces[0]:
            raise OutOfRangeError(f"Offset {offset} is past the end of {name}")
        return b"".join(pieces)

    def validate(self, name: Hashable, signature: Hashable) -> bool:
        """Record the signature that identifies a file's version.

        Returns:
            False if the signature has changed, in which case the file's blocks are dropped.
        """
        with self._lock:
            known = self._files.get(name)
            self._current(name, signature)
            return known is None or known.signature == signature

    def remove(self, name: Hashable) -> None:
        """Drop one file's blocks, and any that are still being fetched."""
        with self._lock:
            if name in self._files:
                self._drop_blocks(self._files.pop(name))

    def clear(self) -> None:
        """Drop every block."""
        with self._lock:
            self._files.clear()
            self._blocks.clear()

    def prune(self) -> None:
        """Drop the files that are stale. A background thread does this once a second."""
        with self._lock:
            for file in {file for file, _ in self._blocks}:
                if self._is_stale(file):
                    self._drop_blocks(file)

    def _is_stale(self, file: _File) -> bool:
        return 0 < self.max_staleness < self._clock() - file.first_loaded

    def _drop_blocks(self, file: _File) -> None:
        while file.starts:
            self._blocks.pop((file, file.starts.pop()), None)

    def _current(self, name: Hashable, signature: Hashable) -> _File:
        file: _File | None = self._files.get(name)
        if file is None or signature not in (None, file.signature):
            self.remove(name)
            file = self._files[name] = _File(name, signature)
        elif self._is_stale(file):
            self._drop_blocks(file)
        return file

    def _block(self, file: _File, start: int, fetch: Fetch) -> bytes:
        with self._lock:
            block_lock = self._block_locks.setdefault((file, start), threading.Lock())
        # Readers of one block take turns, so all but the first find it cached.
        with block_lock:
            with self._lock:
                block: bytes | None = self._blocks.get((file, start))
                self.fetches += block is None
            return block or self._store(file, start, fetch(start, self.block_size))

    def _store(self, file: _File, start: int, block: bytes) -> bytes:
        with self._lock:
            if len(block) > self.block_size or (
                len(block) < self.block_size
                and any(later > start and (file, later) in self._blocks for later in file.starts)
            ):
                self._drop_blocks(file)
                raise InternalError(f"The blocks of {file.name} are inconsistent")
            if block and self._files.get(file.name) is file:
                if not file.starts:
                    file.first_loaded = self._clock()
                file.starts.add(start)
                self._blocks[file, start] = block
        return block


def _keep_pruning(reference: "weakref.ref[BlockCache]") -> None:
    while (cache := reference()) is not None:
        cache.prune()
        del cache
        time.sleep(_PRUNE_SECONDS)
