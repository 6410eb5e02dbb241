"""LoadOptions: how a SavedModel was asked to load. Importing this does not load the runtime."""

import dataclasses
import math
import os
from typing import Any

from tfcffi.errors import InvalidArgumentError, NotFoundError
from tfcffi.installation import install_command, openvino_library

_HOW_TO_INSTALL = f"Run {install_command('fast')}, with Python 3.11 or newer"
ENGINES = ("tensorflow", "openvino")
PRECISIONS = ("float32", "bfloat16")


def local_folder(cache: str | os.PathLike[str]) -> str:
    """Return the `cache` argument as an absolute path, so that `chdir` cannot affect it."""
    folder = os.fsdecode(cache) if isinstance(cache, str | bytes | os.PathLike) else ""
    if not folder or "://" in folder:
        raise InvalidArgumentError(f"`cache` is the path of a local folder, got {cache!r}")
    folder = os.path.join(os.getcwd(), os.path.expanduser(folder))
    if os.path.isfile(folder):
        raise InvalidArgumentError(f"`cache` must be a folder, but {folder} is a file")
    return folder


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """The arguments of `SavedModel` that have the same names."""

    tags: Any
    optimize: bool
    engine: str | None
    precision: str
    cache: str | None
    timeout: float | None
    intra_op_threads: int | None
    config: Any

    def __post_init__(self) -> None:
        if self.engine is not None and self.engine not in ENGINES:
            raise InvalidArgumentError(f"`engine` is one of {ENGINES}, got {self.engine!r}")
        if not isinstance(self.precision, str) or self.precision not in PRECISIONS:
            raise InvalidArgumentError(
                f"`precision` is one of the strings {PRECISIONS}, got {self.precision!r}"
            )
        needs_openvino = self.engine == "openvino" or self.precision != "float32"
        if not self.optimize and (needs_openvino or self.cache is not None):
            raise InvalidArgumentError("`engine`, `precision` and `cache` need `optimize=True`")
        if needs_openvino and self.engine == "tensorflow":
            raise InvalidArgumentError(f"Only OpenVINO has precision={self.precision!r}")
        if needs_openvino and openvino_library() is None:
            raise NotFoundError(f"OpenVINO 2026.5 or newer is not installed. {_HOW_TO_INSTALL}")
        if self.timeout is not None and not self.timeout > 0:
            raise InvalidArgumentError(
                f"A timeout is a positive number of seconds, got {self.timeout}"
            )

    @property
    def why_not_openvino(self) -> str | None:
        """The reason that these options leave everything to the runtime, if they do."""
        if not self.optimize:
            return "optimize=True was not given"
        if self.engine == "tensorflow":
            return 'engine="tensorflow" was given'
        if openvino_library() is None:
            return f"the extra `fast` is not installed. {_HOW_TO_INSTALL}"
        return None

    @property
    def timeout_ms(self) -> int:
        """The timeout in milliseconds, where 0 means no limit."""
        return math.ceil(self.timeout * 1000) if self.timeout and self.timeout < 1e9 else 0
