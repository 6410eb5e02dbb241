"""Finds the installed dependencies, and says how to install those that are missing.

The wheels of TensorFlow and OpenVINO are found without being imported.
"""

import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

OVERRIDE_VARIABLE = "TFCFFI_TENSORFLOW_DIR"
OLDEST_OPENVINO = 2650  # Release 2026.5.0, as the names of its libraries spell it.
REMEDY = (
    "Run `pip install tensorflow` (or tensorflow-cpu, 2.18 or newer), "
    f"or set {OVERRIDE_VARIABLE} to the `tensorflow` folder of an installed wheel."
)


def install_command(extra: str) -> str:
    """Return the command that adds an extra.

    pip takes the list of packages from the tfcffi that is installed, so this works whether that
    came from a wheel, a checkout or a git URL.
    """
    return f"`pip install 'tfcffi[{extra}]'`"


def require(module: str, extra: str = "fs") -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}. Install it with {install_command(extra)}."
        raise ModuleNotFoundError(message, name=error.name) from error


@functools.cache
def tensorflow_directory() -> Path:
    """The `tensorflow` package folder that holds the shared libraries."""
    if override := os.environ.get(OVERRIDE_VARIABLE):
        return Path(override).absolute()
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ImportError(f"tfcffi needs TensorFlow's libraries and found none. {REMEDY}")
    return Path(spec.origin).parent


@functools.cache
def openvino_library() -> Path | None:
    """The C library in OpenVINO's wheel, or None if no release that is new enough is installed.

    The `openvino` package must never be imported, because it reports usage to its makers.
    """
    spec = importlib.util.find_spec("openvino")
    if spec is not None and spec.origin is not None:
        for path in Path(spec.origin).parent.glob("libs/libopenvino_c.so.[0-9]*"):
            if int(path.suffix[1:]) >= OLDEST_OPENVINO:
                return path
    return None
