"""Ops with Python kernels, graph passes and metrics."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth
from tensorflow.python.eager import monitoring as tf_monitoring

import tfcffi as tfc
from tfcffi import monitoring

# Lower-case names are tfcffi's values, and upper-case ones are TensorFlow's.
CASES = [
    ("Python op, 2x2", "twice(a)", "TWICE(A)", 1.5),
    ("Python op, scalar", "twice(s)", "TWICE(S)", 1.5),
    ("Python op, 16 MB", "twice(big)", "TWICE(BIG)"),
    ("Python op, 16 MB in and a scalar out", "first(big)", "FIRST(BIG)"),
    ("Python op, 8 inputs", "total([a] * 8)", "TOTAL([A] * 8)"),
    ("Python op, 1,000 strings", "flip(words)", "FLIP(WORDS)"),
    ("Python op in a traced function", "traced(a)", "TRACED(A)", 3),
    ("Counter increment", "cell.increment(1)", "CELL.increase_by(1)", 1),
    (
        "Counter increment, by label",
        "hits.labels('home').increment(1)",
        "HITS.get_cell('home').increase_by(1)",
        1,
    ),
    (
        "Counter increment, by named label",
        "hits.labels(route='home').increment(1)",
        "HITS.get_cell('home').increase_by(1)",
    ),
    ("Counter value", "cell.value", "CELL.value()"),
    ("Gauge set", "depth.set(3)", "DEPTH.set(3)"),
    ("Sampler add", "sizes.add(3.0)", "SIZES.add(3.0)"),
    (
        "Sampler value, against a HistogramProto and the reading of its fields",
        "sizes.value",
        "h = SIZES.value(); h.num, h.sum, h.sum_squares, h.min, h.max, *h.bucket_limit, *h.bucket",
    ),
]


def numpy_function(kernel: Callable[..., object], dtype: tf.DType) -> Callable[..., object]:
    return lambda x: tf.numpy_function(kernel, [x], dtype)


def names() -> dict[str, object]:
    arrays = {
        "a": np.ones((2, 2), np.float32),
        "s": np.float32(1),
        "big": np.ones(2**22, np.float32),
        "words": np.array([b"word"] * 1000, object),
    }
    values: dict[str, object] = {name: tfc.tensor(each) for name, each in arrays.items()}
    values |= {name.upper(): tf.constant(each) for name, each in arrays.items()}

    kernels = {
        "twice": (lambda x: x * 2, "float32", lambda x: [x]),
        "first": (lambda x: x[0], "float32", None),
        "flip": (lambda x: x[::-1], "string", None),
    }
    for name, (kernel, dtype, shape) in kernels.items():
        specs = {"inputs": [f"x: {dtype}"], "outputs": [f"y: {dtype}"]}
        values[name] = tfc.define_op(f"Timed_{name}", **specs, shape=shape)(kernel)
        values[name.upper()] = numpy_function(kernel, tf.as_dtype(dtype))
    lists = {"inputs": ["xs: N * float"], "outputs": ["y: float"], "attrs": ["N: int"]}

    hits = monitoring.Counter("/ours/hits", labels=["route"])
    their_hits = tf_monitoring.Counter("/theirs/hits", "", "route")
    their_depth = tf_monitoring.IntGauge("/theirs/depth", "")
    their_sizes = tf_monitoring.Sampler(
        "/theirs/sizes", tf_monitoring.ExponentialBuckets(1, 2, 10), ""
    )
    return values | {
        "total": tfc.define_op("Timed_total", **lists)(lambda xs: xs[0] + xs[-1]),
        "TOTAL": lambda xs: tf.numpy_function(lambda *xs: xs[0] + xs[-1], xs, tf.float32),
        "traced": tfc.function(lambda x: values["twice"](x)),
        "TRACED": tf.function(lambda x: values["TWICE"](x), autograph=False),
        "hits": hits,
        "HITS": their_hits,
        "cell": hits.labels("home"),
        "CELL": their_hits.get_cell("home"),
        "depth": monitoring.Gauge("/ours/depth"),
        "DEPTH": their_depth.get_cell(),
        "sizes": monitoring.Sampler("/ours/sizes", buckets=monitoring.ExponentialBuckets(1, 2, 10)),
        "SIZES": their_sizes.get_cell(),
        "KEPT": (their_depth, their_sizes),  # TensorFlow's cells do not keep their metric alive.
    }


def our_labels(count: int) -> None:
    with monitoring.Counter("/ours/many", labels=["user"]) as counter:
        for user in map(str, range(count)):
            counter.labels(user).increment(1)


def their_labels(count: int) -> None:
    counter = tf_monitoring.Counter("/theirs/many", "", "user")
    for user in map(str, range(count)):
        counter.get_cell(user).increase_by(1)


def add_instead(graph_def: Any) -> Any:
    for node in graph_def.node:
        if node.op == "Atan2":
            node.op = "AddV2"
    return graph_def


def rewritten_runs(nodes: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """TensorFlow's Python has no passes, so there the graph is rewritten before it is imported."""
    graph = tfc.Graph()
    with graph.as_default():
        x = y = tfc.ops.Placeholder(dtype=tfc.float32, shape=(), name="x")
        for _ in range(nodes):
            y = tfc.ops.Atan2(y, x)
    data = graph.to_graph_def().SerializeToString()

    def ours() -> None:
        with tfc.graph_pass(add_instead):
            tfc.Session(tfc.Graph.from_graph_def(data)).run(y.name, {"x:0": 1})

    def theirs() -> None:
        with tf.Graph().as_default():
            tf.import_graph_def(add_instead(tf.compat.v1.GraphDef.FromString(data)), name="")
            tf.compat.v1.Session().run(y.name, {"x:0": 1})

    return ours, theirs


def rows() -> Iterator[Row | Growth]:
    values = names()
    for case in CASES:
        yield compare(*case, names=values)
    yield compare("1,000 new label values", partial(our_labels, 1000), partial(their_labels, 1000))
    gc.freeze()  # Or each full collection would go through the objects of TensorFlow's Python.
    yield growth("New label values", lambda count: partial(our_labels, count), 10_000)
    gc.unfreeze()
    yield compare("First run with a graph pass, 200 nodes", *rewritten_runs(200), rounds=3)
    yield growth("First run with a graph pass, by nodes", lambda n: rewritten_runs(n)[0], 200)
