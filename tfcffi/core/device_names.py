"""Device names, such as "CPU:1" and "/job:worker/task:0/device:CPU:0"."""

import functools
import re

from tfcffi.errors import DTypeError, InvalidArgumentError

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_NUMBER = r"\d{1,9}|\*"
_PARTS = {
    "job": re.compile(rf"job:({_NAME})"),
    "replica": re.compile(rf"replica:({_NUMBER})"),
    "task": re.compile(rf"task:({_NUMBER})"),
    "device": re.compile(
        rf"(?:device:)?(?!(?:job|replica|task|device)\b)({_NAME}(?::(?:{_NUMBER}))?)"
    ),
}


def parts(name: str) -> dict[str, str]:
    """Return the job, replica, task and device that a name gives, each as text."""
    found = {}
    for piece in filter(None, name.split("/")):
        for key, pattern in _PARTS.items():
            if match := pattern.fullmatch(piece):
                is_lowercase_type = key == "device" and match[1].startswith(("cpu", "gpu"))
                found[key] = match[1].upper() if is_lowercase_type else match[1]
                break
        else:
            raise InvalidArgumentError(
                f'{name!r} is not a device name like "CPU:0" or "/job:worker/task:1/device:CPU:0"'
            )
    return found


@functools.lru_cache(maxsize=1024)
def type_of(name: str) -> str:
    """Return the type of device that a name gives, such as "GPU", or "" if it gives none."""
    return parts(name).get("device", "").partition(":")[0]


def merge(outer: str, inner: object) -> str:
    """Return the canonical name of `inner`, taking the parts that it leaves out from `outer`.

    `inner` is a name, or an object with one in `.name`, such as an item of `Context.devices()`.
    """
    name = getattr(inner, "name", inner)
    if not isinstance(name, str):
        raise DTypeError(f"Expected a device name, got {type(inner).__name__}")
    return _merge(outer, name)


@functools.lru_cache(maxsize=1024)
def _merge(outer: str, inner: str) -> str:
    merged = parts(outer) | parts(inner)
    return "".join(f"/{key}:{merged[key]}" for key in _PARTS if key in merged)
