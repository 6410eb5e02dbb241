"""Keeps the sign of a constant that is filled with -0.0.

Grappler compresses constants whichever of its passes are on, and takes such a one for zeros.
"""

import math

import numpy as np

from tfcffi.transforms.dataflow import Dataflow, Edge
from tfcffi.transforms.shape_inference import constant_shape

_FEWEST_COMPRESSED_ELEMENTS = 64


def keep_negative_zeros(graph: Dataflow) -> None:
    """Write each such constant as the negation of zeros."""
    for node in graph.nodes():
        if node.op != "Const" or node.is_shared:
            continue
        if math.prod(constant_shape(node)) < _FEWEST_COMPRESSED_ELEMENTS:
            continue
        dtype = node.attr("dtype")
        value = Edge(node).constant if dtype.is_floating else None
        if value is not None and np.signbit(value.flat[0]) and not value.any():
            node.become("Neg", [node.derive_constant(-value, dtype)], T=dtype)
