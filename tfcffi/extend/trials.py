"""Tries native libraries in another process, since loading one here cannot be undone."""

import os
import subprocess
import sys
from collections.abc import Sequence

from tfcffi.errors import AlreadyExistsError, InvalidArgumentError
from tfcffi.extend.kernels import python_ops

_TRIAL = """
import os, pkgutil, sys
sys.path[:] = sys.argv[1].split(os.pathsep)
from tfcffi.core.registry import op_names
for path in sys.argv[3:]:
    pkgutil.resolve_name(sys.argv[2])(path)
print("", " ".join(op_names()), sep="\\n")
"""


def try_loading(loader: str, path: str, earlier: Sequence[str] = ()) -> None:
    """Raise if `loader`, a "module:function", fails on `path` or adds an op of a taken name."""
    trial = subprocess.run(
        [sys.executable, "-c", _TRIAL, os.pathsep.join(sys.path), loader, *earlier, path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    if trial.returncode:
        lines = trial.stderr.strip().splitlines()
        fatal = next((at for at, line in enumerate(lines) if line.startswith("F0")), -1)
        reason = "\n".join(lines[fatal:][:3]) or f"exit code {trial.returncode}"
        beside = f" beside {', '.join(earlier)}" if earlier else ""
        raise InvalidArgumentError(f"The runtime cannot load {path}{beside}: {reason}")
    listing = max(map(str.split, trial.stdout.splitlines()), key=len)  # A library may print too.
    if taken := sorted(python_ops.keys() & listing):
        raise AlreadyExistsError(
            f"{path} was not loaded, since it has ops that `define_op` has defined: {taken}"
        )
