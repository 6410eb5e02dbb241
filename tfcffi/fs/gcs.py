"""Google Cloud Storage, on gcsfs."""

import contextlib
import os
from typing import Any

from tfcffi.errors import AbortedError, DataLossError, InvalidArgumentError
from tfcffi.fs.blocks import BlockCache
from tfcffi.fs.expiring import ExpiringCache
from tfcffi.fs.extras import require
from tfcffi.fs.objects import ObjectStorage
from tfcffi.fs.paths import parse_gcs_path
from tfcffi.fs.readers import Reader
from tfcffi.fs.registry import register
from tfcffi.fs.writers import Writer

_MB = 1 << 20


def _setting(name: str, default: int) -> int:
    """An environment variable's value. As in TensorFlow, anything but a count is ignored."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else default


class GCS(ObjectStorage):
    """Google Cloud Storage. Making one registers it, as gcs:// since the runtime keeps gs://.

    Args:
        scheme: The scheme to register.
        block_cache: By default, as the GCS_READ_CACHE_* variables say.
        stat_cache: By default, as the GCS_STAT_CACHE_* variables say.
        append_mode: "rewrite" uploads the whole file at each flush, and "compose" only the new
            bytes. By default it is "compose" if GCS_APPEND_MODE says so.
        **options: For `gcsfs.GCSFileSystem`, such as `token`, `project` and `endpoint_url`.
    """

    directory_suffix = "/"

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
        self.can_extend = (append_mode or os.environ.get("GCS_APPEND_MODE")) == "compose"
        self.read_ahead = _setting("GCS_READ_CACHE_BLOCK_SIZE_MB", 64) * _MB
        block_cache = block_cache or BlockCache(
            self.read_ahead,
            _setting("GCS_READ_CACHE_MAX_SIZE_MB", 0) * _MB,
            _setting("GCS_READ_CACHE_MAX_STALENESS", 0),
        )
        stat_cache = stat_cache or ExpiringCache(
            _setting("GCS_STAT_CACHE_MAX_AGE", 5), _setting("GCS_STAT_CACHE_MAX_ENTRIES", 1024)
        )
        filesystem = client(**{"use_listings_cache": False, "consistency": "size", **options})
        super().__init__(scheme, filesystem, block_cache, stat_cache)
        register(scheme, self)

    def open_reader(self, path: str) -> Reader:
        parse_gcs_path(f"gcs:/{path}")
        return super().open_reader(path)

    def open_writer(self, path: str, append: bool = False) -> Writer:
        parse_gcs_path(f"gcs:/{path}")
        return super().open_writer(path, append)

    def extend(self, local: str, path: str, size: int) -> None:
        draft = self._new_draft(path)
        name, tail = self.name(path), self.name(draft)
        try:
            self.upload(local, draft)
            if self.look_up(path).size != size:
                raise AbortedError(f"{self.uri(path)} was changed while it was open for appending")
            self.client.merge(name, [name, tail])
        finally:
            with contextlib.suppress(Exception):
                self.client.rm_file(tail)
        # gcsfs repeats a request whose reply was lost, which would add the bytes twice.
        if self.look_up(path).size != size + os.path.getsize(local):
            raise DataLossError(f"{self.uri(path)} has an unexpected size after appending")
