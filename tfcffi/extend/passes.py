"""graph_pass: Python functions that rewrite graphs inside the runtime's optimiser."""

import contextvars
import functools
import inspect
import threading
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.message import Message

from tfcffi import protos
from tfcffi.capi import _native, ffi, lib
from tfcffi.capi.callbacks import report
from tfcffi.capi.library import native
from tfcffi.capi.ownership import Pointer
from tfcffi.core import attrs, dtypes
from tfcffi.core.status import Status
from tfcffi.core.text import buffer_bytes, new_buffer
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.errors import DTypeError, Error, InvalidArgumentError
from tfcffi.extend import plugins
from tfcffi.extend.callback_scope import run_callback
from tfcffi.extend.pass_info import PassInfo
from tfcffi.graph import rewriting
from tfcffi.graph.graph import Graph


class GraphPass:
    """A registered graph pass, as `graph_pass` returns it.

    The pass is in effect until you call `remove()`, or until its `with` block ends.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise DTypeError(f"A graph pass is a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = getattr(function, "__name__", repr(function))
        signature = inspect.signature(function)
        names = list(signature.parameters)
        self._takes_info = names[1:2] == ["info"] or not _accepts(signature, 1)
        if not _accepts(signature, 1 + self._takes_info):
            raise DTypeError("A graph pass takes (graph_def) or (graph_def, info)")

    def __call__(self, *arguments: Any) -> Any:
        """Call the function directly."""
        return self.function(*arguments)

    def remove(self) -> None:
        """Stop using the pass. Each graph is optimised again at its next run."""
        with _lock:
            if self in _passes:
                _passes.remove(self)
                native.tfcffi_has_passes = bool(_passes)
                rewriting.changed()

    def __enter__(self) -> "GraphPass":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<GraphPass {self.name}>"


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


_passes: list[GraphPass] = []
_lock = threading.RLock()
_is_in_pass = contextvars.ContextVar("is_in_pass", default=False)


def graph_pass(function: Callable[..., Any]) -> GraphPass:
    """Register a function that rewrites each graph before a session, model or function runs it.

    Passes run in the order in which they were added, after the runtime's own rewrites. If one
    raises, so does the call that needed the graph.

    Args:
        function: Takes a GraphDef and returns one. It also gets a `PassInfo` if its second
            parameter is required or is named `info`.

    Returns:
        A GraphPass. Its `remove()`, or the end of its `with` block, takes the pass out again.

    Example:
        >>> def round_scalars_up(graph_def, info):
        ...     for node in graph_def.node:
        ...         if node.op == "Floor" and info.inputs(node.name)[0].shape == ():
        ...             node.op = "Ceil"
        ...     return graph_def
        >>> floor = tfc.function(lambda x: ops.Floor(x))
        >>> with tfc.graph_pass(round_scalars_up):
        ...     floor(tfc.tensor(1.5)).item()
        2.0
        >>> floor(tfc.tensor(1.5)).item()
        1.0
    """
    added = GraphPass(function)
    with _lock:
        # The runtime takes one optimiser for the CPU, so that one runs every pass.
        plugins.load(_native.__file__, is_trusted=True)
        _passes.append(added)
        native.tfcffi_has_passes = True
        rewriting.changed()
    return added


def _on_failure(kind: object, error: BaseException, traceback: Any) -> None:
    """Make the graph fail with a pass's exception, since the optimiser ignores a failed status.

    cffi calls this for any exception, even a Ctrl-C that is raised on entering the callback.
    """
    arguments, status = traceback.tb_frame.f_locals, Status()
    report(error, status.pointer)
    rounds = arguments["rounds"]
    rounds.failure = status.message.encode()[: len(rounds.failure) - 1]
    rewriting.changed()  # Or the next call would reuse the failed graph.
    tfcffi_optimize(rounds, arguments["graph"], arguments["item"], arguments["result"])


@ffi.def_extern(onerror=_on_failure)  # type: ignore[untyped-decorator]
def tfcffi_optimize(rounds: Pointer, graph: Pointer, item: Pointer, result: Pointer) -> None:
    passes = tuple(_passes)
    if failure := ffi.string(rounds.failure):
        rewritten = _failing_graph(buffer_bytes(graph), item, failure)
    elif passes and not rounds.passes_ran and not _is_in_pass.get():
        rounds.passes_ran = True
        rewritten = run_callback(_apply, passes, buffer_bytes(graph), item)
    else:
        return
    lib.tfcffi_move_buffer(new_buffer(rewritten), result)


def _apply(passes: tuple[GraphPass, ...], original: bytes, item: Pointer) -> bytes:
    _is_in_pass.set(True)  # A pass may run graphs of its own.
    graph_def = protos.parse(original, "GraphDef")
    cpu, info = _any_cpu_device(graph_def), PassInfo(item, graph_def)
    try:
        for graph_pass in passes:
            before = protos.serialize(graph_def, "GraphDef")
            returned = (
                graph_pass(graph_def, info) if graph_pass._takes_info else graph_pass(graph_def)
            )
            if not isinstance(returned, Message | bytes):
                raise DTypeError(
                    f"The graph pass {graph_pass.name} must return a GraphDef, "
                    f"not {type(returned).__name__}"
                )
            after = protos.serialize(returned, "GraphDef")
            graph_def = protos.parse(after, "GraphDef")
            if after != before and (fault := _find_fault(graph_def, before, info)):
                raise InvalidArgumentError(
                    f"The graph pass {graph_pass.name} broke the graph: {fault}"
                )
            _place_new_nodes(graph_def, cpu)
    finally:
        info._close()
    for node in graph_def.node:
        # A call that was not inlined is optimised later, under the config in its attr.
        if Trait.CALLS in traits_of(node.op):
            config = rewriting.for_passes(node.attr["config_proto"].s)
            node.attr["config_proto"].s = config.SerializeToString()
    return protos.serialize(graph_def, "GraphDef")


def _any_cpu_device(graph_def: Any) -> str:
    return next((node.device for node in graph_def.node if "CPU" in node.device.upper()), "")


def _place_new_nodes(graph_def: Any, cpu: str) -> None:
    """Put each node without a device beside its first input. Placement has already run."""
    devices = {node.name: node.device for node in graph_def.node}
    for node in graph_def.node:
        if not node.device:
            sources = [name.lstrip("^").partition(":")[0] for name in node.input]
            node.device = devices[node.name] = next(filter(None, map(devices.get, sources)), cpu)


def _find_fault(graph_def: Any, before: bytes, info: PassInfo) -> str | None:
    """Return what is wrong with a pass's result, which the runtime would silently discard."""
    if lost := info.nodes_to_preserve - {node.name for node in graph_def.node}:
        return f"it must preserve the nodes {sorted(lost)}"
    fault = _import_error(graph_def)
    # Importing is stricter than running, so an error counts only if the pass introduced it.
    return fault if fault and not _import_error(before) else None


