"""Running graphs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Growth, Row, Work, compare, growth

import tfcffi as tfc
from tfcffi import ops

v1 = tf.compat.v1


def _mlp(graph: Any, placeholder: Any, relu: Any) -> tuple[Any, Any]:
    with graph.as_default():
        x = y = placeholder("float32", (None, 32), name="x")
        for _ in range(3):
            y = relu(y @ np.full((32, 32), 1 / 32, np.float32) + 1.0)
    return x, y


def _negations(graph: Any, placeholder: Any, count: int) -> tuple[list[Any], dict[Any, Any]]:
    with graph.as_default():
        inputs = [placeholder("float32", (None,)) for _ in range(count)]
        return [-x for x in inputs], dict.fromkeys(inputs, np.ones(3, np.float32))


def wide_rows() -> Iterator[Row | Growth]:
    def run(count: int) -> Work:
        fetches, feeds = _negations(tfc.Graph(), ops.Placeholder, count)
        return partial(tfc.Session(fetches[0].graph).run, fetches, feeds)

    fetches, feeds = _negations(tf.Graph(), v1.placeholder, 100)
    theirs = partial(v1.Session(graph=fetches[0].graph).run, fetches, feeds)
    yield compare("`Session.run`, 100 feeds and fetches", run(100), theirs)
    yield growth("`Session.run`, by feeds and fetches", run, 100)


def queue_row() -> Row:
    def put_and_take(graph: Any, raw: Any, session: Any) -> Work:
        with graph.as_default():
            queue = raw.FIFOQueueV2(component_types=["int32"])
            put = raw.QueueEnqueueV2(handle=queue, components=[1])
            taken = raw.QueueDequeueV2(handle=queue, component_types=["int32"])
        run = session(graph=graph).run
        return lambda: (run(put), run(taken))

    ours = put_and_take(tfc.Graph(), ops, tfc.Session)
    theirs = put_and_take(tf.Graph(), tf.raw_ops, v1.Session)
    return compare("`Session.run`, an enqueue and a dequeue", ours, theirs)


def rows() -> Iterator[Row | Growth]:
    x, y = _mlp(tfc.Graph(), ops.Placeholder, ops.Relu)
    X, Y = _mlp(tf.Graph(), v1.placeholder, tf.nn.relu)
    one = np.ones((1, 32), np.float32)
    yield compare(
        "A new session and its first run, 3-layer MLP",
        lambda: tfc.Session(x.graph).run(y, {x: one}),
        lambda: v1.Session(graph=X.graph).run(Y, {X: one}),
    )
    with tfc.Session(x.graph) as s, v1.Session(graph=X.graph) as S:
        names = {"s": s, "S": S, "x": x, "y": y, "X": X, "Y": Y}
        names |= {"call": s.prepare([y], [x]), "CALL": S.make_callable(Y, [X])}
        names |= {"one": one, "many": np.ones((2**18, 32), np.float32)}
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
    yield queue_row()
    yield from wide_rows()
