"""Replaces WriteFile, which empties a local file first, with an op that keeps it on failure."""

from tfcffi.dispatch.file_writes import atomic_write_op, may_be_local
from tfcffi.transforms.dataflow import Dataflow


def write_atomically(graph: Dataflow) -> None:
    """Replace each write that may be to a local path. The graph must run in this process."""
    for node in graph.nodes():
        if node.op == "WriteFile" and not node.is_shared:
            path = node.inputs[0].constant
            if path is None or path.ndim or may_be_local(path.item()):
                node.become(atomic_write_op().name, node.inputs)
