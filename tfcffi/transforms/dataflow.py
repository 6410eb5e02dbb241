"""The form in which passes see a graph or a function body: nodes that point at their inputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcffi import protos
from tfcffi.core import attrs, dtypes, registry, tensor_protos
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.core.traversal import post_order

ARGUMENT = "_Arg"
"""The op of a node that stands for an argument of a function."""

V1_CONTROL_FLOW = frozenset({"Switch", "RefSwitch", "Enter", "RefEnter"})
"""The ops that open a TF1 branch or loop. A node belongs to one only through its inputs."""


class Edge(NamedTuple):
    """One output of a node."""

    node: Node
    port: int = 0

    @property
    def constant(self) -> Array | None:
        """The value if it is a numeric constant that is available in every run, or else None."""
        node = self.node
        if node.op != "Const" or node.controls or node.is_fed:
            return None
        if node.value is None:
            dtype = node.attr("dtype")
            if dtype.is_numeric and dtype.category != "quantized":
                node.value = tensor_protos.to_numpy(node.definition.attr["value"].tensor)
        return node.value


class Node:
    """An op with its inputs. Passes change a node in place, so its consumers need no update.

    Attributes:
        definition: A NodeDef that holds the attrs and the device. Other nodes may share it, so
            it is replaced and never changed.
        controls: The nodes that must run first.
        value: The value of a Const, once it has been read or computed.
        is_fed: Whether a run may supply the outputs, so that the op says nothing about them.
        is_shared: Whether the node is already in the session's graph, under the same name.
    """

    __slots__ = ("controls", "definition", "inputs", "is_fed", "is_shared", "name", "op", "value")

    def __init__(self, name: str, definition: Any, inputs: Iterable[Edge] = ()) -> None:
        self.name, self.definition = name, definition
        self.op: str = definition.op
        self.inputs = list(inputs)
        self.controls: list[Node] = []
        self.value: Array | None = None
        self.is_fed = self.is_shared = False

    def attr(self, name: str) -> Any:
        """Return an attr as a Python value, or its default, or None if the op has neither."""
        if name in self.definition.attr:
            return attrs.decode(self.definition.attr[name])
        return registry.schema(self.op).defaults.get(name)

    def attrs(self, *names: str) -> dict[str, Any]:
        """Return those of these attrs that the node sets, as AttrValue messages."""
        stored = self.definition.attr
        return {name: stored[name] for name in names if name in stored}

    def become(self, op: str, inputs: Iterable[Edge], /, **values: Any) -> None:
        """Turn this into another op with the same outputs. It keeps its device and controls."""
        self.definition = _definition(op, values, self.definition.device)
        self.op, self.inputs, self.value = op, list(inputs), None

    def become_constant(self, value: Array, dtype: DType) -> None:
        """Turn this into a Const."""
        self.become("Const", (), dtype=dtype)
        self.value = value

    def become_identities(self, inputs: Sequence[Edge], types: Sequence[DType]) -> None:
        """Turn this into a node whose outputs are these values, of which there may be none."""
        if inputs:
            self.become("IdentityN", inputs, T=list(types))
        else:
            self.become("NoOp", ())

    def update(self, op: str = "", /, **values: Any) -> None:
        """Set some attrs, and perhaps the op, and keep the other attrs."""
        self.become(op or self.op, self.inputs, **{**self.definition.attr, **values})

    def place(self, device: str) -> None:
        """Ask for the op to run on this device."""
        self.definition = _definition(self.op, dict(self.definition.attr), device)

    def derive(self, op: str, inputs: Iterable[Edge], /, **values: Any) -> Edge:
        """Return the first output of a new node, which is named after this one and beside it."""
        definition = _definition(op, values, self.definition.device)
        return Edge(Node(f"{self.name}/{op}", definition, inputs))

    def derive_constant(self, value: Any, dtype: DType = dtypes.int32) -> Edge:
        """Return a new Const that is outside every TF1 loop."""
        edge = self.derive("Const", (), dtype=dtype)
        edge.node.value = np.asarray(value, dtype.numpy)
        return edge

    def detach(self) -> Edge:
        """Move this op to a new node, so that this node can become one that wraps it."""
        inner = Node(f"{self.name}/{self.op}", self.definition, self.inputs)
        inner.controls, self.controls = self.controls, []
        return Edge(inner)


def _definition(op: str, values: dict[str, Any], device: str) -> Any:
    encoded = {name: attrs.encode(name, None, value) for name, value in values.items()}
    return protos.NodeDef(op=op, device=device, attr=encoded)


@dataclasses.dataclass
class Dataflow:
    """A graph, which consists of whatever its `outputs` and `targets` need.

    Attributes:
        outputs: What a function returns, or what runs may fetch.
        targets: The nodes that run for their effects.
        arguments: A function's arguments, or the nodes that runs may feed.
    """

    outputs: list[Edge]
    targets: list[Node] = dataclasses.field(default_factory=list)
    arguments: list[Node] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def has_v1_control_flow(self) -> bool:
        """Whether the graph has a TF1 branch or loop. No pass adds one."""
        return any(node.op in V1_CONTROL_FLOW for node in self.nodes())

    def constant_beside(self, node: Node, value: Any, dtype: DType = dtypes.int32) -> Edge:
        """Return a new Const that is inside any TF1 loop that holds `node`, an op with inputs."""
        constant = node.derive_constant(value, dtype)
        if self.has_v1_control_flow:
            # Waiting for the input's own node would make that run even when its output is fed.
            first = registry.schema(node.op).inputs[0]
            input_dtype = first.dtype or node.attr(first.type_attr)
            constant.node.controls = [node.derive("Identity", node.inputs[:1], T=input_dtype).node]
        return constant

    def roots(self) -> list[Node]:
        """Return the nodes that callers refer to."""
        return [*self.arguments, *(edge.node for edge in self.outputs), *self.targets]

    def nodes(self, stop_at_shared: bool = False) -> list[Node]:
        """Return every node after its inputs, apart from the back edges of TF1 loops."""

        def sources(node: Node) -> list[Node]:
            if stop_at_shared and node.is_shared:
                return []
            return node.controls + [source for source, _ in reversed(node.inputs)]

        return post_order(reversed(self.roots()), sources)

    def count_uses(self, nodes: Sequence[Node]) -> collections.Counter[Node]:
        """Count the edges that leave each of the graph's `nodes`. Being a root counts as one."""
        data = (source for node in nodes for source, _ in node.inputs)
        control = (source for node in nodes for source in node.controls)
        return collections.Counter(itertools.chain(data, control, self.roots()))
