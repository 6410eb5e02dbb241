"""Has graph passes see every graph, and tells when optimised graphs are out of date."""

from collections.abc import Callable
from typing import Any

from tfcffi import protos

revision = 0
"""How often a graph pass or a Python kernel has been added, replaced or removed."""

clusters_on_cpu = False
"""Whether XLA's automatic clustering covers the CPU. `configure_xla` sets it."""

on_change: list[Callable[[], object]] = []


def changed() -> None:
    """Have every graph optimised again before it next runs."""
    global revision
    revision += 1
    for hook in on_change:
        hook()


def least_nodes() -> int:
    """A `min_graph_nodes` that skips no graph and, being part of cache keys, names the revision."""
    return -1 - revision


def for_passes(config: bytes) -> Any:
    """`config` as a ConfigProto under which graph passes see every graph, however small."""
    proto = protos.parse(config, "ConfigProto")
    rewrites = proto.graph_options.rewrite_options
    if rewrites.min_graph_nodes <= 0:
        rewrites.min_graph_nodes = least_nodes()
    if clusters_on_cpu:
        proto.graph_options.optimizer_options.cpu_global_jit = True
    return proto
