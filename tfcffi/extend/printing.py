"""Sends what the runtime prints to `logging`."""

import functools
import logging
import sys
import threading

from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Pointer
from tfcffi.core.text import from_c_string
from tfcffi.errors import DTypeError


class PrintRoute:
    """A destination for printed text, until `remove()` or the end of its `with` block."""

    def __init__(self, logger: logging.Logger, level: int) -> None:
        self.logger, self.level = logger, level

    def remove(self) -> None:
        """Go back to the route before this one, or to standard error. Repeating this is safe."""
        with _lock:
            _routes[:] = [each for each in _routes if each is not self]

    def __enter__(self) -> "PrintRoute":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


_routes: list[PrintRoute] = []
_lock = threading.RLock()


def route_prints(
    logger: logging.Logger | str = "tfcffi.print", level: int = logging.INFO
) -> PrintRoute:
    """Send the output of PrintV2 (`tf.print` in a model) and of device placement to a logger.

    This applies to all threads.

    Args:
        logger: A logger, or its name.
        level: The level to log at.

    Returns:
        An object that undoes this when you call its `remove()`, or when its `with` block ends.

    Example:
        >>> import logging, sys
        >>> logger = logging.Logger("model")
        >>> logger.addHandler(logging.StreamHandler(sys.stdout))
        >>> with tfc.route_prints(logger):
        ...     ops.PrintV2("step 1")
        step 1
    """
    if isinstance(logger, str):
        logger = logging.getLogger(logger)
    if not isinstance(logger, logging.Logger | logging.LoggerAdapter) or not isinstance(level, int):
        raise DTypeError(f"Expected a logger or its name, and a level; got {logger!r}, {level!r}")
    route = PrintRoute(logger, level)
    with _lock:
        _listen()
        _routes.append(route)
    return route


@functools.cache
def _listen() -> None:
    lib.TF_RegisterLogListener(lib.tfcffi_route_print)


@ffi.def_extern()  # type: ignore[untyped-decorator]
def tfcffi_route_print(pointer: Pointer) -> None:
    text = from_c_string(pointer)
    match _routes[-1:]:
        case [route]:
            route.logger.log(route.level, "%s", text.removesuffix("\n"))
        case _:  # A listener cannot be unregistered, and is not told which stream was meant.
            print(text, end="", file=sys.stderr, flush=True)
