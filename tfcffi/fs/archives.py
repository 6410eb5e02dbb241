"""Zip and tar files."""

import posixpath
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NoReturn

from tfcffi.errors import NotFoundError, PermissionDeniedError
from tfcffi.fs.entries import Entry, entry_of
from tfcffi.fs.paths import lineage, translate_name
from tfcffi.fs.readers import Reader, StreamReader
from tfcffi.fs.storage import Storage

_DIRECTORY = {"type": "directory"}


class ArchiveStorage(Storage):
    """Read-only, since a member cannot be replaced. Members share one file, so reads take turns."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lock = threading.RLock()
        # Members may be spelled "./a", as `tar -C folder .` does, or "/a".
        self._members: dict[str, Mapping[str, Any]] = {"/": _DIRECTORY}
        self._children: dict[str, set[str]] = defaultdict(set)
        self.filesystem.exists("")  # This fills `dir_cache`.
        for name, info in self.filesystem.dir_cache.items():
            path = translate_name(f"/{name}")
            self._members[path] = info
            for each in lineage(path):
                self._members.setdefault(each, _DIRECTORY)
                self._children[posixpath.dirname(each)].add(each)

    def _member(self, path: str) -> Mapping[str, Any]:
        if path not in self._members:
            raise NotFoundError(f"{self.uri(path)} is not in the archive")
        return self._members[path]

    def name(self, path: str) -> str:
        return str(self._member(path)["name"])

    def look_up(self, path: str) -> Entry:
        return entry_of(self._member(path))

    def children(self, path: str) -> dict[str, bool]:
        self.require_directory(path)
        inside = self._children[path]
        return {posixpath.basename(each): self.look_up(each).is_directory for each in inside}

    def open_reader(self, path: str) -> Reader:
        return StreamReader(self, path, self._lock)

    def _refuse(self, path: str, *details: Any, **options: Any) -> NoReturn:
        raise PermissionDeniedError(f"{self.uri(path)} is in an archive, which is read-only")

    open_writer = rename = copy = _make_directory = _remove_file = _remove_directory = _refuse  # type: ignore[assignment]
