"""Custom devices, the parallel device and executors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Growth, Row, Work, compare, growth
from tensorflow.python.distribute.parallel_device.parallel_device import ParallelDevice
from tensorflow.python.eager import cancellation, executor
from tensorflow.python.eager import context as eager

import tfcffi as tfc

SMALL = np.float32([[1, 2], [3, 4]])
FORWARDING_LIMIT = 20e-6


def _affine(x: Any) -> Any:
    return x * 2 + 1


def custom_device_row() -> Row:
    """TensorFlow cannot write a device in Python, so its column holds the limit."""
    with tfc.Context() as context:
        a = tfc.tensor(SMALL, device=context.register_device(tfc.CustomDevice()))
        row = compare("`a + a` on a forwarding device, against 20 µs", lambda: a + a, "pass", 1)
    return row._replace(theirs=FORWARDING_LIMIT)


def parallel_rows() -> Iterator[Row]:
    devices = ["/job:localhost/replica:0/task:0/device:CPU:0"] * 2
    with tfc.Context():
        ours, theirs = tfc.ParallelDevice(devices), ParallelDevice(devices)
        for name, array, target in [("2x2", SMALL, 2), ("4 MB", np.ones(2**20, np.float32), 0.95)]:
            names = {"a": ours.pack([array] * 2), "A": theirs.pack([tf.constant(array)] * 2)}
            with ours, theirs:
                yield compare(f"Parallel `a + a`, {name}", "a + a", "A + A", target, names)


def many_component_rows() -> Iterator[Row | Growth]:
    devices = ["/job:localhost/replica:0/task:0/device:CPU:0"] * 20
    with tfc.Context():
        ours, theirs = tfc.ParallelDevice(devices), ParallelDevice(devices)
        names = {"a": ours.broadcast(SMALL), "A": theirs.pack([tf.constant(SMALL)] * 20)}
        names |= {"f": tfc.function(_affine), "F": tf.function(_affine)}
        with ours, theirs:
            yield compare("Parallel function call, 20 components", "f(a)", "F(A)", names=names)

        def reduction(count: int) -> Work:
            device = tfc.ParallelDevice(devices[:1] * count)
            value = device.broadcast(SMALL)
            return lambda: device.all_reduce(value + value)

        yield growth("Parallel op and `all_reduce`, by components", reduction, 8)


def executor_rows() -> Iterator[Row | Growth]:
    queue, QUEUE = tfc.Executor(asynchronous=True), executor.new_executor(True)
    a, A = tfc.tensor(SMALL), tf.constant(SMALL)

    def ours(count: int) -> None:
        with queue:
            sum([a] * count, a)

    def theirs(count: int) -> None:
        with eager.executor_scope(QUEUE):
            sum([A] * count, A)
        QUEUE.wait()

    for name, count in ("one op", 1), ("1,000 ops", 1000):
        yield compare(f"Asynchronous block of {name}", partial(ours, count), partial(theirs, count))
    yield growth("Asynchronous block, by queued ops", lambda count: partial(ours, count), 1000)
    with queue, eager.executor_scope(QUEUE):
        yield compare("Asynchronous op and read", lambda: (a + a).numpy(), lambda: (A + A).numpy())
    concrete = tf.function(_affine).get_concrete_function(A)
    cancellable = cancellation.CancellationManager().get_cancelable_function(concrete)
    with tfc.CancellationManager():
        calls = partial(tfc.function(_affine), a), partial(cancellable, A)
        yield compare("Cancellable function call", *calls)


def rows() -> Iterator[Row | Growth]:
    yield custom_device_row()
    yield from parallel_rows()
    yield from many_component_rows()
    yield from executor_rows()
