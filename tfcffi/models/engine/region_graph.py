"""RegionGraph: a region's nodes, as OpenVINO reads them and as the runtime runs them."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfcffi import protos
from tfcffi.core.conversion import Array
from tfcffi.core.memory import release_free_memory
from tfcffi.dispatch import scope
from tfcffi.eager.scope import outermost
from tfcffi.errors import ClosedError
from tfcffi.graph.graph import Graph
from tfcffi.models.engine.region import Shapes, ShapeValues
from tfcffi.ovapi.compiled_model import input_name, output_name
from tfcffi.session.call import Call
from tfcffi.session.session import Session
from tfcffi.transforms import serialization
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.library import Library
from tfcffi.transforms.partitioning import Subgraph, copy_node
from tfcffi.transforms.pipeline import Pipeline
from tfcffi.transforms.shape_inference import shape_attr

_MOST_INLINE_ELEMENTS = 4096


class RegionGraph:
    """The RegionDefinition of a Subgraph.

    Args:
        subgraph: What the partitioner cut out.
        config: The serialised ConfigProto of the model's session.
        versions: The VersionDef of the model's graph.
    """

    def __init__(self, subgraph: Subgraph, config: bytes, versions: Any) -> None:
        self._subgraph, self._config, self._versions = subgraph, config, versions
        self._calls: dict[float | None, tuple[Session, Call, list[Array]]] = {}
        # A run keeps its session, even after `release_memory` has dropped that from `_calls`.
        self._sessions, self._is_closed = weakref.WeakSet[Session](), False
        self._lock = threading.RLock()

    def graph_def(self, input_shapes: Shapes, constants: ShapeValues) -> Iterator[bytes]:
        """Serialise one node at a time, so that the weights are never all copied at once."""
        body, values = self._copy(), dict(constants)
        for position, (node, shape) in enumerate(zip(body.arguments, input_shapes, strict=True)):
            if position in values:
                # The placeholder remains, unused, so that all variants take the same inputs.
                body.arguments[position] = copy_node(node, ())
                value = np.frombuffer(values[position], np.int32).reshape(shape)  # type: ignore[arg-type]
                node.become_constant(value, node.attr("dtype"))
            body.arguments[position].update(shape=shape_attr(shape))
        return (part.SerializeToString() for part in self._parts(body))

    def run(self, arrays: Sequence[Array], timeout: float | None = None) -> list[Array]:
        """Run the region on the runtime."""
        with self._lock:
            if self._is_closed:
                raise ClosedError("This SavedModel is closed")
            prepared = self._calls.get(timeout) or self._prepare(timeout)
            session, call, weights = self._calls[timeout] = prepared
            self._sessions.add(session)
        return call(*arrays, *weights)

    def close(self) -> None:
        """Cancel the runs in progress, and refuse new ones."""
        with self._lock:
            self._is_closed, self._calls, sessions = True, {}, [*self._sessions]
        for session in sessions:
            session.close()

    def release_memory(self) -> None:
        """Give back the memory that a run or a compilation has used for copies of the weights."""
        self._calls = {}
        values = (node.value for node in self._subgraph.body.nodes())
        release_free_memory(sum(value.nbytes for value in values if value is not None))

    def _prepare(self, timeout: float | None) -> tuple[Session, Call, list[Array]]:
        """Make a session that is fed the weights, so that it keeps no copy of them."""
        body, weights = self._copy(), []
        for node in body.nodes():
            if node.value is not None and node.value.size > _MOST_INLINE_ELEMENTS:
                weights.append(value := node.value)
                node.become(
                    "Placeholder", (), dtype=node.attr("dtype"), shape=shape_attr(value.shape)
                )
                body.arguments.append(node)
        with contextlib.closing(Pipeline(Library(()), self._config)) as pipeline:
            pipeline.lower(body)
        graph, graph_def = Graph(), protos.GraphDef()
        for part in self._parts(body):
            graph_def.MergeFrom(part)
        graph_def.library.function.extend(pipeline.library.functions.values())
        with scope.using(outermost()):
            graph.import_graph_def(graph_def)
        feeds = [graph[f"{input_name(index)}:0"] for index in range(len(body.arguments))]
        fetches = [graph[f"{output_name(index)}:0"] for index in range(len(body.outputs))]
        session = Session.for_lowered(graph, self._config)
        return session, session.prepare(fetches, feeds, timeout=timeout), weights

    def _copy(self) -> Dataflow:
        body, copies = self._subgraph.body, dict[Node, Node]()
        for node in body.nodes():
            copies[node] = copy_node(node, [Edge(copies[source], p) for source, p in node.inputs])
        outputs = [
            node.derive("Identity", [Edge(copies[node], port)], T=dtype)
            for (node, port), dtype in zip(body.outputs, self._subgraph.output_dtypes, strict=True)
        ]
        return Dataflow(outputs, [], [copies[node] for node in body.arguments])

    def _parts(self, body: Dataflow) -> Iterator[Any]:
        """Yield GraphDefs that together hold the body, with the names that CompiledModel uses."""
        nodes = body.nodes()
        names = {node: f"{node.name}_{position}" for position, node in enumerate(nodes)}
        names |= {node: input_name(index) for index, node in enumerate(body.arguments)}
        names |= {edge.node: output_name(index) for index, edge in enumerate(body.outputs)}
        names |= {n: f"region/{names[n]}" for n in set(nodes) - set(body.roots())}
        yield protos.GraphDef(versions=self._versions)
        for node in nodes:
            part = protos.GraphDef()
            inputs = serialization.graph_inputs(node, names)
            serialization.write_node(node, names, inputs, part.node.add())
            yield part