def _import_error(graph_def: Any) -> str | None:
    graph_def = protos.parse(graph_def, "GraphDef")
    for node in graph_def.node:  # Only the runtime may begin a name with an underscore.
        node.name = _importable(node.name)
        node.input[:] = map(_importable, list(node.input))
    try:
        Graph.from_graph_def(graph_def).close()
    except Error as error:
        return error.message
    return None


def _importable(name: str) -> str:
    return name.replace("_", "._", 1) if name.startswith(("_", "^_")) else name


def _failing_graph(original: bytes, item: Pointer, failure: bytes) -> bytes:
    """Return the graph with a dependency on a kernel that cannot be built.

    That fails the call on any task. The kernel is an Einsum whose equation is `failure`. Its error
    quotes that, including the ticket by which the caller gets the pass's own exception.
    """
    graph_def = protos.parse(original, "GraphDef")
    preserved = PassInfo(item, graph_def).nodes_to_preserve
    name, device = f"graph_pass_failed_{uuid.uuid4().hex}", _any_cpu_device(graph_def)
    for node in graph_def.node:
        if node.name in preserved:
            node.input.append(f"^{name}/CheckNumerics")
    # A good equation has exactly one arrow.
    equation = failure + b" ->" if failure.count(b"->") == 1 else failure
    chain: dict[str, dict[str, object]] = {
        "Const": {"dtype": dtypes.float32, "value": np.zeros((), np.float32)},
        "Einsum": {"T": dtypes.float32, "N": 1, "equation": equation},
        # A function's results lose their control inputs, but it keeps any stateful node.
        "CheckNumerics": {"T": dtypes.float32, "message": ""},
    }
    inputs: list[str] = []
    for op, values in chain.items():
        encoded = {attr: attrs.encode(attr, None, value) for attr, value in values.items()}
        graph_def.node.add(name=f"{name}/{op}", op=op, input=inputs, device=device, attr=encoded)
        inputs = [f"{name}/{op}"]
    return protos.serialize(graph_def, "GraphDef")
