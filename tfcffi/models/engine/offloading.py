"""Hands the regions of a model's optimised graph to OpenVINO, and records what went where."""

import collections
from collections.abc import Mapping
from typing import Any

from tfcffi import files, protos
from tfcffi.models import meta_graphs
from tfcffi.models.engine.cache import ModelCache
from tfcffi.models.engine.direct_call import Wiring
from tfcffi.models.engine.plan import EnginePlan
from tfcffi.models.engine.region import Engine, Region, RegionInterface
from tfcffi.models.engine.region_graph import RegionGraph
from tfcffi.models.engine.region_op import region_node
from tfcffi.models.load_options import LoadOptions
from tfcffi.models.model_files import ModelFiles
from tfcffi.models.reader import StoredModel
from tfcffi.session.session import Session
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.openvino_ops import OpenVinoSelector, ignores_bad_sizes
from tfcffi.transforms.partitioning import Partition, Subgraph, partition
from tfcffi.transforms.passes.expand_tiles import expand_tiles


def empty_plan(model: ModelFiles, options: LoadOptions, config: bytes) -> EnginePlan:
    """Return a plan with no regions yet, for a model whose session has this ConfigProto."""
    cache = None
    if options.cache is not None:
        paths = filter(files.exists, [model.file, f"{model.variables}.index"])
        cache = ModelCache(options, map(files.read, paths))
    threads = protos.parse(config, "ConfigProto").intra_op_parallelism_threads
    return EnginePlan(Engine(options, threads, cache))


def offload(
    plan: EnginePlan,
    stored: StoredModel,
    session: Session,
    config: bytes,
    graph: Dataflow,
    edges: Mapping[str, Edge],
) -> None:
    """Partition a model's graph in place.

    Args:
        plan: What to fill with the regions.
        stored: The model as it was saved.
        session: The session that will run the graph.
        config: Its serialised ConfigProto.
        graph: What all the signatures need.
        edges: Each tensor and op that the signatures name.
    """
    meta_graph = stored.meta_graph
    if plan.engine.cache and _has_unindexed_weights(stored):
        values = (node.value for node in graph.nodes() if node.value is not None)
        plan.engine.cache.extend_key(v.tobytes() for v in values if not v.dtype.hasobject)
    # This is a copy, because a part of the meta graph would keep the whole alive.
    versions = protos.parse(meta_graph.graph_def.versions, "VersionDef")
    op_counts = {}
    expand_tiles(graph)

    def add_region(subgraph: Subgraph, inputs: list[Edge]) -> Node:
        name, body = f"region_{len(plan.regions)}", subgraph.body
        interface = RegionInterface(
            name,
            [argument.attr("dtype").name for argument in body.arguments],
            [dtype.name for dtype in subgraph.output_dtypes],
            subgraph.shape_arguments,
            any(map(ignores_bad_sizes, body.nodes())),
        )
        definition = RegionGraph(subgraph, config, versions)
        plan.regions[name] = Region(interface, plan.engine, lambda: definition)
        plan.on_close.append(definition.close)
        op_counts[name] = collections.Counter(node.op for node in body.nodes() if node.inputs)
        return region_node(plan.regions[name], inputs, session)

    signature_defs, runs = meta_graphs.signature_defs(meta_graph), {}
    for key in signature_defs:
        feeds, fetches, targets = meta_graphs.signature_names(meta_graph, key)
        wanted = [_origin(edges[name]).node for name in fetches]
        wanted += [edges[name].node for name in targets]
        runs[key] = {edges[name].node for name in feeds}, wanted
    for key, found in partition(graph, runs, OpenVinoSelector(graph), add_region).items():
        if wiring := _wiring(found, signature_defs[key], edges):
            plan.wirings[key] = wiring
        plan.report.append(f"Signature {key!r}{', called directly' if wiring else ''}:")
        for call in found.calls:
            where = f"On OpenVINO in {plan.engine.precision}, as {call.name}"
            plan.report.append(f"  {where}: {_listing(op_counts[call.name])}")
        for reason, counts in found.refused.items():
            if listing := _listing(counts):
                plan.report.append(f"  On the runtime ({reason}): {listing}")


def _has_unindexed_weights(stored: StoredModel) -> bool:
    """Return whether a weight could change without a change to the graph or the index.

    An initialiser may read a file or draw random numbers, and TF1's first format has no index.
    """
    model = stored.files
    lacks_index = model.has_checkpoint() and not files.exists(f"{model.variables}.index")
    return lacks_index or bool(meta_graphs.initializers(stored.meta_graph))


def _wiring(found: Partition, signature_def: Any, edges: Mapping[str, Edge]) -> Wiring | None:
    """Return how to call a signature directly, if it is nothing but one region of dense tensors."""
    inputs, outputs = signature_def.inputs, signature_def.outputs
    is_dense = all(info.name for info in (*inputs.values(), *outputs.values()))
    if len(found.calls) != 1 or found.refused or signature_def.defaults or not is_dense:
        return None
    (call,), keys = found.calls, {edges[inputs[key].name]: key for key in inputs}
    fetches = [_origin(edges[outputs[key].name]) for key in sorted(outputs)]
    if len(keys) < len(inputs) or not keys.keys() >= set(call.inputs):
        return None
    if any(node is not call for node, _ in fetches):
        return None
    return Wiring(call.name, [keys[edge] for edge in call.inputs], [port for _, port in fetches])


def _origin(edge: Edge) -> Edge:
    """Look through the identities that are left because they carry the names of outputs."""
    while edge.node.op in ("Identity", "IdentityN") and not (
        edge.node.controls or edge.node.is_fed
    ):
        edge = edge.node.inputs[edge.port]
    return edge


def _listing(counts: collections.Counter[str]) -> str:
    """Leave out the ops that compute nothing."""
    pairs = (
        pair for pair in counts.most_common() if pair[0] not in ("Identity", "IdentityN", "NoOp")
    )
    return ", ".join(f"{count} {op}" for op, count in pairs)
