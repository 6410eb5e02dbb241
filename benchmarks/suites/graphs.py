"""Building, loading and running graphs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Row, compare

import tfcffi as tfc
from tfcffi import ops

v1 = tf.compat.v1


def _chain(graph: Any, placeholder: Any) -> Any:
    with graph.as_default():
        x = y = placeholder("float32", (None, 8))
        for _ in range(3333):
            y = y * 0.5 + x
    return graph


def _mlp(graph: Any, placeholder: Any, relu: Any) -> tuple[Any, Any]:
    with graph.as_default():
        x = y = placeholder("float32", (None, 32), name="x")
        for _ in range(3):
            y = relu(y @ np.full((32, 32), 1 / 32, np.float32) + 1.0)
    return x, y


def _load_with_tensorflow(path: Path) -> None:
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")


def rows() -> Iterator[Row]:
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
            lambda: _load_with_tensorflow(path),
            rounds=2,
        )

    x, y = _mlp(tfc.Graph(), ops.Placeholder, ops.Relu)
    X, Y = _mlp(tf.Graph(), v1.placeholder, tf.nn.relu)
    with tfc.Session(x.graph) as s, v1.Session(graph=X.graph) as S:
        names = {"s": s, "S": S, "x": x, "y": y, "X": X, "Y": Y}
        names |= {"call": s.prepare([y], [x]), "CALL": S.make_callable(Y, [X])}
        names |= {"one": np.ones((1, 32), np.float32), "many": np.ones((2**18, 32), np.float32)}
        for case, ours, theirs in (
            ("`Session.run`, 3-layer MLP", "s.run(y, {x: one})", "S.run(Y, {X: one})"),
            (
                "The same by name, into a dict",
                "s.run({'y': 'Relu_2:0'}, {'x:0': one})",
                "S.run({'y': 'Relu_2:0'}, {'x:0': one})",
            ),
            ("The same, prepared", "call(one)", "CALL(one)"),
            ("The same, 32 MB in and out", "s.run(y, {x: many})", "S.run(Y, {X: many})"),
        ):
            yield compare(case, ours, theirs, names=names, rounds=8)

    with tf.Graph().as_default():
        COUNT = tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0])[0]
    with tfc.Graph().as_default():
        count = tfc.while_loop(lambda i: i < 3, lambda i: i + 1, 0)
    with tfc.Session(count.graph) as s, v1.Session(graph=COUNT.graph) as S:
        yield compare("`Session.run`, a short loop", lambda: s.run(count), lambda: S.run(COUNT))
