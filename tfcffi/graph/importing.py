"""Adding the nodes of a GraphDef to a graph."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tfcffi import protos
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core.status import checked
from tfcffi.core.text import c_string, from_c_string
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import as_value
from tfcffi.errors import InvalidArgumentError
from tfcffi.graph.building import MOST_PROTO_BYTES, blocks_of, valid_name
from tfcffi.transforms.graph_defs import value_count

if TYPE_CHECKING:
    from tfcffi.graph.graph import Graph

Imported: TypeAlias = list[Any]


def _endpoint(name: str) -> tuple[bytes, int]:
    node, colon, index = c_string(name).partition(b":")
    if colon and not (index.isdigit() and len(index) < 10):
        raise InvalidArgumentError(f"{name!r} is not a name like 'op' or 'op:0'")
    return node, int(index or 0)


def _listed(function: Any, results: Pointer, *item_types: str) -> list[Any]:
    count = ffi.new("int *")
    arrays = [ffi.new(f"{each} **") for each in item_types]
    function(results, count, *arrays)
    return [[array[0][at] for at in range(count[0])] for array in arrays]


def _pair_gradients(graph: Graph, data: bytes) -> None:
    """The C API cannot tell which function a graph has as another's gradient."""
    for pair in protos.parse(data, "GraphDef").library.gradient:
        if function := graph.functions.get(pair.function_name):
            function.state.gradient = graph.functions.get(pair.gradient_func)


def add_node(graph: Graph, node_def: Any) -> None:
    """See `Graph.add_node`."""
    schema = graph._schema(node_def.op)
    endpoints = iter([graph.output(name).endpoint for name in node_def.input if name[0] != "^"])
    controls = [graph.operation(name[1:]) for name in node_def.input if name[0] == "^"]
    with graph._lock:
        pointer = graph.pointer
        description = lib.TF_NewOperation(pointer, c_string(node_def.op), c_string(node_def.name))
        lib.TF_SetDevice(description, c_string(node_def.device))
        for argument in schema.inputs:
            group = list(itertools.islice(endpoints, value_count(argument, node_def, schema)))
            if argument.is_list:
                lib.TF_AddInputList(description, group, len(group))
            else:
                lib.TF_AddInput(description, *group)
        for control in controls:
            lib.TF_AddControlInput(description, control.pointer)
        for name, value in node_def.attr.items():
            data = value.SerializeToString()
            checked(lib.TF_SetAttrValueProto, description, c_string(name), data, len(data))
        checked(lib.TF_FinishOperation, description)


def import_into(
    graph: Graph,
    graph_def: Any,
    prefix: str,
    input_map: Mapping[str, Any],
    return_elements: Iterable[str],
) -> Imported:
    """See `Graph.import_graph_def`."""
    data = protos.serialize(graph_def, "GraphDef")
    if len(data) > MOST_PROTO_BYTES:
        raise InvalidArgumentError("A GraphDef cannot be over 2 GB")
    blocks, settings = blocks_of(graph), current_scope().settings
    options = own(lib.TF_NewImportGraphDefOptions(), lib.TF_DeleteImportGraphDefOptions)
    prefix = (blocks.prefix + (prefix and valid_name(prefix))).rstrip("/")
    lib.TF_ImportGraphDefOptionsSetPrefix(options, prefix.encode())
    lib.TF_ImportGraphDefOptionsSetUniquifyNames(options, True)
    lib.TF_ImportGraphDefOptionsSetUniquifyPrefix(options, True)
    lib.TF_ImportGraphDefOptionsSetDefaultDevice(options, settings.device.encode())
    # Freezing a graph leaves constraints that name the variables it removed.
    lib.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, False)
    for control in blocks.controls:
        lib.TF_ImportGraphDefOptionsAddControlDependency(options, control.pointer)
    for name, value in input_map.items():
        if c_string(name).startswith(b"^"):
            control = graph.operation(value)
            lib.TF_ImportGraphDefOptionsRemapControlDependency(
                options, c_string(name)[1:], control.pointer
            )
        else:
            output = graph.as_input(as_value(value, scope=graph.building_scope(settings)))
            lib.TF_ImportGraphDefOptionsAddInputMapping(options, *_endpoint(name), output.endpoint)
    wanted = [return_elements] if isinstance(return_elements, str) else list(return_elements)
    for name in wanted:
        if b":" in c_string(name):
            lib.TF_ImportGraphDefOptionsAddReturnOutput(options, *_endpoint(name))
        else:
            lib.TF_ImportGraphDefOptionsAddReturnOperation(options, c_string(name))

    memory = ffi.from_buffer(data)
    buffer = ffi.new("TF_Buffer *", {"data": memory, "length": len(data)})
    with graph._lock:
        pointer = graph.pointer
        known = lib.TF_GraphNumFunctions(pointer)
        results = checked(lib.TF_GraphImportGraphDefWithResults, pointer, buffer, options)
        if lib.TF_GraphNumFunctions(pointer) > known:
            _pair_gradients(graph, data)
    results = own(results, lib.TF_DeleteImportGraphDefResults)
    missing = lib.TF_ImportGraphDefResultsMissingUnusedInputMappings
    if unused := [
        f"{from_c_string(name)}:{index}" if index >= 0 else f"^{from_c_string(name)}"
        for name, index in zip(*_listed(missing, results, "char *", "int"), strict=True)
    ]:
        raise InvalidArgumentError(f"input_map names what the GraphDef does not have: {unused}")
    [outputs] = _listed(lib.TF_ImportGraphDefResultsReturnOutputs, results, "TF_Output")
    [nodes] = _listed(lib.TF_ImportGraphDefResultsReturnOperations, results, "TF_Operation *")
    outputs, nodes = map(graph._output_at, outputs), map(graph._operation_at, nodes)
    return [next(outputs if ":" in name else nodes) for name in wanted]
