"""Tapes, Jacobians, and gradients through traces and graphs."""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from harness import Growth, Row, growth
from suites.training import OURS, Library, Work, chain, normal, side_by_side

import tfcffi as tfc


def gradient_of(library: Library, loss: Work, *shapes: Any, method: str = "gradient") -> Work:
    inputs = [library.tensor(normal(*shape)) for shape in shapes]

    def gradient() -> Any:
        with library.api.GradientTape() as tape:
            tape.watch(inputs[0])
            result = loss(*inputs)
        return getattr(tape, method)(result, inputs[0])

    return gradient


def three_ops(library: Library, **traced: bool) -> Work:
    def loss(a: Any, b: Any) -> Any:
        return library.total(a @ b * a)

    loss = library.function(loss, **traced) if traced else loss
    return gradient_of(library, loss, (2, 2), (2, 2))


def long_chain(library: Library, length: int = 1000) -> Work:
    return gradient_of(library, chain(library, length), (4,))


def large_values(library: Library) -> Work:
    return gradient_of(library, lambda x, y: library.mean((x * y - y) ** 2), (1000, 1000), (1000,))


def many_variables(library: Library, count: int = 100) -> Work:
    variables = [library.api.Variable(normal(4)) for _ in range(count)]

    def gradient() -> Any:
        with library.api.GradientTape() as tape:
            total = sum(variables, 0.0)
        return tape.gradient(total, variables)

    return gradient


def persistent(library: Library) -> Work:
    x = library.api.Variable(normal(4))
    with library.api.GradientTape(persistent=True) as tape:
        y = chain(library, 20)(x)
    return lambda: tape.gradient(y, x)


def second_order(library: Library) -> Work:
    def slope(x: Any) -> Any:
        with library.api.GradientTape() as tape:
            tape.watch(x)
            y = chain(library, 6)(x)
        return tape.gradient(y, x)

    return gradient_of(library, slope, (4,))


def jacobian(library: Library, size: int = 300, method: str = "jacobian") -> Work:
    shapes = (1 if method == "jacobian" else 32, 16), (16, size)
    return gradient_of(library, lambda x, w: library.tanh(x @ w), *shapes, method=method)


def tracing_a_jacobian(library: Library) -> Work:
    work = jacobian(library)
    return lambda: library.function(lambda: work())()


def recurrence(library: Library, passes: int = 100) -> Work:
    @library.function
    def loss(rows: Any, w: Any) -> Any:
        def step(i: Any, state: Any) -> Any:
            return i + 1, library.tanh(state @ w + rows[i])

        return library.api.while_loop(lambda i, _: i < passes, step, (0, rows[0]))[1]

    return gradient_of(library, loss, (passes, 8, 16), (16, 16))


def branch(library: Library) -> Work:
    loss = library.function(lambda x: library.api.cond(x[0] > 0, lambda: x * x, lambda: -x))
    return gradient_of(library, loss, (64,))


def every_row(library: Library) -> Work:
    return gradient_of(library, lambda x: [x[at] for at in range(100)], (100, 1024))


def custom(library: Library) -> Work:
    halved = library.api.custom_gradient(lambda x: (library.tanh(x), lambda g: g * 0.5))
    return gradient_of(library, halved, (4,))


def in_a_graph(library: Library, length: int = 100) -> Work:
    placeholder = tfc.ops.Placeholder if library is OURS else tf.compat.v1.placeholder

    def build() -> None:
        with library.api.Graph().as_default():
            x = placeholder(library.api.float32, [4])
            library.api.gradients(chain(library, length)(x), x)

    return build


def checker(library: Library) -> Work:
    check = tfc.check_gradients if library is OURS else tf.test.compute_gradient
    x = library.tensor(normal(50).astype("float64"))
    return lambda: check(lambda x: library.total(library.tanh(x)), [x])


CASES = {
    "Tape and gradient over 1,000 small ops": long_chain,
    "Tape and gradient over a million elements": large_values,
    "Gradient by 100 variables": many_variables,
    "Another gradient from a persistent tape": persistent,
    "Second derivative": second_order,
    "Gradient across a traced call": functools.partial(three_ops, jit_compile=False),
    "Gradient across a compiled call": functools.partial(three_ops, jit_compile=True),
    "Gradient across a traced branch": branch,
    "Gradient across a traced loop of 100 passes": recurrence,
    "Gradient through each of 100 rows": every_row,
    "Custom gradient": custom,
    "Jacobian of 300 elements, traced": lambda library: library.function(jacobian(library)),
    "Checking a gradient of 50 elements": checker,
}
SLOW_CASES = {
    "Jacobian of 300 elements": jacobian,
    "Batch Jacobian of 32 rows of 300": functools.partial(jacobian, method="batch_jacobian"),
    "Tracing and running that Jacobian": tracing_a_jacobian,
    "Building 100 ops and their gradient in a graph": in_a_graph,
}


def rows() -> Iterator[Row | Growth]:
    yield side_by_side("Tape and gradient over three small ops", three_ops, 4)
    yield from (side_by_side(*case) for case in CASES.items())
    yield from (side_by_side(*case, rounds=3) for case in SLOW_CASES.items())
    for case, make, size in (
        ("Tape, ops", long_chain, 1000),
        ("Tape, variables", many_variables, 100),
        ("Gradient of a traced loop over rows, passes", recurrence, 300),
        ("Gradient in a graph, ops", in_a_graph, 100),
    ):
        yield growth(case, functools.partial(make, OURS), size)
