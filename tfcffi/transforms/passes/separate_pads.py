"""Keeps the runtime from merging a Pad into the convolution after it.

The merged oneDNN kernel applies only the padding of the height and width. The runtime makes that
merge after Grappler, where no option turns it off, but it does not merge PadV2.
"""

from tfcffi.transforms.dataflow import Dataflow


def separate_pads(graph: Dataflow) -> None:
    """Write each Pad of floats as a PadV2 with zeros, since a graph may yet get a convolution."""
    for node in graph.nodes():
        if node.op == "Pad" and not node.is_shared and node.attr("T").is_floating:
            zero = graph.constant_beside(node, 0, node.attr("T"))
            node.become("PadV2", [*node.inputs, zero], **node.attrs("T", "Tpaddings"))
