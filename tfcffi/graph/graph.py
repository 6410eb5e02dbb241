"""Graph: operations to run later, in a Session or as a Function."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfcffi import protos
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.core import registry
from tfcffi.core.dtypes import DType
from tfcffi.core.registry import OpSchema
from tfcffi.core.status import checked
from tfcffi.core.text import buffer_bytes, c_string, from_c_string, new_buffer, suggestion
from tfcffi.dispatch import scope
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.typed_op import TypedOp
from tfcffi.eager.scope import outermost
from tfcffi.errors import DTypeError, InvalidArgumentError, NotFoundError, OutOfRangeError
from tfcffi.graph import files
from tfcffi.graph.building import GraphScope, block, blocks_of, valid_name
from tfcffi.graph.importing import Imported, add_node, import_into
from tfcffi.graph.operation import Operation, Output, several, wrap_operation
from tfcffi.transforms import graph_defs

if TYPE_CHECKING:
    from tfcffi.graph.function import Function


class Graph(Closeable):
    """A dataflow graph of operations, which a `Session` runs later.

    An op is added to the graph if it is called inside `as_default()`, or if one of its inputs is an
    `Output` of the graph. `graph["x"]` looks up an `Operation` by name, and `graph["x:0"]` looks up
    an `Output`.

    Example:
        >>> with tfc.Graph().as_default() as graph:
        ...     x = ops.Placeholder(tfc.float32, name="x")
        ...     y = ops.Neg(x, name="y")
        >>> tfc.Session(graph).run(graph["y:0"], {x: [1.0, 2.0]}).tolist()
        [-1.0, -2.0]
    """

    def __init__(self) -> None:
        self._pointer = own(lib.TF_NewGraph(), lib.TF_DeleteGraph)
        # An op with no shape function then has unknown shapes, instead of being refused.
        lib.TF_SetRequireShapeInferenceFns(self._pointer, False)
        self._lock = threading.RLock()
        self._operations: dict[Pointer, Operation] = {}
        self._named: dict[str, Operation | Output] = {}
        self._name_counts: dict[str, int] = {}
        self._functions: dict[str, Function] = {}
        self._listed: list[Operation] = []
        self._pointers: list[Pointer] = []
        self._position = 0

    @classmethod
    def from_graph_def(cls, graph_def: Any) -> Graph:
        """Return a new graph with the nodes of a GraphDef, given as a message or as its bytes."""
        graph = cls()
        graph.import_graph_def(graph_def)
        return graph

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read a graph from a GraphDef file, which may be binary or text.

        Raises:
            NotFoundError: There is no such file.
            DataLossError: The file does not hold a GraphDef.
        """
        return files.load(path, cls.from_graph_def)

    def save(self, path: str | os.PathLike[str], *, text: bool | None = None) -> None:
        """Write the graph to a GraphDef file, atomically.

        Args:
            path: The file to write.
            text: Whether to use the text format. By default it is used if the name ends in "txt".
        """
        files.save(path, self._serialized(), text)

    def to_graph_def(self) -> Any:
        """Return a copy of the graph as a GraphDef."""
        return protos.GraphDef.FromString(self._serialized())

    def _serialized(self) -> bytes:
        buffer = new_buffer()
        checked(lib.TF_GraphToGraphDef, self.pointer, buffer)
        return buffer_bytes(buffer)

    def import_graph_def(
        self,
        graph_def: Any,
        *,
        prefix: str = "",
        input_map: Mapping[str, Any] | None = None,
        return_elements: Iterable[str] = (),
    ) -> Imported:
        """Add the nodes of a GraphDef or another Graph, and return the `return_elements`.

        The enclosing name scope, device and control dependencies apply. Names that are taken get
        a suffix.

        Args:
            graph_def: A Graph, a GraphDef or its bytes.
            prefix: A name scope for the new nodes.
            input_map: Values to use in place of the outputs with these names, such as "x:0". A
                key such as "^x" replaces a control input with an Operation.
            return_elements: The names in `graph_def` of operations ("x") and outputs ("x:0").

        Returns:
            The new Operation or Output for each of `return_elements`.
        """
        if isinstance(graph_def, Graph):
            graph_def = graph_def._serialized()
        return import_into(self, graph_def, prefix, input_map or {}, return_elements)

    def extend(self, part: Any, prefix: str = "", return_elements: Iterable[str] = ()) -> Imported:
        """Import a GraphDef whose nodes may name this graph's own nodes as inputs.

        :meta private:
        """
        names = {node_def.name for node_def in part.node}
        outside = {
            reference: self.operation(reference[1:]) if is_control else self.output(reference)
            for node_def in part.node
            for reference in node_def.input
            if graph_defs.node_name(reference) not in names
            for is_control in [reference.startswith("^")]
        }
        with scope.using(outermost()):
            return import_into(self, part, prefix, outside, return_elements)

    def add_node(self, node_def: Any) -> None:
        """Add a NodeDef under its own name, which an import may change.

        :meta private:
        """
        add_node(self, node_def)

    def to_dot(self) -> str:
        """Return the graph as source text in Graphviz's DOT language, for drawing."""
        from tfcffi.graph.dot import to_dot

        return to_dot(self)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Add the ops that are called inside a `with` block to this graph."""
        _ = self.pointer
        current = scope.current_scope()
        is_current = getattr(current, "graph", None) is self  # A tape in it must go on recording.
        with scope.using(current if is_current else self.building_scope(current.settings)):
            yield self

    def name_scope(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Prefix the names of the operations that are added in a `with` block with `name/`."""
        return block(self, prefix=f"{blocks_of(self).prefix}{valid_name(name).rstrip('/')}/")

    def control_dependencies(
        self, controls: Iterable[Operation | Output | str] | None
    ) -> contextlib.AbstractContextManager[None]:
        """Make the operations that a `with` block adds wait until `controls` have run.

        Passing None clears the control dependencies of the enclosing blocks.
        """
        if controls is None:
            return block(self, controls=())
        added = map(self.operation, several(controls))
        return block(self, controls=tuple(dict.fromkeys([*blocks_of(self).controls, *added])))

    def colocate_with(
        self, operation: Operation | Output | str
    ) -> contextlib.AbstractContextManager[None]:
        """Place the operations that are added in a `with` block on the device of `operation`."""
        return block(self, colocated=(*blocks_of(self).colocated, self.operation(operation)))

    @property
    def operations(self) -> list[Operation]:
        """Every operation, in the order in which they were added."""
        with self._lock:
            pointers, listed = self._operation_pointers(), self._listed
            listed += map(self._operation_at, pointers[len(listed) :])
            return listed[:]

    def _operation_pointers(self) -> list[Pointer]:
        """Return every TF_Operation. A graph only grows, so this looks at each node once."""
        with self._lock:
            graph, position = self.pointer, ffi.new("size_t *", self._position)
            while operation := lib.TF_GraphNextOperation(graph, position):
                # Ctrl-C cannot split one statement that makes no call.
                self._position, self._pointers[len(self._pointers) :] = position[0], [operation]
            return self._pointers

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)

    def __len__(self) -> int:
        return len(self._operation_pointers())

    def __bool__(self) -> bool:
        return True

    def __contains__(self, element: object) -> bool:
        try:
            self.find_element(element, suggest=False)
        except (LookupError, InvalidArgumentError):
            return False
        return True

    def __getitem__(self, name: str) -> Any:
        return self.find_element(name)

    def operation(self, element: Operation | Output | str) -> Operation:
        """Return the operation with this name, or the one that produces this output."""
        found = self.find_element(element)
        return found.operation if isinstance(found, Output) else found

    def output(self, element: Operation | Output | str) -> Output:
        """Return the output with this name. For an operation, return its first output."""
        found = self.find_element(element)
        return found if isinstance(found, Output) else _output_of(found, 0)

    def find_element(self, element: object, suggest: bool = True) -> Operation | Output:
        """Look up a name, or check that an Operation or Output belongs to this graph.

        :meta private:
        """
        if type(element) is Output or type(element) is Operation:
            if element.graph is not self:
                raise InvalidArgumentError(f"{element.name!r} belongs to another graph")
            return element
        if not isinstance(element, str):
            raise DTypeError(
                f"Expected an Operation, an Output or a name, got {type(element).__name__}"
            )
        _held = self.pointer
        if element in self._named:
            return self._named[element]
        name, colon, index = element.partition(":")
        if colon and not (index.isdecimal() and len(index) < 10):
            raise InvalidArgumentError(f"{element!r} is not a name like 'op' or 'op:0'")
        pointer = lib.TF_GraphOperationByName(_held, c_string(name))
        if not pointer:
            hint = suggestion(name, [each.name for each in self.operations]) if suggest else ""
            raise NotFoundError(f"The graph has no operation named {name!r}.{hint}")
        operation = self._operation_at(pointer)
        self._named[element] = found = _output_of(operation, int(index)) if colon else operation
        return found

    @property
    def functions(self) -> Mapping[str, Function]:
        """The functions that its operations can call, by name."""
        with self._lock:
            pointer = self.pointer
            count = lib.TF_GraphNumFunctions(pointer)
            if count != len(self._functions):
                from tfcffi.graph.function import Function

                found = ffi.new("TF_Function *[]", count)
                for each in found[0 : checked(lib.TF_GraphGetFunctions, pointer, found, count)]:
                    function = own(each, lib.TF_DeleteFunction)
                    name = from_c_string(lib.TF_FunctionName(function))
                    if name not in self._functions:
                        self._functions[name] = Function(function, library=self._functions)
                        self._functions[name].state.is_in_use = True
            return self._functions

    def close(self) -> None:
        """Free the graph as soon as no Session needs it. Its operations then raise ClosedError."""
        super().close()
        self._operations, self._named, self._functions, self._listed = {}, {}, {}, []

    def __repr__(self) -> str:
        return "<closed Graph>" if self.closed else f"<Graph of {len(self)} operations>"

    def _operation_at(self, pointer: Pointer) -> Operation:
        return self._operations.get(pointer) or self._operations.setdefault(
            pointer, wrap_operation(self, pointer)
        )

    def _output_at(self, endpoint: Any) -> Output:
        return self._operation_at(endpoint.oper).outputs[endpoint.index]  # type: ignore[no-any-return]

    def _schema(self, type: str) -> OpSchema:
        if type not in self._functions:
            try:
                return registry.schema(type)
            except NotFoundError:
                if type not in self.functions:
                    raise
        return self._functions[type].schema

    def _unique_name(self, wanted: str) -> str:
        count = self._name_counts.get(wanted, 0)
        name = f"{wanted}_{count}" if count else wanted
        while lib.TF_GraphOperationByName(self.pointer, name.encode()):
            count += 1
            name = f"{wanted}_{count}"
        # A name stays free if its operation is refused.
        self._name_counts[wanted] = count
        return name

    def building_scope(self, settings: scope.Settings) -> GraphScope:
        """Return a scope that adds ops to this graph. Trace overrides this and those below.

        :meta private:
        """
        return GraphScope(self, settings)

    def as_input(self, value: Any) -> Output:
        """Return a tensor or output as a value of this graph.

        :meta private:
        """
        if type(value) is Output:
            return self.find_element(value)  # type: ignore[return-value]
        if value.dtype.category == "opaque":
            raise DTypeError(
                f"A Graph cannot use a Variable or other eager {value.dtype}, which lives in a "
                "Context. Use `tfcffi.function`, or pass the variable's value"
            )
        return self.building_scope(scope.Settings()).add_constant(value.host_view(), value.dtype)

    def constant_for(self, builder: GraphScope, value: Any, dtype: DType | None) -> Output:
        """Return a constant in this graph for a Python value or an array.

        :meta private:
        """
        return builder.add_constant(value, dtype)

    def node_op_for(self, op: Op) -> Op:
        """Return the op that a new node runs when the user applies `op`.

        :meta private:
        """
        return op

    def extra_controls_for(self, op: Op, typed: TypedOp) -> Sequence[Operation]:
        """Return what a new operation must wait for, besides the enclosing control dependencies.

        :meta private:
        """
        return ()

    def operation_added(self, operation: Operation, typed: TypedOp) -> None:
        """Take note of a new operation.

        :meta private:
        """


def _output_of(operation: Operation, index: int) -> Output:
    if index >= len(operation.outputs):
        raise OutOfRangeError(
            f"{operation.name!r} has {len(operation.outputs)} outputs, so none is number {index}"
        )
    return operation.outputs[index]
