"""Operation and Output: a graph's nodes, and the values that they produce."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from tfcffi import protos
from tfcffi.array.operators import Operators
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core import attrs as attr_values
from tfcffi.core import dtypes, host_tensors, shapes
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.core.shapes import Shape
from tfcffi.core.status import checked
from tfcffi.core.text import buffer_bytes, c_string, from_c_string
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope
from tfcffi.dispatch.values import Value
from tfcffi.errors import DTypeError
from tfcffi.graph.spec import Spec

if TYPE_CHECKING:
    from tfcffi.graph.function import Function
    from tfcffi.graph.graph import Graph

_UNREAD: Any = object()


class Operation:
    """A node of a graph. Each node has one Operation object, so `is` compares them.

    Attributes:
        graph: The graph that it belongs to.
        name: Its name, which is unique in that graph.
        type: The name of the op or function that it runs.
        outputs: The values that it produces.

    Example:
        >>> with tfc.Graph().as_default():
        ...     total = ops.Sum([1, 2], 0, keep_dims=True, name="total").operation
        >>> total.type, total.attr("keep_dims"), len(total.inputs)
        ('Sum', True, 2)
    """

    def __init__(
        self,
        graph: Graph,
        pointer: Pointer,
        name: str,
        type: str,
        output_dtypes: tuple[DType, ...],
    ) -> None:
        self.graph, self.name, self.type = graph, name, type
        self._pointer = pointer
        self.outputs = tuple([Output(self, *each) for each in enumerate(output_dtypes)])

    @property
    def pointer(self) -> Pointer:
        """The TF_Operation, for `tfcffi.capi.lib`. It is valid while the graph is open."""
        _ = self.graph.pointer
        return self._pointer

    def _query(self, function: Callable[..., Any], *arguments: Any) -> Any:
        _held = self.graph.pointer
        return function(self._pointer, *arguments)

    def _read(self, function: Callable[..., Any], *arguments: Any) -> bytes:
        _held, buffer = self.graph.pointer, lib.TF_NewBuffer()
        try:
            checked(function, self._pointer, *arguments, buffer)
            return buffer_bytes(buffer)
        finally:
            lib.TF_DeleteBuffer(buffer)

    def _neighbours(self, count: Any, fill: Any) -> tuple[Operation, ...]:
        with self.graph._lock:
            if not (size := self._query(count)):
                return ()
            found = ffi.new("TF_Operation *[]", size)
            self._query(fill, found, len(found))
            return tuple(map(self.graph._operation_at, found))

    @functools.cached_property
    def device(self) -> str:
        """The requested device, or an empty string if the runtime is free to choose."""
        _held = self.graph.pointer
        return from_c_string(lib.TF_OperationDevice(self._pointer))

    @functools.cached_property
    def inputs(self) -> tuple[Output, ...]:
        """Its inputs, with lists flattened."""
        found = ffi.new("TF_Output[]", self._query(lib.TF_OperationNumInputs))
        self._query(lib.TF_OperationAllInputs, found, len(found))
        return tuple([self.graph._output_at(each) for each in found])

    @functools.cached_property
    def control_inputs(self) -> tuple[Operation, ...]:
        """The operations that must run first, though it takes no value from them."""
        return self._neighbours(lib.TF_OperationNumControlInputs, lib.TF_OperationGetControlInputs)

    @property
    def control_outputs(self) -> tuple[Operation, ...]:
        """The operations that have this one as a control input."""
        return self._neighbours(
            lib.TF_OperationNumControlOutputs, lib.TF_OperationGetControlOutputs
        )

    @property
    def node_def(self) -> Any:
        """A copy of its NodeDef."""
        return protos.NodeDef.FromString(self._read(lib.TF_OperationToNodeDef))

    @property
    def attrs(self) -> dict[str, Any]:
        """Every attr as a Python value; see `attr`."""
        found = self.node_def.attr
        return {name: attr_values.decode(found[name]) for name in sorted(found)}

    def attr(self, name: str) -> Any:
        """Return an attr as bytes, a number, a bool, a DType, a shape, an array or a NameAttrList.

        An attr that holds a list gives a list of those.

        Raises:
            InvalidArgumentError: The operation has no attr of this name.
        """
        encoded = self._read(lib.TF_OperationGetAttrValueProto, c_string(name))
        return attr_values.decode(protos.AttrValue.FromString(encoded))

    @functools.cached_property
    def op(self) -> Op:
        """An `Op` with this operation's type and attrs, which you can call on other inputs."""
        schema = self.graph._schema(self.type)
        node_def, given = self.node_def, {}
        for name, value in node_def.attr.items():
            # Colocation and recorded shapes hold only in this graph, and inputs settle the rest.
            if name in ("_class", "_output_shapes") or name in schema.inferred_attrs:
                continue
            if name in schema.attr_defs or name.startswith("_"):
                given[name] = value.tensor if name == "value" and "Const" in self.type else value
        op = Op(schema, **given)
        for value in node_def.attr.values():
            for func in [value.func] if value.HasField("func") else value.list.func:
                if func.name in self.graph.functions:
                    op.functions.append(self.graph.functions[func.name])
        op.is_reused = self.type != "Const" and not op.functions
        if not schema.has_list_inputs:
            return op
        length = functools.partial(checked, lib.TF_OperationInputListLength)
        lists = [each.name.encode() for each in schema.inputs if each.is_list]
        return op.with_lengths(tuple([self._query(length, each) for each in lists]))

    @property
    def functions(self) -> list[Function]:
        """The functions that it calls, or names in its attrs."""
        schema = self.graph._schema(self.type)
        if schema.function or any("func" in each.type for each in schema.attr_defs.values()):
            return list(self.op.functions)  # type: ignore[arg-type]
        return []

    def __reduce__(self) -> NoReturn:
        raise TypeError("An Operation cannot be pickled or copied; save its graph")

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type}>"


