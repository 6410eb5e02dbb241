"""How sessions and function calls ask for their graphs to be optimised."""

from typing import Any

from tfcffi import protos


def for_passes(config: bytes) -> Any:
    """`config` as a ConfigProto under which graph passes see every graph, however small."""
    proto = protos.parse(config, "ConfigProto")
    rewrites = proto.graph_options.rewrite_options
    rewrites.min_graph_nodes = rewrites.min_graph_nodes or -1
    return proto
