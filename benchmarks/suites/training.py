"""Tapes, gradients through traces, and whole training steps."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from harness import Row, compare

import tfcffi as tfc
from tfcffi import ops

Work = Callable[..., Any]


class Library(NamedTuple):
    """What the cases need, each as its library's users would write it."""

    api: Any
    tensor: Work
    total: Work
    mean: Work
    relu: Work
    tanh: Work
    convolve: Work
    pool: Work
    reshape: Work
    cross_entropy: Work


OURS = Library(
    tfc,
    tfc.tensor,
    lambda x: x.sum(),
    lambda x: x.mean(),
    ops.Relu,
    ops.Tanh,
    lambda x, kernel: ops.Conv2D(x, kernel, [1, 1, 1, 1], "SAME"),
    lambda x: ops.MaxPool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
    ops.Reshape,
    lambda logits, labels: ops.SparseSoftmaxCrossEntropyWithLogits(logits, labels).loss,
)
THEIRS = Library(
    tf,
    tf.constant,
    tf.reduce_sum,
    tf.reduce_mean,
    tf.nn.relu,
    tf.tanh,
    lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
    lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
    tf.reshape,
    lambda logits, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)


def gradient_of(library: Library, loss: Work, *shapes: tuple[int, ...]) -> Work:
    inputs = [library.tensor(normal(*shape)) for shape in shapes]

    def gradient() -> Any:
        with library.api.GradientTape() as tape:
            tape.watch(inputs[0])
            result = loss(*inputs)
        return tape.gradient(result, inputs[0])

    return gradient


def three_ops(library: Library, traced: bool = False) -> Work:
    def loss(a: Any, b: Any) -> Any:
        return library.total(a @ b * a)

    return gradient_of(library, library.api.function(loss) if traced else loss, (2, 2), (2, 2))


def long_chain(library: Library) -> Work:
    def loss(x: Any) -> Any:
        for _ in range(500):
            x = library.tanh(x * 1.1)
        return x

    return gradient_of(library, loss, (4,))


def recurrence(library: Library) -> Work:
    @library.api.function
    def loss(w: Any, x: Any) -> Any:
        def step(i: Any, state: Any) -> Any:
            return i + 1, library.tanh(state @ w)

        return library.api.while_loop(lambda i, _: i < 100, step, (0, x))[1]

    return gradient_of(library, loss, (16, 16), (8, 16))


def custom(library: Library) -> Work:
    halved = library.api.custom_gradient(lambda x: (library.tanh(x), lambda g: g * 0.5))
    return gradient_of(library, halved, (4,))


def training(library: Library, model: Work, shapes: list[Any], batch: Any) -> tuple[Work, Any]:
    weights = [library.api.Variable(normal(*shape)) for shape in shapes]

    def step(x: Any, labels: Any) -> Any:
        with library.api.GradientTape() as tape:
            loss = library.mean(library.cross_entropy(model(x, *weights), labels))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(gradient * 0.01)
        return loss

    return step, (library.tensor(normal(*batch)), library.tensor(np.arange(batch[0]) % 10))


def mlp(library: Library, width: int = 32, batch: int = 16) -> tuple[Work, Any]:
    def model(x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
        return library.relu(library.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3

    shapes = [(width, width), (width,), (width, width), (width,), (width, 10), (10,)]
    return training(library, model, shapes, (batch, width))


def wide_mlp(library: Library) -> tuple[Work, Any]:
    return mlp(library, 1024, 256)


def convolutional(library: Library) -> tuple[Work, Any]:
    def model(x: Any, k1: Any, b1: Any, k2: Any, b2: Any, w: Any) -> Any:
        for kernel, bias in ((k1, b1), (k2, b2)):
            x = library.pool(library.relu(library.convolve(x, kernel) + bias))
        return library.reshape(x, [-1, 7 * 7 * 32]) @ w

    shapes = [(3, 3, 1, 16), (16,), (3, 3, 16, 32), (32,), (7 * 7 * 32, 10)]
    return training(library, model, shapes, (32, 28, 28, 1))


def embedding(library: Library, is_sparse: bool) -> tuple[Work, Any]:
    """Three lookups in a table of 25 MB. TensorFlow's gradient holds only the rows."""
    table = library.api.Variable(normal(100_000, 64))

    def loss(rows: list[Any]) -> Any:
        return library.total(library.tanh(rows[0] * rows[1] + rows[2]))

    def their_step(*batches: Any) -> None:
        with tf.GradientTape() as tape:
            result = loss([tf.gather(table, ids) for ids in batches])
        g = tape.gradient(result, table)
        if is_sparse:
            table.scatter_sub(tf.IndexedSlices(g.values * 0.01, g.indices))
        else:
            table.assign_sub(tf.convert_to_tensor(g) * 0.01)

    def dense_step(*batches: Any) -> None:
        with tfc.GradientTape() as tape:
            result = loss([table[ids] for ids in batches])
        table.assign_sub(tape.gradient(result, table) * 0.01)

    def sparse_step(*batches: Any) -> None:
        with tfc.GradientTape() as tape:
            rows = [ops.ResourceGather(table, ids, table.dtype) for ids in batches]
            result = loss(rows)
        for ids, g in zip(batches, tape.gradient(result, rows), strict=True):
            ops.ResourceScatterSub(table, ids, g * 0.01)

    step = their_step if library is THEIRS else sparse_step if is_sparse else dense_step
    return step, [*map(library.tensor, np.random.default_rng(0).integers(0, 100_000, (3, 256)))]


def every_row(library: Library) -> Work:
    return gradient_of(library, lambda x: [x[at] for at in range(100)], (100, 1024))


def stepping(problem: Work, traced: bool) -> Work:
    def prepare(library: Library) -> Work:
        step, batch = problem(library)
        step = library.api.function(step) if traced else step
        return lambda: step(*batch)

    return prepare


def tracing(library: Library) -> Work:
    step, batch = mlp(library)
    if library is OURS:
        return lambda: tfc.function(step).concrete(*batch)
    return lambda: tf.function(step).get_concrete_function(*batch)


CASES = [
    ("Tape and gradient over three small ops", three_ops, 4),
    ("Tape and gradient over 1,000 small ops", long_chain, 0.95),
    ("Gradient across a traced call", lambda library: three_ops(library, traced=True), 0.95),
    ("Gradient across a traced loop of 100 passes", recurrence, 0.95),
    ("Gradient through each of 100 rows", every_row, 0.95),
    ("Custom gradient", custom, 0.95),
    ("Training step, small MLP, eager", stepping(mlp, traced=False), 3),
    ("Training step, small MLP, traced", stepping(mlp, traced=True), 2),
    ("Tracing that step", tracing, 3),
    ("Training step, wide MLP, eager", stepping(wide_mlp, traced=False), 0.95),
    ("Training step, wide MLP, traced", stepping(wide_mlp, traced=True), 0.95),
    ("Training step, convolutional, eager", stepping(convolutional, traced=False), 0.95),
    ("Training step, convolutional, traced", stepping(convolutional, traced=True), 0.95),
    *(
        (
            f"Training step, embedding, {update} update, {'traced' if traced else 'eager'}",
            stepping(functools.partial(embedding, is_sparse=update == "sparse"), traced),
            0.95,
        )
        for update in ("dense", "sparse")
        for traced in (False, True)
    ),
]


def rows() -> Iterator[Row]:
    for case, prepare, target in CASES:
        yield compare(case, prepare(OURS), prepare(THEIRS), target)
