"""Zip and tar files."""

import threading
from typing import Any, NoReturn

from tfcffi.errors import PermissionDeniedError
from tfcffi.fs.readers import Reader, StreamReader
from tfcffi.fs.storage import Storage


class ArchiveStorage(Storage):
    """Read-only, since a member cannot be replaced. Members share one file, so reads take turns."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lock = threading.RLock()

    def open_reader(self, path: str) -> Reader:
        return StreamReader(self, path, self._lock)

    def _refuse(self, path: str, *details: Any, **options: Any) -> NoReturn:
        raise PermissionDeniedError(f"{self.uri(path)} is in an archive, which is read-only")

    open_writer = rename = copy = _make_directory = _remove_file = _remove_directory = _refuse  # type: ignore[assignment]
