"""Custom devices, the parallel device and workers."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from harness import Row, compare
from tensorflow.python.distribute.parallel_device.parallel_device import ParallelDevice

import tfcffi as tfc
from tfcffi.cluster.listening import reserve

SMALL = np.float32([[1, 2], [3, 4]])
FORWARDING_LIMIT = 20e-6
STOCK_WORKER = """
import sys, tensorflow as tf
server = tf.distribute.Server({"worker": sys.argv[2:]}, "worker", int(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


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


def start_row() -> Row:
    def ours() -> float:
        start = time.perf_counter()
        with tfc.LocalCluster(2):
            return time.perf_counter() - start

    def theirs() -> float:
        with contextlib.ExitStack() as stack:
            ports = [stack.enter_context(reserve()).getsockname()[1] for _ in range(2)]
            addresses = [f"127.0.0.1:{port}" for port in ports]
            start, workers = time.perf_counter(), []
            for task in "01":
                command = [sys.executable, "-c", STOCK_WORKER, task, *addresses]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                worker = subprocess.Popen(command, stderr=subprocess.DEVNULL, **pipes)
                workers.append(stack.enter_context(worker))
                stack.callback(worker.kill)
            if not all(worker.stdout.readline() for worker in workers):
                raise RuntimeError("A stock worker did not start")
            return time.perf_counter() - start

    times = [(ours(), theirs()) for _ in range(2)]
    return Row("Start two workers", *map(min, zip(*times, strict=True)), target=3)


def remote_rows() -> Iterator[Row]:
    with tfc.LocalCluster(1) as cluster, tfc.Context() as context:
        context.connect(cluster)
        tf.config.experimental_connect_to_cluster(
            tf.train.ClusterSpec(cluster.as_dict()), make_master_device_default=False
        )
        huge = np.ones(2**24, np.float32)
        with tfc.device(cluster.tasks[0]), tf.device(cluster.tasks[0]):
            names = {"a": tfc.tensor(SMALL), "A": tf.identity(SMALL)}
            yield compare("Remote op and read", "(a + a).numpy()", "(A + A).numpy()", names=names)
            yield compare(
                "Ten remote ops and a read",
                "sum([a] * 10, a).numpy()",
                "sum([A] * 10, A).numpy()",
                names=names,
            )
            # TensorFlow remembers where it has sent a tensor, so each round makes a new one.
            yield compare(
                "64 MB to a worker and back",
                lambda: tfc.tensor(huge).numpy(),
                lambda: tf.identity(huge).numpy(),
                rounds=4,
            )


def rows() -> Iterator[Row]:
    yield custom_device_row()
    yield from parallel_rows()
    yield from remote_rows()
    yield start_row()
