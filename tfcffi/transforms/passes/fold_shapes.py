"""Replaces arithmetic on shapes with constants, as far as the shapes are known."""

import numpy as np

from tfcffi.core import dtypes
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.symbolic_shapes import Integers, SymbolicShapes, product, reshape_target

_SHAPE_OPS = frozenset({"Range", "Rank", "Shape", "Size"})


def fold_shapes(graph: Dataflow) -> bool:
    """Fold the integers that known sizes decide, and the targets of reshapes.

    This leaves a `tensordot` as a matmul between two constant reshapes. A graph with TF1 control
    flow is left alone, because a constant would fall outside its branch or loop.

    Returns:
        Whether the graph had any shape arithmetic.
    """
    nodes = graph.nodes()
    if graph.has_v1_control_flow or _SHAPE_OPS.isdisjoint(node.op for node in nodes):
        return False
    shapes = SymbolicShapes(graph)
    for node in nodes:
        if node.is_fed or node.is_shared or node.op == "Const":
            continue
        value = shapes.value(Edge(node))
        if value is not None and not any(size.symbols for size in value.elements):
            array = np.array([size.factor for size in value.elements], np.int32)
            node.become_constant(array.reshape(()) if value.is_scalar else array, dtypes.int32)
        elif node.op == "Reshape":
            _fold_target(node, shapes)
        elif _changes_nothing(node, shapes):
            node.become("Identity", node.inputs[:1], T=node.attr("T"))
    return True


def _fold_target(reshape: Node, shapes: SymbolicShapes) -> None:
    """Write the one unknown size as -1. That hides no error if the element counts are equal."""
    source, target = shapes.of(reshape.inputs[0]), shapes.value(reshape.inputs[1])
    if source is None or target is None or target.is_scalar:
        return
    constant = reshape_target(target.elements)
    if constant and -1 in constant and product(source) == product(target.elements):
        reshape.inputs[1] = reshape.derive_constant(constant)


def _changes_nothing(node: Node, shapes: SymbolicShapes) -> bool:
    """Return whether a node is a transpose or a broadcast that leaves its input as it is."""
    if node.op not in ("BroadcastTo", "Transpose") or (source := shapes.of(node.inputs[0])) is None:
        return False
    if node.op == "BroadcastTo":
        return shapes.value(node.inputs[1]) == Integers(source)
    order = node.inputs[1].constant
    return order is not None and order.tolist() == [*range(len(source))]
