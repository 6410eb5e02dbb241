"""Merges an activation into the fused convolution or matmul that feeds it."""

from tfcffi.core import dtypes
from tfcffi.transforms.dataflow import Dataflow, Edge, Node
from tfcffi.transforms.shape_inference import StaticShapes

_SWISH = "_MklSwish"
_MOST_SWISH_AXES = 5  # The kernel aborts on too many.
# These do not change a sigmoid. TensorFlow's `silu` multiplies by its `beta` even if that is 1, and
# `nn.silu` clips for the sake of its gradient.
_NEUTRAL_OPERANDS = {"Mul": 1, "Minimum": 1000}
# Relu and Relu6 are left out because oneDNN's versions turn NaN into zero, which would hide a
# diverged model. Its LeakyRelu does the same when the slope is zero.
_ACTIVATIONS = {
    "_FusedConv2D": {"Elu", "LeakyRelu", _SWISH},
    "_FusedDepthwiseConv2dNative": {"Elu"},
    "_FusedMatMul": {"Elu", "LeakyRelu", "Sigmoid", "Tanh"},
}


def fuse_activations(graph: Dataflow, shapes: StaticShapes) -> None:
    """Make one op of each `x * sigmoid(x)`, then fuse each activation that is a sole consumer."""
    nodes = graph.nodes()
    uses = graph.count_uses(nodes)
    for node in nodes:
        if node.is_fed or not node.inputs:
            continue
        if node.op == "Mul" and node.attr("T") is dtypes.float32:
            for features, (gate, _) in node.inputs, node.inputs[::-1]:
                is_swish = gate.op == "Sigmoid" and _is_sigmoid_of(features, gate)
                if (
                    is_swish
                    and uses[gate] == 1
                    and 0 < len(shapes.of(features) or ()) <= _MOST_SWISH_AXES
                ):
                    node.become(_SWISH, [features], T=dtypes.float32)
                    if gate.inputs[0] == features or uses[gate.inputs[0].node] == 1:
                        uses[features.node] -= 1
                    break
        linear = node.inputs[0].node
        if node.op in _ACTIVATIONS.get(linear.op, ()) and uses[linear] == 1:
            _fuse(node, linear)


def _is_sigmoid_of(features: Edge, gate: Node) -> bool:
    argument = gate.inputs[0]
    scaling = argument.node
    neutral = _NEUTRAL_OPERANDS.get(scaling.op)
    if argument != features and neutral and not (scaling.controls or scaling.is_fed):
        for operand, factor in scaling.inputs, scaling.inputs[::-1]:
            if (value := factor.constant) is not None and value.shape == () and value == neutral:
                argument = operand
    return argument == features and not gate.controls


def _fuse(activation: Node, linear: Node) -> None:
    if linear.attr("fused_ops") != [b"BiasAdd"]:
        return
    if linear.definition.device != activation.definition.device:
        return
    attrs = {**linear.definition.attr, "fused_ops": ["BiasAdd", activation.op]}
    if activation.op == "LeakyRelu":
        attrs["leakyrelu_alpha"] = activation.attr("alpha")
        if not attrs["leakyrelu_alpha"] > 2.0**-100:
            return
    activation.become(linear.op, linear.inputs, **attrs)
    activation.controls += linear.controls
