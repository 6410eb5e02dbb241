"""What drafts are called, and how to tell those of dead writers from those of live ones.

A local draft is locked for as long as its writer lives. Locks may not reach other machines, and
remote storage has none, so there only age tells.
"""

import contextlib
import fcntl
import functools
import os
import re
import time
from collections.abc import Callable
from stat import S_ISDIR

from tfcffi.core.caching import remember

DRAFT_PREFIX = ".tfcffi-draft-"
LONGEST_WRITE_SECONDS = 24 * 3600
_DATED = re.compile(rf"{re.escape(DRAFT_PREFIX)}\w+-([0-9]+)-\w+")
# Looking for dead drafts takes at most this share of a program's time.
_SWEEPING_SHARE = 0.01
_next_sweeps: dict[str, float] = {}


@functools.cache
def _this_machine() -> str:
    """Processes that agree on this share a kernel, and so see each other's locks."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read(8).decode()
    except OSError:
        return os.urandom(4).hex()


def draft_beside(path: str) -> str:
    """An unused name in the same directory as `path`."""
    directory = path[: path.rfind("/") + 1]
    return f"{directory}{DRAFT_PREFIX}{_this_machine()}-{int(time.time())}-{os.urandom(8).hex()}"


def is_expired(name: str) -> bool:
    """Whether this names a draft that was begun too long ago to be finished."""
    dated = _DATED.fullmatch(name)
    return dated is not None and time.time() - int(dated[1]) > LONGEST_WRITE_SECONDS


def lock(descriptor: int) -> bool:
    """Mark a new local draft as live. False if a sweep came first, and removed it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # Without locks, nothing is swept.
        return True
    return os.fstat(descriptor).st_nlink > 0


def unlock(descriptor: int) -> None:
    """Closing would not do, since a forked child may share the lock."""
    try:  # noqa: SIM105 (this is on the path of every write)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError:
        pass


def now_and_then(sweep: Callable[[str], None], directory: str) -> None:
    """Sweep a directory, unless that was done too recently for what it cost."""
    start = time.monotonic()
    if start >= _next_sweeps.get(directory, 0):
        with contextlib.suppress(Exception):  # Tidying must not fail a write.
            sweep(directory)
        due = start + (time.monotonic() - start) / _SWEEPING_SHARE
        remember(_next_sweeps, directory, due, 4096)


def sweep_local(directory: str) -> None:
    """Remove the drafts that dead writers left in a local directory."""
    for name in os.listdir(directory):
        if name.startswith(DRAFT_PREFIX):
            with contextlib.suppress(OSError):
                _remove_if_dead(directory, name)


def _remove_if_dead(directory: str, name: str) -> None:
    import shutil

    path = os.path.join(directory, name)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        found = os.fstat(descriptor)
        is_idle = time.time() - found.st_mtime > LONGEST_WRITE_SECONDS
        if is_idle or name.startswith(f"{DRAFT_PREFIX}{_this_machine()}-"):
            (shutil.rmtree if S_ISDIR(found.st_mode) else os.remove)(path)
    finally:
        unlock(descriptor)
        os.close(descriptor)
