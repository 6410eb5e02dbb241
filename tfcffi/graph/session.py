"""Session: runs parts of a graph, and holds its variables."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from tfcffi import protos
from tfcffi.capi import ffi, interrupts, lib, process
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.core.caching import remember
from tfcffi.core.configs import config_bytes
from tfcffi.core.devices import Device, take_device_list
from tfcffi.core.status import checked
from tfcffi.core.text import c_string
from tfcffi.errors import ClosedError, DTypeError, Error
from tfcffi.graph import nest, rewriting
from tfcffi.graph.calls import Call, milliseconds
from tfcffi.graph.graph import Graph
from tfcffi.graph.operation import Operation, Output, several

Element = Operation | Output | str
_EXIT_WAIT_SECONDS = 10


def session_options(config: bytes = b"", target: str = "") -> Pointer:
    """An owned TF_SessionOptions, for a config from `config_bytes`."""
    options = own(lib.TF_NewSessionOptions(), lib.TF_DeleteSessionOptions)
    lib.TF_SetTarget(options, c_string(target))
    config = rewriting.for_passes(config).SerializeToString()
    checked(lib.TF_SetConfig, options, config, len(config))
    return options


def _delete(pointer: Pointer) -> None:
    with contextlib.suppress(Error):
        checked(lib.TF_CloseSession, pointer)
    checked(lib.TF_DeleteSession, pointer)


class _State:
    """What a session shares with its calls, which therefore keep it open."""

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer
        # The revisions of the graph passes that this session has run under.
        self.revisions: list[int] = []
        self._running: set[Any] = set()
        _states.add(self)

    def refuse(self) -> NoReturn:
        raise ClosedError("This Session is closed")

    def wait_for(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Only closing a session cancels a run, so Ctrl-C leaves it going on another thread."""
        process.refuse_after_fork()
        return interrupts.in_background(self._counted, function, arguments)

    def _counted(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        running = threading.Lock()
        with running:
            self._running.add(running)
            try:
                return function(*arguments)
            finally:
                self._running.discard(running)

    def close(self) -> None:
        pointer, self.pointer = self.pointer, None
        if pointer and not process.is_forked():
            checked(lib.TF_CloseSession, pointer)

    def end_runs(self) -> None:
        if self._running:
            with contextlib.suppress(Error):
                self.close()
            for running in list(self._running):
                running.acquire(timeout=_EXIT_WAIT_SECONDS)


_states: weakref.WeakSet[_State] = weakref.WeakSet()


def _end_runs() -> None:
    for state in list(_states):
        state.end_runs()


process.before_exit(_end_runs)


class Session(Closeable):
    """Runs parts of a graph, which may go on growing. Any thread may run it, or close it.

    Args:
        graph: What to run.
        target: The address of a worker, such as "grpc://host:port"; by default, this process.
        cpu_devices: How many logical CPU devices there are.
        intra_op_threads: The threads that one kernel may use; fixed once for a process.
        inter_op_threads: The threads that run kernels side by side.
        soft_placement: Use another device when the chosen one is absent or lacks the kernel.
        config: A ConfigProto, which the other arguments override.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        target: str = "",
        cpu_devices: int | None = None,
        intra_op_threads: int | None = None,
        inter_op_threads: int | None = None,
        soft_placement: bool | None = None,
        config: Any = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise DTypeError(f"A Session runs a Graph, got {type(graph).__name__}")
        config = config_bytes(
            config, cpu_devices, intra_op_threads, inter_op_threads, soft_placement
        )
        options = session_options(config, target)
        process.start_runtime()
        self._take(checked(lib.TF_NewSession, graph.pointer, options), graph, config, target)

    @classmethod
    def adopt(cls, pointer: Pointer, graph: Graph, config: bytes = b"") -> Session:
        """Take over a TF_Session that the C API opened on `graph.pointer` with this config."""
        session = cls.__new__(cls)
        session._take(pointer, graph, config, "")
        return session

    def _take(self, pointer: Pointer, graph: Graph, config: bytes, target: str) -> None:
        self.graph, self._target = graph, target
        self._pointer = own(pointer, _delete, graph.pointer)
        self._state = _State(self._pointer)
        self._has_timeout = protos.parse(config, "ConfigProto").operation_timeout_in_ms > 0
        self._calls: dict[Any, tuple[Call, list[bool] | None]] = {}

    def prepare(
        self,
        fetches: Iterable[Element],
        feeds: Iterable[Element] = (),
        *,
        targets: Iterable[Element] = (),
        timeout: float | None = None,
        options: Any = None,
    ) -> Call:
        """The quickest way to repeat a run: `prepare([y], [x])(batch)` gives `[y's value]`."""
        graph = self.graph
        if timeout is not None:
            options = protos.parse(options or b"", "RunOptions")
            options.timeout_in_ms = milliseconds(timeout)
        return Call(
            self,
            [graph.output(each) for each in several(fetches)],
            [graph.output(each) for each in several(feeds)],
            [graph.operation(each) for each in several(targets)],
            b"" if options is None else protos.serialize(options, "RunOptions"),
        )

    def run(
        self,
        fetches: Any,
        feeds: Mapping[Any, Any] | None = None,
        *,
        targets: Iterable[Element] = (),
        timeout: float | None = None,
        options: Any = None,
        metadata: Any = None,
    ) -> Any:
        """Compute `fetches`, and return their values as arrays in the same structure.

        Args:
            fetches: An output or its name, or lists, tuples and dicts of them. An operation
                stands for its first output, or gives None if it has no value to give.
            feeds: Values for outputs, usually placeholders, by object or by name.
            targets: Operations to run for their effects.
            timeout: The seconds after which to cancel the run and raise DeadlineExceededError.
            options: A RunOptions message.
            metadata: A RunMetadata message to fill.
        """
        feeds = {} if feeds is None else feeds
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise DTypeError(f"`feeds` maps outputs to values, got {type(feeds).__name__}")
        is_single = type(fetches) is str or type(fetches) is Output
        leaves, structure = ([fetches], None) if is_single else nest.flatten(fetches)
        targets = targets if type(targets) is tuple else several(targets)
        if options is not None:
            options = protos.serialize(options, "RunOptions")
        key = *leaves, None, *feeds, None, *targets, timeout, options
        try:
            known = self._calls.get(key)
        except TypeError:
            known = None
        if known is None:
            outputs, effects, valued = self._sorted(leaves)
            call = self.prepare(
                outputs, feeds, targets=[*effects, *targets], timeout=timeout, options=options
            )
            known = remember(self._calls, key, (call, None if all(valued) else valued))
        results = known[0](*feeds.values(), metadata=metadata)
        if known[1]:
            results = nest.spread(results, known[1])
        return results[0] if is_single else nest.pack(structure, results)

    def _sorted(self, fetches: list[Any]) -> tuple[list[Any], list[Any], list[bool]]:
        """The fetches that have values, those that only run, and which each one is."""
        found = [self.graph._element(each) for each in fetches]
        valued = [
            isinstance(each, Output)
            or bool(each.outputs and each.outputs[0].dtype.category != "opaque")
            for each in found
        ]
        pairs = list(zip(found, valued, strict=True))
        return [e for e, has in pairs if has], [e for e, has in pairs if not has], valued

    def partial_run(
        self,
        fetches: Iterable[Element],
        feeds: Iterable[Element],
        *,
        targets: Iterable[Element] = (),
    ) -> PartialRun:
        """Start one run whose `feeds` are given, and `fetches` taken, in several steps."""
        process.refuse_after_fork()
        return PartialRun(self, self.prepare(fetches, feeds, targets=targets))

    def devices(self) -> list[Device]:
        """The devices that operations can be placed on."""
        process.refuse_after_fork()
        return take_device_list(checked(lib.TF_SessionListDevices, self.pointer))

    def close(self) -> None:
        """Cancel the runs in progress, refuse new ones, and free the variables."""
        super().close()
        self._calls.clear()
        self._state.close()

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Session>"


class PartialRun(Closeable):
    """One run of a session, in steps. Each feed is given once, and each fetch taken once."""

    def __init__(self, session: Session, whole: Call) -> None:
        self._session = session
        fields, handle = whole._fields, ffi.new("char **")
        lists = [(fields[each], fields[f"num_{each}"]) for each in ("feeds", "fetches", "targets")]
        checked(lib.TF_SessionPRunSetup, session.pointer, *lists[0], *lists[1], *lists[2], handle)
        self._pointer = own(handle[0], lib.TF_DeletePRunHandle)

    def run(self, fetches: Any, feeds: Mapping[Any, Any] | None = None) -> Any:
        """Give some of the feeds, and take some of the fetches, as `Session.run` does."""
        session, feeds = self._session, feeds or {}
        leaves, structure = nest.flatten(fetches)
        outputs = [session.graph.output(each) for each in leaves]
        fed = [session.graph.output(each) for each in feeds]
        call = Call(session, outputs, fed, (), b"", self.pointer)
        return nest.pack(structure, call(*feeds.values()))
