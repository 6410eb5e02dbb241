"""Conversions between a Dataflow and the GraphDef and FunctionDef messages."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfcffi import protos
from tfcffi.core import tensor_protos
from tfcffi.core.registry import OpSchema
from tfcffi.errors import DataLossError
from tfcffi.transforms import graph_defs
from tfcffi.transforms.dataflow import ARGUMENT, Dataflow, Edge, Node
from tfcffi.transforms.library import Library


def output_names(node_def: Any, schema: OpSchema) -> list[str]:
    """Return how a function body refers to each output of a node, such as "output:0"."""
    return [
        f"{output.name}:{index}"
        for output in schema.outputs
        for index in range(graph_defs.value_count(output, node_def, schema))
    ]


def from_graph_def(
    node_defs: Mapping[str, Any],
    feeds: Sequence[str],
    fetches: Sequence[str],
    targets: Sequence[str],
) -> Dataflow:
    """Read the part of a graph, whose NodeDefs are given by name, that some runs need."""
    needed = graph_defs.ancestors(node_defs, [*feeds, *fetches, *targets])
    nodes = {name: Node(name, node_defs[name]) for name in needed}

    def edge(reference: str) -> Edge:
        name, _, port = reference.partition(":")
        return Edge(nodes[name], int(port or 0))

    _connect(nodes, edge)
    fed = [edge(name).node for name in feeds]
    for node in fed:
        node.is_fed = True
    return Dataflow([*map(edge, fetches)], [edge(name).node for name in targets], fed)


def from_function_def(
    function_def: Any, library: Library, arguments: Sequence[Edge] | None = None
) -> tuple[Dataflow, list[Node]]:
    """Read a function's body, and return it along with all its nodes, unused ones included.

    If `arguments` are given, the body uses them in place of new argument nodes.
    """
    signature = function_def.signature
    own = [] if arguments is not None else _argument_nodes(function_def)
    given = map(Edge, own) if arguments is None else arguments
    edges = dict(zip((each.name for each in signature.input_arg), given, strict=False))
    nodes = {node_def.name: Node(node_def.name, node_def) for node_def in function_def.node_def}
    for name, node in nodes.items():
        for port, output in enumerate(output_names(node.definition, library.schema(node.op))):
            edges[f"{name}:{output}"] = Edge(node, port)
    try:
        # A control input may name an argument.
        _connect(nodes, edges.__getitem__, lambda name: edges[name].node)
        outputs = [edges[function_def.ret.get(each.name, "")] for each in signature.output_arg]
        targets = [nodes[name] for name in sorted(function_def.control_ret.values())]
    except KeyError as error:
        raise DataLossError(f"Function {signature.name} uses {error}, which it lacks") from None
    # The runtime runs a function's effects whether or not they are control outputs.
    targets += filter(library.has_effects, nodes.values())
    return Dataflow(outputs, list(dict.fromkeys(targets)), own), list(nodes.values())


def _connect(
    nodes: Mapping[str, Node],
    edge: Callable[[str], Edge],
    other_node: Callable[[str], Node] | None = None,
) -> None:
    for node in nodes.values():
        for reference in node.definition.input:
            if not reference.startswith("^"):
                node.inputs.append(edge(reference))
            elif other_node is None or reference[1:] in nodes:
                node.controls.append(nodes[reference[1:]])
            else:
                node.controls.append(other_node(reference[1:]))


def _argument_nodes(function_def: Any) -> list[Node]:
    nodes = []
    for position, argument in enumerate(function_def.signature.input_arg):
        definition = protos.NodeDef(op=ARGUMENT)
        definition.attr["T"].type = argument.type
        recorded = function_def.arg_attr.get(position)
        if recorded and (shapes := recorded.attr.get("_output_shapes")):
            definition.attr["_output_shapes"].CopyFrom(shapes)
        for held in argument.handle_data:
            definition.attr["_handle_dtypes"].list.type.append(held.dtype)
            definition.attr["_handle_shapes"].list.shape.append(held.shape)
        nodes.append(Node(argument.name, definition))
    return nodes


def unique_names(nodes: Iterable[Node], reserved: Iterable[Node]) -> dict[Node, str]:
    """Give each node a name of its own. The `reserved` nodes choose first."""
    names: dict[Node, str] = {}
    taken: set[str] = set()
    counts: collections.Counter[str] = collections.Counter()
    for node in dict.fromkeys([*reserved, *nodes]):
        name = node.name
        while name in taken:
            counts[node.name] += 1
            name = f"{node.name}_{counts[node.name]}"
        taken.add(name)
        names[node] = name
    return names


def write_node(node: Node, names: Mapping[Node, str], inputs: Iterable[str], node_def: Any) -> None:
    """Fill an empty NodeDef. `inputs` are the references to the node's data inputs."""
    node_def.CopyFrom(node.definition)
    node_def.name = names[node]
    node_def.input[:] = [*inputs, *(f"^{names[each]}" for each in dict.fromkeys(node.controls))]
    stored = node_def.attr
    if node.op == "Const" and "value" not in stored:
        assert node.value is not None
        tensor_protos.fill(stored["value"].tensor, node.value, node.attr("dtype"))
    # Colocation names nodes that may be gone.
    if "_class" in stored:
        del stored["_class"]
    # Recorded shapes need not hold where a function was inlined. Inference needs those of a feed,
    # and of a TF1 loop's variables.
    if "_output_shapes" in stored and not (node.is_fed or node.op == "Merge"):
        del stored["_output_shapes"]


def graph_inputs(node: Node, names: Mapping[Node, str]) -> list[str]:
    """Return the references to a node's data inputs, as a GraphDef spells them."""
    return [f"{names[source]}:{port}" for source, port in node.inputs]


def to_function_def(body: Dataflow, name: str, original: Any, library: Library) -> Any:
    """Write a body as a function with the attrs and the signature of the `original` function."""
    function_def = protos.FunctionDef(
        signature=original.signature,
        attr=original.attr,
        arg_attr=original.arg_attr,
        resource_arg_unique_id=original.resource_arg_unique_id,
    )
    signature, nodes = function_def.signature, body.nodes()
    signature.name = name
    names = unique_names(nodes, body.arguments)
    ports = {
        node: output_names(node.definition, library.schema(node.op))
        for node in nodes
        if node.op != ARGUMENT
    }

    def reference(edge: Edge) -> str:
        node, port = edge
        return f"{names[node]}:{ports[node][port]}" if node in ports else names[node]

    for node in ports:
        write_node(node, names, map(reference, node.inputs), function_def.node_def.add())
    for output, edge in zip(signature.output_arg, body.outputs, strict=True):
        function_def.ret[output.name] = reference(edge)
    signature.control_output[:] = [names[node] for node in dict.fromkeys(body.targets)]
    for target in signature.control_output:
        function_def.control_ret[target] = target
    return function_def
