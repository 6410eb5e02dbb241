"""Finds the installed TensorFlow wheel without importing it."""

import functools
import importlib.util
import os
from pathlib import Path

OVERRIDE_VARIABLE = "TFCFFI_TENSORFLOW_DIR"
REMEDY = (
    "Run `pip install tensorflow` (or tensorflow-cpu, 2.18 or newer), "
    f"or set {OVERRIDE_VARIABLE} to the `tensorflow` folder of an installed wheel."
)


@functools.cache
def tensorflow_directory() -> Path:
    """The `tensorflow` package folder that holds the shared libraries."""
    if override := os.environ.get(OVERRIDE_VARIABLE):
        return Path(override).absolute()
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ImportError(f"tfcffi needs TensorFlow's libraries and found none. {REMEDY}")
    return Path(spec.origin).parent
