"""Makes file ops report every failure, and keep an old file whole when a write fails."""

from tfcffi.dispatch import file_writes
from tfcffi.transforms.dataflow import Dataflow, Node

GUARDED_FILE_OPS = frozenset({"WriteFile", "MatchingFiles", *file_writes.RECORD_WRITERS.split()})


def write_atomically(graph: Dataflow) -> None:
    """Replace or wrap the ops in `GUARDED_FILE_OPS`. The graph must run in this process."""
    for node in graph.nodes():
        if node.is_shared:
            continue
        if node.op == "WriteFile":
            path = node.inputs[0].constant
            if path is None or path.ndim or file_writes.may_be_local(path.item()):
                node.become(file_writes.atomic_write_op().name, node.inputs)
        elif node.op in file_writes.RECORD_WRITERS.split():
            _commit_afterwards(node)
        elif node.op == "MatchingFiles":
            checked = node.derive(file_writes.pattern_check_op().name, node.inputs)
            checked.node.controls = list(node.controls)
            node.inputs = [checked]


def _commit_afterwards(node: Node) -> None:
    """Have a record writer write to a temporary name, and turn its node into the commit."""
    name_op, commit_op = file_writes.record_file_ops()
    target = node.inputs[1]
    temporary = node.derive(name_op.name, [target])
    temporary.node.controls = list(node.controls)
    writer = node.detach().node
    writer.inputs[1] = temporary
    node.become(commit_op.name, [temporary, target])
    node.controls = [writer]
