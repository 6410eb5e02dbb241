"""Building, loading and inspecting graphs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from harness import Growth, Row, Work, compare, growth

import tfcffi as tfc
from tfcffi import ops

v1 = tf.compat.v1


def _chain(graph: Any, placeholder: Any, nodes: int = 10_000) -> Any:
    with graph.as_default():
        x = y = placeholder("float32", (None, 8))
        for _ in range(nodes // 3):
            y = y * 0.5 + x
    return graph


def _imported(graph_def: Any) -> Any:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def _shapes(operations: Any) -> list[Any]:
    return [value.shape for operation in operations for value in operation.inputs]


def _infer_with_tensorflow() -> Any:
    with tf.Graph().as_default():
        return (v1.placeholder("float32", (3, 2)) @ v1.placeholder("float32", (2, None))).shape


def rows() -> Iterator[Row | Growth]:
    yield compare(
        "Building a 10,000-node graph",
        lambda: _chain(tfc.Graph(), ops.Placeholder),
        lambda: _chain(tf.Graph(), v1.placeholder),
        rounds=2,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.pb")
        _chain(tfc.Graph(), ops.Placeholder).save(path)
        yield compare(
            "Loading a 10,000-node graph",
            lambda: tfc.Graph.load(path),
            lambda: _imported(v1.GraphDef.FromString(path.read_bytes())),
            rounds=2,
        )
    ours, theirs = _chain(tfc.Graph(), ops.Placeholder, 1500), tf.Graph()
    graph_def = v1.GraphDef.FromString(ours.to_graph_def().SerializeToString())
    with theirs.as_default():
        tf.import_graph_def(graph_def, name="")
    yield compare("A 1,500-node graph to a GraphDef", ours.to_graph_def, theirs.as_graph_def)
    yield compare(
        "Importing it and reading every input's shape",
        lambda: _shapes(tfc.Graph.from_graph_def(graph_def)),
        lambda: _shapes(_imported(graph_def).get_operations()),
        rounds=4,
    )
    yield compare(
        "`infer_shapes`, against a scratch graph",
        lambda: tfc.infer_shapes("MatMul", [(3, 2), (2, None)]),
        _infer_with_tensorflow,
    )

    def building(nodes: int) -> Work:
        return lambda: _chain(tfc.Graph(), ops.Placeholder, nodes)

    def inspecting(nodes: int) -> Work:
        graph_def = _chain(tfc.Graph(), ops.Placeholder, nodes).to_graph_def()
        return lambda: [each.outputs[0].consumers for each in tfc.Graph.from_graph_def(graph_def)]

    yield growth("Building a graph, by nodes", building, 1000)
    yield growth("Importing a graph and listing every consumer, by nodes", inspecting, 1000)
