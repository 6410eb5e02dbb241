"""Traced functions, control flow and input pipelines."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Row, compare

import tfcffi as tfc
from tfcffi import ops


def _mlp(relu: Any, weights: list[Any]) -> Any:
    def forward(x: Any) -> Any:
        for each in weights:
            x = relu(x @ each + 1.0)
        return x

    return forward


def _counting(while_loop: Any) -> Any:
    return lambda n: while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + i), (0, 0))


def rows() -> Iterator[Row]:
    small = np.ones((2, 2), np.float32)
    a, A = tfc.tensor(small), tf.constant(small)
    ours = tfc.function(lambda x: x + x)
    theirs = tf.function(lambda x: x + x)
    yield compare("Call of a one-op traced function", lambda: ours(a), lambda: theirs(A), 5)
    yield compare("The same, given an array", lambda: ours(small), lambda: theirs(small))

    fixed = tfc.function(lambda x: x + x, signature=[tfc.Spec((None, 2))])
    FIXED = tf.function(lambda x: x + x, input_signature=[tf.TensorSpec((None, 2))])
    yield compare("The same, with a signature", lambda: fixed(a), lambda: FIXED(A))

    def nested(batch: dict[str, Any], scale: float) -> dict[str, Any]:
        return {"y": batch["x"] * scale, "z": [batch["w"][0] + batch["w"][1]]}

    nest, NEST = tfc.function(nested), tf.function(nested)
    yield compare(
        "Traced call with nested arguments",
        lambda: nest({"x": a, "w": [a, a]}, scale=2.0),
        lambda: NEST({"x": A, "w": [A, A]}, scale=2.0),
    )

    for case, size, batch in (("3-layer MLP", 32, 1), ("large MLP", 1024, 256)):
        values = [np.full((size, size), 1 / size, np.float32)] * 3
        mlp = _mlp(ops.Relu, [*map(tfc.Variable, values)])
        MLP = _mlp(tf.nn.relu, [*map(tf.Variable, values)])
        x = np.ones((batch, size), np.float32)
        names = {"f": tfc.function(mlp), "F": tf.function(MLP)}
        names |= {"x": tfc.tensor(x), "X": tf.constant(x)}
        yield compare(f"Traced call, {case}", "f(x)", "F(X)", names=names)

    # Without AutoGraph, which would add to TensorFlow's time.
    names = {"tfc": tfc, "tf": tf, "mlp": mlp, "MLP": MLP}
    yield compare(
        "Tracing a 3-layer MLP",
        "tfc.function(mlp).concrete(tfc.Spec((None, 1024)))",
        "tf.function(MLP, autograph=False).get_concrete_function(tf.TensorSpec((None, 1024)))",
        3,
        names,
    )
    loop, LOOP = _counting(tfc.while_loop), _counting(tf.while_loop)
    n, N = tfc.tensor(1000), tf.constant(1000)
    yield compare(
        "Tracing a loop",
        lambda: tfc.function(loop).concrete(n),
        lambda: tf.function(LOOP, autograph=False).get_concrete_function(N),
        3,
    )
    traced, TRACED = tfc.function(loop), tf.function(LOOP)
    yield compare("Traced loop, 1,000 steps", lambda: traced(n), lambda: TRACED(N))
    yield compare("Eager loop, 1,000 steps", lambda: loop(n), lambda: LOOP(N), rounds=3)

    numbers, NUMBERS = ops.RangeDataset(0, 1000, 1, [tfc.int64], [()]), tf.data.Dataset.range(1000)
    yield compare(
        "Iterating 1,000 elements",
        lambda: list(tfc.iterate(numbers)),
        lambda: list(NUMBERS),
        rounds=3,
    )
