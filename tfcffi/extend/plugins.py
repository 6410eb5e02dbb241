"""Loads plugins: pluggable devices, and the optimiser that runs graph passes."""

import os
import subprocess
import sys
import threading

from tfcffi.capi import lib
from tfcffi.core.status import checked
from tfcffi.core.text import c_string
from tfcffi.errors import InvalidArgumentError

_TRIAL = """
import os, sys
sys.path[:] = sys.argv[1].split(os.pathsep)
from tfcffi.extend.plugins import load_unchecked
for path in sys.argv[2:]:
    load_unchecked(path)
"""
_loaded: list[str] = []
_lock = threading.RLock()


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Load a pluggable device's library, whose devices appear in contexts and sessions made later.

    The runtime aborts on a plugin that fails to start, so it is first tried in another process.
    """
    c_string(path)
    os.stat(path)
    load(os.path.realpath(os.fsdecode(path)), is_trusted=False)


def load(path: str, is_trusted: bool) -> None:
    """Load a plugin once. Even a trusted one can clash with those before it."""
    with _lock:
        if path in _loaded:
            return
        if _loaded or not is_trusted:
            _try_elsewhere(path)
        load_unchecked(path)
        _loaded.append(path)


def load_unchecked(path: str) -> None:
    """Hand a library to the runtime, for the life of the process."""
    library = checked(lib.TF_LoadPluggableDeviceLibrary, c_string(path))
    lib.TF_DeletePluggableDeviceLibraryHandle(library)


def _try_elsewhere(path: str) -> None:
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL, os.pathsep.join(sys.path), *_loaded, path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    if trial.returncode:
        lines = trial.stderr.strip().splitlines()
        fatal = next((at for at, line in enumerate(lines) if line.startswith("F0")), -1)
        reason = "\n".join(lines[fatal:][:3]) or f"exit code {trial.returncode}"
        beside = f" beside {', '.join(_loaded)}" if _loaded else ""
        raise InvalidArgumentError(f"The runtime cannot load the plugin {path}{beside}: {reason}")
