"""Replacing a local file all at once."""

import contextlib
import os
import shutil
import weakref

from tfcffi.capi import process

DRAFT_PREFIX = ".tfcffi-draft-"


def draft_beside(path: str) -> str:
    """An unused name in the same directory as `path`."""
    return os.path.join(os.path.dirname(path), DRAFT_PREFIX + os.urandom(8).hex())


class Draft:
    """A file called `name` that takes the place of `path` when a `with` block ends well."""

    _pending = False

    def __init__(self, path: str) -> None:
        self.name, self._process = path, os.getpid()
        if os.path.exists(path) and not os.path.isfile(path):  # Such as a pipe or a device.
            return
        self._target = os.path.realpath(path)
        self.name, self._pending = draft_beside(self._target), True
        _drafts.add(self)
        try:
            open(self.name, "xb").close()
            with contextlib.suppress(FileNotFoundError):
                os.close(os.open(self._target, os.O_WRONLY))  # A read-only file must refuse.
                shutil.copymode(self._target, self.name)
        except BaseException:
            self.discard()
            raise

    def publish(self) -> None:
        """Move the draft into place, unless that is done."""
        if self._pending:
            os.replace(self.name, self._target)
            self._pending = False

    def discard(self) -> None:
        """Delete the draft, unless it was published or belongs to the parent of this fork."""
        if self._pending and self._process == os.getpid():
            with contextlib.suppress(OSError):
                os.remove(self.name)

    __del__ = discard

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if failure is None:
                self.publish()
        finally:
            self.discard()


def _discard_unfinished() -> None:
    for draft in list(_drafts):
        draft.discard()


_drafts: weakref.WeakSet[Draft] = weakref.WeakSet()
process.before_exit(_discard_unfinished, last=True)