class Output(Operators, Value):
    """A symbolic tensor: a value that an operation will produce when its graph runs.

    It works with the same ops and operators as a `Tensor`, but has no value that Python can read.

    Attributes:
        operation: The operation that produces it.
        index: Its position among that operation's outputs.

    Example:
        >>> with tfc.Graph().as_default():
        ...     sums = ops.Placeholder(tfc.float32, (None, 3)).sum(axis=1)
        >>> sums.shape, sums.dtype.name
        ((None,), 'float32')
    """

    __slots__ = ("__weakref__", "_consumers", "_dtype", "_shape", "endpoint", "index", "operation")

    def __init__(self, operation: Operation, index: int, dtype: DType) -> None:
        self.operation, self.index, self._dtype = operation, index, dtype
        self.endpoint = operation._pointer, index  # cffi takes this for a TF_Output.
        self._shape: Shape = _UNREAD
        self._consumers: Sequence[tuple[Operation, int]] = ()

    @property
    def graph(self) -> Graph:
        """The graph that it belongs to."""
        return self.operation.graph

    @property
    def name(self) -> str:
        """Its operation's name and its index, such as "x:0"."""
        return f"{self.operation.name}:{self.index}"

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def device(self) -> str:
        """The device that was requested for its operation."""
        return self.operation.device

    @property
    def shape(self) -> Shape:
        """The static shape. An unknown size is None, and so is the shape if the rank is unknown."""
        if self._shape is _UNREAD:
            graph = self.operation.graph.pointer
            rank = checked(lib.TF_GraphGetTensorNumDims, graph, self.endpoint)
            sizes = ffi.new("int64_t[]", max(rank, 0))
            if rank > 0:
                checked(lib.TF_GraphGetTensorShape, graph, self.endpoint, sizes, rank)
            self._shape = None if rank < 0 else tuple([n if n >= 0 else None for n in sizes])
        return self._shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape. Unlike `ops.EnsureShape`, no run checks this."""
        known = shapes.as_shape(shape)
        if known is not None:
            sizes = [-1 if size is None else size for size in known]
            checked(
                lib.TF_GraphSetTensorShape, self.graph.pointer, self.endpoint, sizes, len(sizes)
            )
            self._shape = _UNREAD

    @property
    def spec(self) -> Spec:
        """Its shape and dtype, and for a resource or variant what that holds."""
        handle_data = b""
        if self._dtype.category == "opaque":
            buffer = lib.TF_GetHandleShapeAndType(self.graph.pointer, self.endpoint)
            handle_data = buffer_bytes(own(buffer, lib.TF_DeleteBuffer)) if buffer else b""
        return Spec(self.shape, self._dtype, handle_data=handle_data)

    def set_handle_data(self, data: bytes) -> None:
        if data:
            graph = self.graph.pointer
            checked(lib.TF_SetHandleShapeAndType, graph, self.endpoint, data, len(data))

    @property
    def consumers(self) -> list[tuple[Operation, int]]:
        """Each operation that takes this value, with the position of that input."""
        graph = self.operation.graph
        with graph._lock:
            _held = graph.pointer
            count = lib.TF_OperationOutputNumConsumers(self.endpoint)
            if count != len(self._consumers):
                found = ffi.new("TF_Input[]", count)
                lib.TF_OperationOutputConsumers(self.endpoint, found, count)
                uses = [(graph._operation_at(each.oper), each.index) for each in found]
                self._consumers = sorted(uses, key=lambda use: (use[0].name, use[1]))
            return [*self._consumers]

    def constant_value(self) -> Array | None:
        """Return the value if it follows from constants and static shapes, and otherwise None."""
        if self._dtype.category == "opaque":
            return None
        if self.operation.type == "Const":
            return self.operation.attr("value")  # type: ignore[no-any-return]
        result = ffi.new("TF_Tensor **")
        if not checked(lib.TF_TryEvaluateConstant, self.graph.pointer, self.endpoint, result):
            return None
        return host_tensors.view(own(result[0], lib.TF_DeleteTensor)).copy()

    @property
    def origin(self) -> tuple[Op, tuple[Output, ...]] | None:
        """For the handle of a variable or table, the op and inputs that made it.

        :meta private:
        """
        operation = self.operation
        is_maker = operation.type == "VarHandleOp" or "HashTable" in operation.type
        return (operation.op, operation.inputs) if is_maker else None

    def scope_for(self, eager: Scope) -> Scope:
        return self.operation.graph.building_scope(eager.settings)

    def __bool__(self) -> NoReturn:
        raise DTypeError(
            f"{self.name!r} is symbolic, so Python cannot branch on it. Use `tfcffi.cond` for "
            "`if`, `tfcffi.while_loop` for `while`, and `&`, `|` and `~` for `and`, `or` and `not`"
        )

    def _unreadable_message(self) -> str:
        return (
            f"{self.name!r} is symbolic, and has no value until it runs. Use ops on it, "
            "return it from the traced function, or fetch it with a Session"
        )

    def _refuse_reading(self, *arguments: object, **named: object) -> NoReturn:
        raise DTypeError(self._unreadable_message())

    def _raise_missing_attribute(self) -> NoReturn:
        raise AttributeError(self._unreadable_message())

    def __format__(self, specification: str) -> str:
        return self._refuse_reading() if specification else str(self)

    __array__ = __int__ = __float__ = __complex__ = __index__ = _refuse_reading
    numpy = item = tolist = property(_raise_missing_attribute)

    def __reduce__(self) -> NoReturn:
        raise TypeError("An Output cannot be pickled; save its graph")

    def __copy__(self) -> Output:
        return self

    def __deepcopy__(self, memo: object) -> Output:
        return self

    def __repr__(self) -> str:
        shape = "" if self.graph.closed else f" shape={self.shape}"
        return f"<Output {self.name!r}{shape} dtype={self._dtype}>"


def several(elements: Any) -> list[Any]:
    """Return a list of operations, outputs or names, given an iterable of them or just one."""
    return [elements] if isinstance(elements, Operation | Output | str) else list(elements)


def wrap_operation(graph: Graph, pointer: Pointer) -> Operation:
    """Return a new Operation for a node that the C API made."""
    indexes = range(lib.TF_OperationNumOutputs(pointer))
    return Operation(
        graph,
        pointer,
        from_c_string(lib.TF_OperationName(pointer)),
        from_c_string(lib.TF_OperationOpType(pointer)),
        tuple([dtypes.from_number(lib.TF_OperationOutputType((pointer, at))) for at in indexes]),
    )
