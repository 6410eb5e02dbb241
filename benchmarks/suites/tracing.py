"""Calling and tracing functions."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth
from suites.training import OURS, Library, Work, chain, normal, side_by_side

import tfcffi as tfc
from tfcffi import ops


def _mlp(relu: Any, weights: list[Any]) -> Any:
    def forward(x: Any) -> Any:
        for each in weights:
            x = relu(x @ each + 1.0)
        return x

    return forward


def method(library: Library) -> Work:
    class Model:
        double = library.function(lambda self, x: x + x)

    model, x = Model(), library.tensor(normal(4))
    return lambda: model.double(x)


def concrete(library: Library) -> Work:
    x = library.tensor(normal(4))
    return functools.partial(library.concrete(library.function(lambda x: x + x), x), x)


def compiled(library: Library) -> Work:
    function = library.function(chain(library, 10), jit_compile=True)
    return functools.partial(function, library.tensor(normal(4)))


def counter(library: Library) -> Work:
    count = library.api.Variable(0.0)

    def increment() -> None:
        count.assign_add(1.0)

    return library.function(increment)


def many_arguments(library: Library, count: int = 100) -> Work:
    values = [library.tensor(normal(4)) for _ in range(count)]
    return functools.partial(library.function(lambda values: values), values)


def many_captures(library: Library, count: int = 100) -> Work:
    variables = [library.api.Variable(normal(4)) for _ in range(count)]
    return library.function(lambda: [each * 2 for each in variables])


def many_shapes(library: Library, count: int = 200) -> Work:
    function = library.function(chain(library, 6))
    values = [library.tensor(normal(size + 1)) for size in range(count)]
    for value in values:
        function(value)
    return lambda: [*map(function, values)]


def first_call(library: Library, length: int = 100) -> Work:
    return lambda: library.function(chain(library, length))(library.tensor(normal(4)))


def tracing_ops(length: int) -> Work:
    return lambda: tfc.function(chain(OURS, length)).concrete(tfc.Spec((4,)))


def nested_calls(library: Library, depth: int = 5) -> Work:
    def trace_and_call() -> Any:
        function = library.tanh
        for _ in range(depth):
            function = library.function(lambda x, inner=function: inner(x) * x)
        return function(library.tensor(normal(4)))

    return trace_and_call


CASES = {
    "Call of a traced method": method,
    "Call of a concrete function": concrete,
    "Call of a compiled function": compiled,
    "Traced call that adds to a variable": counter,
    "Traced call with 100 arguments": many_arguments,
    "Traced call with 100 captures": many_captures,
}


def rows() -> Iterator[Row | Growth]:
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
    yield from (side_by_side(*case) for case in CASES.items())
    yield side_by_side("Traced calls with 200 shapes in turn", many_shapes, rounds=3)
    yield side_by_side("First call of 100 ops", first_call, rounds=3)
    yield side_by_side("First call of five nested functions", nested_calls, rounds=3)
    yield growth("Tracing, ops", tracing_ops, 1000)
    for case, make, size in (
        ("Traced call, arguments", many_arguments, 100),
        ("Traced call, captures", many_captures, 100),
        ("Traced calls, cached shapes", many_shapes, 50),
        ("First call, nested functions", nested_calls, 3),
    ):
        yield growth(case, functools.partial(make, OURS), size)
