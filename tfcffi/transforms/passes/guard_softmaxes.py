"""Makes a softmax in a graph give what the eager kernel does.

In a graph the runtime uses oneDNN's kernel. Given a NaN or an infinite logit, that one returns
zeros for the rest of the row, which look like valid probabilities. It also refuses an input
of more than five axes.
"""

from tfcffi.core import dtypes
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.shape_inference import Shapes

_MOST_AXES = 5


def guard_softmaxes(graph: Dataflow, shapes: Shapes) -> None:
    """Add to each row zero times its sum, which changes the row only if it holds a NaN."""
    for node in graph.nodes():
        if node.op == "Softmax" and not node.is_shared and node.attr("T") is not dtypes.float64:
            shape = shapes.of(Edge(node))
            if shape is None or len(shape) > _MOST_AXES:
                node = _compute_on_rows(graph, node)
            dtype, softmax = node.attr("T"), node.detach()
            last_axis = graph.constant_beside(node, -1)
            total = node.derive("Sum", [softmax, last_axis], T=dtype, keep_dims=True)
            zero = graph.constant_beside(node, 0, dtype)
            node.become("AddV2", [softmax, node.derive("Mul", [total, zero], T=dtype)], T=dtype)


def _compute_on_rows(graph: Dataflow, node: Node) -> Node:
    """Reshape the logits to a matrix and the result back, and return the node between those."""
    dtype, int32, (logits,) = node.attr("T"), dtypes.int32, node.inputs
    shape = node.derive("Shape", [logits], T=dtype)
    # A size of -1 in the reshape would fail for empty rows, so the rows are counted.
    sizes, first_axis = graph.constant_beside(node, [-1, 1]), graph.constant_beside(node, 0)
    leading = node.derive("SplitV", [shape, sizes, first_axis], T=int32, Tlen=int32, num_split=2)
    count = node.derive("Prod", [leading, first_axis], T=int32, keep_dims=True)
    matrix = node.derive("ConcatV2", [count, Edge(leading.node, 1), first_axis], T=int32, N=2)
    node.inputs = [node.derive("Reshape", [logits, matrix], T=dtype)]
    rows = node.detach()
    node.become("Reshape", [rows, shape], T=dtype)
    return rows.node
