"""Gives a frozen graph or a TF1 .meta file the signature and initialisers of a SavedModel."""

from typing import Any

from tfcffi import files, protos
from tfcffi.core import shapes
from tfcffi.errors import DataLossError, InvalidArgumentError
from tfcffi.files import lfs
from tfcffi.graph import files as graph_files
from tfcffi.graph.graph import Graph
from tfcffi.graph.operation import Output
from tfcffi.models import meta_graphs
from tfcffi.models.paths import error_context
from tfcffi.models.required_ops import require_registered
from tfcffi.models.signature_keys import DEFAULT_SIGNATURE
from tfcffi.transforms import graph_defs
from tfcffi.transforms.dataflow import V1_CONTROL_FLOW

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_ASSIGNMENTS = {op + of for op in ("Assign", "AssignAdd", "AssignSub") for of in ("", "VariableOp")}
_CHECKPOINT_OPS = ("Save", "SaveSlices", "SaveV2", "Restore", "RestoreSlice", "RestoreV2")
_V1_CONTROL_FLOW_ENDS = ("Merge", "RefMerge", "Exit", "RefExit")
_TABLE_INITIALIZERS = {
    op + version
    for op in ("InitializeTable", "InitializeTableFromTextFile", "LookupTableImport")
    for version in ("", "V2")
}


def read_frozen_graph(path: str) -> Any:
    """Return a MetaGraphDef for a GraphDef file, binary or text."""
    meta_graph = protos.MetaGraphDef()

    def build(graph_def: Any) -> Graph:
        meta_graph.graph_def.CopyFrom(protos.parse(graph_def, "GraphDef"))
        return _import(meta_graph.graph_def)

    with graph_files.load(path, build) as graph:
        _add_signature(meta_graph, graph)
    # Freezing keeps the ops that fill tables, but not the collection that lists them.
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    meta_graph.collection_def["table_initializer"].node_list.value.extend(
        name
        for name, node in nodes.items()
        if node.op in _TABLE_INITIALIZERS
        and all(nodes[source].op != "RestoreV2" for source in graph_defs.ancestors(nodes, [name]))
    )
    return meta_graph


def read_meta_file(path: str) -> Any:
    """Return the MetaGraphDef in a .meta file."""
    contents = files.read(path)
    lfs.refuse_pointer(path, contents)
    try:
        meta_graph = protos.parse(contents, "MetaGraphDef")
    except InvalidArgumentError:
        meta_graph = protos.MetaGraphDef()
    if not meta_graph.graph_def.node:
        raise DataLossError(f"{path} is damaged, or is not a binary MetaGraphDef")
    if not meta_graphs.signature_defs(meta_graph):
        with error_context(f"Cannot load {path}"), _import(meta_graph.graph_def) as graph:
            _add_signature(meta_graph, graph)
    return meta_graph


def _import(graph_def: Any) -> Graph:
    functions = {function.signature.name: function for function in graph_def.library.function}
    require_registered(graph_defs.used_functions(graph_def.node, functions)[1])
    names = {f"loc:@{node.name}".encode() for node in graph_def.node}
    for node in graph_def.node:
        if "_class" in node.attr:  # Freezing may have removed the node that this one is tied to.
            groups = node.attr["_class"].list.s
            groups[:] = [group for group in groups if group in names]
    return Graph.from_graph_def(graph_def)


def _add_signature(meta_graph: Any, graph: Graph) -> None:
    """The outputs are the values that nothing uses, and the inputs are their placeholders."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    consumers: dict[str, set[str]] = {name: set() for name in nodes}
    for name, node in nodes.items():
        for source in node.input:
            consumers[graph_defs.node_name(source)].add(name)
    # Running one of these would change the model, as by moving a batch normalisation's averages.
    updates = {name for name, node in nodes.items() if node.op in _ASSIGNMENTS}
    updates.update(_collection(meta_graph, "update_ops"))
    after_updates = [user for name in updates for user in consumers.get(name, ())]
    excluded = _descendants(consumers, _training_nodes(meta_graph) + after_updates)
    candidates = nodes.keys() - excluded | updates
    if "variables" in meta_graph.collection_def:  # Then most loose ends only look after those.
        fed = [name for name in candidates if nodes[name].op in PLACEHOLDERS]
        candidates &= _descendants(consumers, fed)
    inner = _inside_control_flow(nodes, consumers)
    outputs = [
        value
        for name, node in nodes.items()
        if name in candidates and consumers[name].isdisjoint(candidates)
        if name not in updates and name not in inner and node.op not in (*PLACEHOLDERS, "Const")
        for value in graph.operation(name).outputs
        if value.dtype.category != "opaque"
    ]
    needed = graph_defs.ancestors(nodes, [value.name for value in outputs])
    signature_def = meta_graph.signature_def[DEFAULT_SIGNATURE]
    for value in outputs:
        _describe(signature_def.outputs, value)
    for name in needed:
        if nodes[name].op in PLACEHOLDERS:
            _describe(signature_def.inputs, graph.output(name))


def _inside_control_flow(nodes: dict[str, Any], consumers: dict[str, set[str]]) -> set[str]:
    """Return the nodes in TF1 branches and loops, such as the unused `switch_t` of each `cond`.

    A run cannot fetch one, since it has no value in a branch that is not taken and many in a loop.
    """
    within = {
        name: {user for user in users if nodes[user].op not in _V1_CONTROL_FLOW_ENDS}
        for name, users in consumers.items()
    }
    return _descendants(within, [name for name in nodes if nodes[name].op in V1_CONTROL_FLOW])


def _training_nodes(meta_graph: Any) -> list[str]:
    """Return the nodes from which saving, summaries and gradients start, which must not be run."""
    names = _collection(meta_graph, "summaries")
    names.append(graph_defs.node_name(meta_graph.saver_def.filename_tensor_name))
    is_trained = "train_op" in meta_graph.collection_def
    for node in meta_graph.graph_def.node:
        is_gradient = is_trained and "gradients" in node.name.rpartition("/")[0]
        if is_gradient or node.op in _CHECKPOINT_OPS:
            names.append(node.name)
    return names


def _collection(meta_graph: Any, key: str) -> list[str]:
    if key not in meta_graph.collection_def:
        return []
    return [graph_defs.node_name(name) for name in meta_graph.collection_def[key].node_list.value]


def _descendants(consumers: dict[str, set[str]], roots: list[str]) -> set[str]:
    found, pending = set(), [name for name in roots if name in consumers]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += consumers[name]
    return found


def _describe(infos: Any, value: Output) -> None:
    info = infos[value.name.removesuffix(":0")]
    info.name, info.dtype = value.name, value.dtype.number
    info.tensor_shape.SetInParent()
    shapes.to_proto(value.shape, info.tensor_shape)
