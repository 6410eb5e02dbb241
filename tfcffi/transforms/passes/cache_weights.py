"""Lets oneDNN keep constant weights in its own layout, instead of reordering them in each run.

The runtime allows that only for a Const, and large constants are about to become variables.
"""

from tfcffi.core import dtypes
from tfcffi.eager import onednn
from tfcffi.transforms.dataflow import Dataflow

# The op that the runtime would choose for each.
_ONEDNN_OPS = {
    "Conv2D": "_MklNativeConv2D",
    "Conv3D": "_MklNativeConv3D",
    "DepthwiseConv2dNative": "_MklNativeDepthwiseConv2dNative",
    "_FusedConv2D": "_MklNativeFusedConv2D",
    "_FusedDepthwiseConv2dNative": "_MklNativeFusedDepthwiseConv2dNative",
    "_FusedMatMul": "_MklNativeFusedMatMul",
}


def cache_weights(graph: Dataflow) -> None:
    """Name oneDNN's kernel for each float32 op with constant weights, and mark them constant."""
    for node in graph.nodes():
        if node.op in _ONEDNN_OPS and node.attr("T") is dtypes.float32:
            weights = node.inputs[1].node
            if weights.op == "Const" and not weights.is_fed:
                node.update(_ONEDNN_OPS[node.op], is_filter_const=True, _kernel=onednn.LABEL)
