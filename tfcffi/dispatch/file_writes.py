"""Chooses the calls of file ops that Python ops replace or wrap, so that no failure goes unseen.

A graph keeps the runtime's own ops, so that it can be exported. The pipeline changes them in the
copy that runs.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import Operand
from tfcffi.files import backends, uris

RECORD_WRITERS = "DatasetToTFRecord ExperimentalDatasetToTFRecord"


def may_be_local(filename: object) -> bool:
    """Return False only for a URI on another scheme, whose filesystem has its own way to write."""
    return not isinstance(filename, str | bytes) or uris.split_scheme(filename)[0] in ("", "file")


def atomic_write_op() -> Any:
    """Return the replacement. It is a Python op, so it is defined in a higher layer."""
    return importlib.import_module("tfcffi.extend.write_file_op").write_file_op()


def record_file_ops() -> Any:
    """Return the Python ops that go before and after a record writer."""
    return importlib.import_module("tfcffi.fs.unclosed_files").python_ops()


def pattern_check_op() -> Any:
    """Return the Python op that goes before MatchingFiles."""
    return importlib.import_module("tfcffi.extend.pattern_check_op").pattern_check_op()


def write_atomically(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """Guard an eager WriteFile on this machine, so that a failure leaves the old file whole."""
    if _runs_here_now(inputs) and may_be_local(inputs[0]):
        return apply(atomic_write_op(), inputs)
    return apply(op, inputs)


def write_records_atomically(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """Guard a record writer, which never closes its file and so would miss a failure at the end.

    A graph gets the guard now only if it may write to a registered scheme. The pipeline adds it
    later to any other, but not in a context that is connected to a cluster.
    """
    is_needed = _runs_here_now(inputs)
    if not (is_needed or backends.registered):
        return apply(op, inputs)
    guard = importlib.import_module("tfcffi.fs.unclosed_files").apply_and_close
    return guard(op, inputs, apply, registered_only=not is_needed)


def check_patterns(op: Any, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """Guard an eager MatchingFiles on this machine, so that it cannot leave out a directory."""
    if _runs_here_now(inputs) and may_be_local(inputs[0]):
        inputs = [pattern_check_op()(inputs[0])]
    return apply(op, inputs)


def _runs_here_now(inputs: Sequence[Any]) -> bool:
    """Return whether an op runs eagerly in this process, which is where Python ops exist."""
    scope = current_scope()
    is_eager = scope.is_eager and all(x.has_value for x in inputs if isinstance(x, Operand))
    is_remote = "/job:" in scope.settings.device and "/job:localhost" not in scope.settings.device
    return is_eager and not is_remote and not _may_be_forwarded(inputs)


def _may_be_forwarded(inputs: Sequence[Any]) -> bool:
    """Return whether a device of a connected context may pass an op on to a worker."""
    settings = current_scope().settings
    keys = [x.dispatch_key for x in inputs if hasattr(x, "dispatch_key")]
    contexts = [key.context for key in keys if key.backend]
    if settings.device and "/device:CPU" not in settings.device:
        contexts.append(settings.context)
    return any(context and context.connection for context in contexts)
