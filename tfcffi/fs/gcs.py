"""Google Cloud Storage, on gcsfs."""

import contextlib
import functools
import os
from typing import Any

from tfcffi.errors import AbortedError, DataLossError, InvalidArgumentError
from tfcffi.fs import schemes
from tfcffi.fs.block_cache import BlockCache
from tfcffi.fs.expiring_cache import ExpiringCache
from tfcffi.fs.object_stores import ObjectStorage
from tfcffi.fs.paths import parse_gcs_path
from tfcffi.fs.readers import Reader
from tfcffi.fs.writers import UploadWriter, Writer
from tfcffi.installation import require

_MB = 1 << 20


def _setting(name: str, default: int) -> int:
    """Read an environment variable. As in TensorFlow, anything but a whole number is ignored."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else default


class _GcsStorage(ObjectStorage):
    directory_suffix = "/"
    composes = False

    def open_reader(self, path: str) -> Reader:
        parse_gcs_path(f"gcs:/{path}")
        return super().open_reader(path)

    def open_writer(self, path: str, append: bool = False) -> Writer:
        parse_gcs_path(f"gcs:/{path}")
        if not self.composes:
            return super().open_writer(path, append)
        old_size = self._size_to_replace(path)
        invalidate, upload, compose = (
            functools.partial(step, path) for step in (self.invalidate, self.upload, self._compose)
        )
        return UploadWriter(
            self.uri(path), invalidate, upload, compose, old_size if append else None
        )

    def _compose(self, path: str, local_path: str, size: int) -> None:
        """Add a local file to the end of an object that has `size` bytes."""
        temporary = self._temporary_beside(path)
        try:
            self.upload(temporary, local_path)
            if self.look_up(path).size != size:
                raise AbortedError(f"{self.uri(path)} was changed while it was open for appending")
            self.client.merge(self.name(path), [self.name(path), self.name(temporary)])
        finally:
            with contextlib.suppress(Exception):
                self._remove_file(temporary)
        # gcsfs repeats a request whose reply was lost, which would add the bytes twice.
        if self.look_up(path).size != size + os.path.getsize(local_path):
            raise DataLossError(f"{self.uri(path)} has an unexpected size after appending")


class GCS:
    """Registers Google Cloud Storage as gcs://, since the runtime keeps gs:// for itself.

    The object has the attributes `scheme`, `block_cache`, `stat_cache` and gcsfs's `filesystem`.

    Args:
        scheme: The scheme to register.
        block_cache: Keeps contents in memory. The GCS_READ_CACHE_* variables set the default.
        stat_cache: Keeps sizes and times. The GCS_STAT_CACHE_* variables set the default.
        append_mode: "rewrite" uploads the whole file at each flush, and "compose" only the new
            bytes. The default is "rewrite", unless GCS_APPEND_MODE is "compose".
        **options: For `gcsfs.GCSFileSystem`, such as `token`, `project` and `endpoint_url`.

    Raises:
        AlreadyExistsError: The scheme is taken.

    Example:
        >>> tfc.fs.GCS(project="my-project")  # doctest: +SKIP
        >>> model = tfc.SavedModel("gcs://my-bucket/models/ranker")  # doctest: +SKIP
        >>> tfc.fs.parse_gcs_path("gcs://my-bucket/models/ranker")
        ('my-bucket', 'models/ranker')
    """

    def __init__(
        self,
        *,
        scheme: str = "gcs",
        block_cache: BlockCache | None = None,
        stat_cache: ExpiringCache | None = None,
        append_mode: str | None = None,
        **options: Any,
    ) -> None:
        if append_mode not in (None, "rewrite", "compose"):
            raise InvalidArgumentError(
                f'append_mode is "rewrite" or "compose", not {append_mode!r}'
            )
        # gcsfs would probe the machine's metadata server, and has no argument to stop it.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        client = require("gcsfs.core", "gcs").GCSFileSystem
        block_size = _setting("GCS_READ_CACHE_BLOCK_SIZE_MB", 64) * _MB
        self.scheme = scheme
        self.block_cache = block_cache or BlockCache(
            block_size,
            _setting("GCS_READ_CACHE_MAX_SIZE_MB", 0) * _MB,
            _setting("GCS_READ_CACHE_MAX_STALENESS", 0),
        )
        self.stat_cache = stat_cache or ExpiringCache(
            _setting("GCS_STAT_CACHE_MAX_AGE", 5), _setting("GCS_STAT_CACHE_MAX_ENTRIES", 1024)
        )
        self.filesystem = client(**{"use_listings_cache": False, "consistency": "size", **options})
        self._storage = _GcsStorage(scheme, self.filesystem, self.block_cache, self.stat_cache)
        self._storage.max_read_ahead = block_size
        self._storage.composes = (append_mode or os.environ.get("GCS_APPEND_MODE")) == "compose"
        schemes.serve(scheme, self._storage)
