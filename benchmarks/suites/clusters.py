"""Workers."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth

import tfcffi as tfc
from tfcffi.cluster.listening import reserve

SMALL = np.float32([[1, 2], [3, 4]])
REMOTE_CASES = [
    ("Remote op and read", "(a + a).numpy()", "(A + A).numpy()"),
    ("Ten remote ops and a read", "sum([a] * 10, a).numpy()", "sum([A] * 10, A).numpy()"),
    ("Remote function call and read", "f(a).numpy()", "F(A).numpy()"),
    ("Remote update and read", "v.assign_add(a).numpy()", "V.assign_add(A).numpy()"),
    (
        "Remote op on another task's result, and read",
        "with tfc.device(far): c = b + b\n(a + c).numpy()",
        "with tf.device(far): C = B + B\n(A + C).numpy()",
    ),
    (
        "Remote enqueue, dequeue and read",
        "ops.QueueEnqueueV2(q, [a]); ops.QueueDequeueV2(q, ['float32'])[0].numpy()",
        "Q.enqueue(A); Q.dequeue().numpy()",
    ),
]
STOCK_WORKER = """
import sys, tensorflow as tf
server = tf.distribute.Server({"worker": sys.argv[2:]}, "worker", int(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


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


def remote_rows() -> Iterator[Row | Growth]:
    with tfc.LocalCluster(2) as cluster, tfc.Context() as context:
        context.connect(cluster)
        tf.config.experimental_connect_to_cluster(
            tf.train.ClusterSpec(cluster.as_dict()), make_master_device_default=False
        )
        huge = np.ones(2**24, np.float32)
        names = {"tfc": tfc, "tf": tf, "ops": tfc.ops, "far": cluster.tasks[1]}
        with tfc.device(cluster.tasks[1]), tf.device(cluster.tasks[1]):
            names |= {"b": tfc.tensor(SMALL), "B": tf.identity(SMALL)}
        with tfc.device(cluster.tasks[0]), tf.device(cluster.tasks[0]):
            a = tfc.tensor(SMALL)
            names |= {
                "a": a,
                "A": tf.identity(SMALL),
                "v": tfc.Variable(SMALL),
                "V": tf.Variable(SMALL),
                "f": tfc.function(lambda x: -x),
                "F": tf.function(tf.negative),
                "q": tfc.ops.FIFOQueueV2(["float32"]),
                "Q": tf.queue.FIFOQueue(8, ["float32"]),
            }
            for case in REMOTE_CASES:
                yield compare(*case, names=names, rounds=30)
            yield growth("Remote ops and a read", lambda n: lambda: sum([a] * n, a).numpy(), 100)
            # TensorFlow remembers where it has sent a tensor, so each round makes a new one.
            yield compare(
                "64 MB to a worker and back",
                lambda: tfc.tensor(huge).numpy(),
                lambda: tf.identity(huge).numpy(),
                rounds=4,
            )


def rows() -> Iterator[Row | Growth]:
    yield from remote_rows()
    yield start_row()
