"""Chooses the calls of WriteFile that an atomic op replaces.

A graph keeps the runtime's own op, so that it can be exported. The pipeline replaces that in the
copy that runs.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import Operand
from tfcffi.files import uris


def may_be_local(filename: object) -> bool:
    """Return False only for a URI on another scheme, whose filesystem has its own way to write."""
    return not isinstance(filename, str | bytes) or uris.split_scheme(filename)[0] in ("", "file")


def atomic_write_op() -> Any:
    """Return the replacement. It is a Python op, so it is defined in a higher layer."""
    return importlib.import_module("tfcffi.extend.write_file_op").write_file_op()


def write_atomically(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """Guard an eager WriteFile on this machine, so that a failure leaves the old file whole."""
    scope = current_scope()
    is_eager = scope.is_eager and all(x.has_value for x in inputs if isinstance(x, Operand))
    is_remote = "/job:" in scope.settings.device and "/job:localhost" not in scope.settings.device
    if is_eager and not is_remote and may_be_local(inputs[0]):
        return apply(atomic_write_op(), inputs)
    return apply(op, inputs)
