"""A graph as a Graphviz picture."""

from tfcffi.graph.graph import Graph
from tfcffi.graph.operation import Output

# Graphviz gives a meaning to backslashes and entities inside a quoted label.
_ESCAPES = str.maketrans(
    {**dict.fromkeys(map(chr, range(32)), " "), "\\": "\\\\", '"': '\\"', "&": "&amp;"}
)


def _label(*lines: str) -> str:
    return 'label="' + "\\n".join(line.translate(_ESCAPES) for line in lines if line) + '"'


def _describe(value: Output) -> str:
    shape = value.shape
    sizes = "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
    index = f"{value.index}: " if len(value.operation.outputs) > 1 else ""
    return f"{index}{value.dtype}[{sizes}]"


def to_dot(graph: Graph) -> str:
    """A box for each operation, an arrow for each value, and a dashed one for a control input."""
    ids = {operation: f"n{number}" for number, operation in enumerate(graph)}
    lines = ["digraph {", "  node [shape=box];"]
    for operation, node in ids.items():
        lines.append(f"  {node} [{_label(operation.name, operation.type, operation.device)}];")
        for value in operation.inputs:
            lines.append(f"  {ids[value.operation]} -> {node} [{_label(_describe(value))}];")
        for control in operation.control_inputs:
            lines.append(f"  {ids[control]} -> {node} [style=dashed];")
    return "\n".join([*lines, "}\n"])
