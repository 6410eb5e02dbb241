"""A scope in which ops add nodes to a Dataflow, so that a pass can run code written on ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import protos
from tfcffi.array.operators import Operators
from tfcffi.core.conversion import Array, to_array
from tfcffi.core.dtypes import DType
from tfcffi.core.shapes import Shape
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope, Settings
from tfcffi.dispatch.values import Operand, Value
from tfcffi.errors import UnimplementedError
from tfcffi.transforms.dataflow import Dataflow, Edge, Node


class EdgeValue(Operators, Value):
    """An edge, as an input for ops. Its shape is inferred only if something asks for it."""

    __slots__ = ("_dtype", "_shape", "edge")

    def __init__(self, edge: Edge, dtype: DType, shape: Callable[[], Shape] = lambda: None) -> None:
        self.edge, self._dtype, self._shape = edge, dtype, shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def shape(self) -> Shape:
        """What is known of the shape."""
        return self._shape()

    def constant_value(self) -> Array | None:
        """Return the value if the edge comes from a constant."""
        return self.edge.constant


class NodeScope(Scope):
    """Adds each op to a graph as a node beside a given one, on its device and named after it."""

    is_eager = False

    def __init__(self, graph: Dataflow, node: Node) -> None:
        self.settings, self._graph, self._node = Settings(), graph, node

    def apply(self, op: Op, inputs: Sequence[Any], name: str | None = None) -> Any:
        values = op.convert(inputs, self)
        typed = op.typed(tuple([value.dtype for value in values]))
        attrs = {name: protos.AttrValue.FromString(data) for name, data in typed.encoded.items()}
        node = self._node.derive(op.name, [value.edge for value in values], **attrs).node
        outputs = enumerate(typed.output_dtypes)
        return typed.pack([EdgeValue(Edge(node, port), dtype) for port, dtype in outputs])

    def constant(self, value: Any, dtype: DType | None, like: Operand | None = None) -> EdgeValue:
        array, dtype = to_array(value, dtype)
        edge = self._graph.constant_beside(self._node, array, dtype)
        return EdgeValue(edge, dtype, lambda: array.shape)

    def transfer(self, value: Value, device: str) -> Any:
        raise UnimplementedError("A pass cannot move a value to another device")

    def with_settings(self, settings: Settings) -> NodeScope:
        return self
