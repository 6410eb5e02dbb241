"""Makes DatasetToTFRecord atomic, although its kernel never closes the file that it writes.

The runtime destroys that file in the same way whether the dataset succeeded or failed, and ignores
any error. So one op gives the kernel a temporary name to write to, and a second op, which runs only
if the kernel succeeded, commits the file under its real name. Being ops, they work in graphs too.

On a registered scheme, the temporary name leads to a Writer that is kept open. For a local file it
is the name of a PipedFile's pipe.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.capi import process
from tfcffi.core import dtypes
from tfcffi.core.conversion import Array
from tfcffi.dispatch import scope
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.values import as_value
from tfcffi.errors import AbortedError
from tfcffi.files import backends, error_codes, temporary_names, uris
from tfcffi.fs.piped_files import PipedFile
from tfcffi.fs.writers import Writer
from tfcffi.graph.operation import Output

# Nothing reports that a graph has failed, so a file that is not committed in time is discarded.
_MAX_WAIT_SECONDS = 60.0
_MAX_UNCOMMITTED, _MAX_UNOPENED = 64, 4096
targets: dict[str, str] = {}  # The real URI of each temporary one that no kernel has opened yet.
_uncommitted: dict[str, tuple[float, Writer]] = {}
_piped: dict[str, PipedFile] = {}
_lock = threading.RLock()


def apply_and_close(
    op: Any, inputs: Sequence[Any], apply: Callable[..., Any], *, registered_only: bool
) -> Any:
    """Apply an op that writes the file named by its second input, and commit that on success.

    With `registered_only`, the op is applied as it is if its file is known to be on no registered
    scheme, so that a graph can still be exported.
    """
    builder = scope.current_scope()
    for value in inputs:
        if builder.is_eager and isinstance(value, Output):
            builder = value.scope_for(builder)
    with scope.using(builder):
        target = as_value(inputs[1], dtypes.string)
        if registered_only:
            known = target.constant_value() if isinstance(target, Output) else target.numpy()
            if known is not None and not _is_registered(known):
                return apply(op, [inputs[0], target, *inputs[2:]])
        temporary_name_op, commit_op = python_ops()
        temporary = temporary_name_op(target)
        try:
            written = builder.apply(op, [inputs[0], temporary, *inputs[2:]], "uncommitted")
            after = written.graph.control_dependencies([written]) if written else None
            with after or contextlib.nullcontext():
                # This node gets the caller's name, so that running it by name commits the file.
                return apply(commit_op, [temporary, target])
        except BaseException:
            with contextlib.suppress(Exception):  # A queued or symbolic name may have no value.
                _take(os.fsdecode(temporary.item())).abandon()
            raise


@functools.cache
def python_ops() -> tuple[Op, Op]:
    """Return the op that gives a temporary name for a target, and the op that commits it."""
    from tfcffi.extend.python_ops import define_op

    process.before_exit(_abandon_piped_files, last=True)
    name_op, commit_op = "TfcffiTemporaryFileName", "TfcffiCommitFile"
    target, temporary = "target: string", "temporary: string"
    define_op(name_op, inputs=[target], outputs=[temporary], stateful=True)(_temporary_name)
    define_op(commit_op, inputs=[temporary, target], stateful=True)(_commit)
    return Op(name_op), Op(commit_op)


def _is_registered(uri: Array) -> bool:
    is_text = uri.shape == () and isinstance(uri.item(), bytes)
    return is_text and uris.split_scheme(uri.item())[0] in backends.registered


def _temporary_name(target: Array) -> Array | bytes:
    if target.ndim:  # The kernel reports this mistake.
        return target
    _discard_overdue()
    uri = os.fsdecode(target.item())
    if uri in targets or uri in _piped:  # The op was guarded in its graph and by the pipeline.
        return target
    if _is_registered(target):
        temporary = temporary_names.beside(uri)
        targets[temporary] = uri
    elif path := uris.local_path(uri):
        with error_codes.translated(uri):
            file = PipedFile(uri, path)
        temporary = file.pipe_name
        _piped[temporary] = file
    else:
        return target
    return os.fsencode(temporary)


def _commit(temporary: Array, target: Array) -> None:
    if temporary.item() != target.item():
        writer = _take(os.fsdecode(temporary.item()))
        try:
            with error_codes.translated(writer.uri):
                writer.close()
        finally:
            writer.abandon()


def keep_until_committed(temporary: str, writer: Writer) -> None:
    """Keep a file open after its kernel has finished, until it is known to have succeeded."""
    with _lock:
        _uncommitted[temporary] = time.monotonic(), writer
    _discard_overdue()


def _take(temporary: str) -> Writer | PipedFile:
    with _lock:
        if temporary in _piped:
            return _piped.pop(temporary)
        if temporary not in _uncommitted:
            raise AbortedError("A finished file waited too long to be stored; write it again")
        return _uncommitted.pop(temporary)[1]


def _discard_overdue() -> None:
    with _lock:
        for temporary in list(targets)[:-_MAX_UNOPENED]:
            targets.pop(temporary, None)
        idle = [(since, temporary) for temporary, (since, _) in _uncommitted.items()]
        idle += [
            (since, name) for name, file in _piped.copy().items() if (since := file.idle_since)
        ]
        for newer, (since, temporary) in enumerate(sorted(idle, reverse=True)):
            if newer >= _MAX_UNCOMMITTED or time.monotonic() - since > _MAX_WAIT_SECONDS:
                _take(temporary).abandon()


def _abandon_piped_files() -> None:
    with _lock:
        while _piped:
            _piped.popitem()[1].abandon()
