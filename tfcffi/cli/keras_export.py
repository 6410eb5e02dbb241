"""The child process of `tfcffi convert`. Its arguments are the model, the export and an error file.

This is the only code in tfcffi that imports Keras, and so TensorFlow's Python.
"""

import importlib
import re
import sys
from pathlib import Path

# Before this release, safe mode did not cover .h5 files, and could be bypassed in .keras files.
_OLDEST_KERAS = (3, 12)


def export(source: str, folder: str) -> None:
    """Load a Keras model without running any Python that it holds, and export it."""
    try:
        keras = importlib.import_module("keras")
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}; run `pip install --upgrade keras`") from None
    if tuple(map(int, re.findall(r"\d+", keras.__version__)[:2])) < _OLDEST_KERAS:
        raise ImportError(
            f"the safe mode of Keras {keras.__version__} has known holes; "
            "run `pip install --upgrade keras`"
        )
    model = keras.saving.load_model(source, compile=False, safe_mode=True)
    model.export(folder, format="tf_saved_model", verbose=False)


if __name__ == "__main__":
    try:
        export(*sys.argv[1:3])
    except Exception as error:
        message = re.sub(r"\x1b\[\d+m", "", str(error))  # Keras puts parts of a message in bold.
        Path(sys.argv[3]).write_text(f"{type(error).__name__}: {message[:800]}", errors="replace")
        sys.exit(1)
