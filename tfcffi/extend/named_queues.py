"""The C API's named-tensor queues, which pass tensors between a program and a running graph."""

import operator
from typing import Any

from tfcffi.core.conversion import Array
from tfcffi.session.session import Session


class NamedQueue:
    """Sends tensors to, and receives them from, a numbered queue in a session's graph.

    It wraps the C API's named tensor queues, which find their nodes by name. `put` runs
    `fifo_queue_enqueue_<id>` and feeds the placeholder `arg_tensor_enqueue_<id>`. `get` runs
    `fifo_queue_dequeue_<id>`.

    Args:
        session: The session that holds the queue.
        tensor_id: The number in the names of its nodes.

    Example:
        >>> with tfc.Graph().as_default() as graph:
        ...     fifo = ops.FIFOQueueV2([tfc.int32])
        ...     value = ops.Placeholder(tfc.int32, name="arg_tensor_enqueue_0")
        ...     put = ops.QueueEnqueueV2(fifo, [value], name="fifo_queue_enqueue_0")
        ...     get = ops.QueueDequeueV2(fifo, [tfc.int32], name="fifo_queue_dequeue_0")
        >>> queue = tfc.NamedQueue(tfc.Session(graph), 0)
        >>> queue.put([1, 2])
        >>> queue.get()
        array([1, 2], dtype=int32)
    """

    # The C functions run these nodes too, but nothing can time them out or interrupt them.
    def __init__(self, session: Session, tensor_id: int) -> None:
        self.session, self.tensor_id = session, operator.index(tensor_id)

    def put(self, value: Any, timeout: float | None = None) -> None:
        """Add a tensor. While the queue is full, wait for up to `timeout` seconds."""
        feeds = {f"arg_tensor_enqueue_{self.tensor_id}:0": value}
        targets = [f"fifo_queue_enqueue_{self.tensor_id}"]
        self.session.run([], feeds, targets=targets, timeout=timeout)

    def get(self, timeout: float | None = None) -> Array:
        """Take the oldest tensor. While the queue is empty, wait for up to `timeout` seconds."""
        value: Array = self.session.run(f"fifo_queue_dequeue_{self.tensor_id}:0", timeout=timeout)
        return value
