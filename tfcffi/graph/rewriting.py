"""Has graph passes see every graph, and tells when optimised graphs are out of date."""

import functools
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


@functools.lru_cache(maxsize=64)
def call_config(config: bytes, soft_placement: bool, revision: int) -> bytes:
    """The serialised `config_proto` attr for a function's call in a context with this config."""
    proto = for_passes(config) if revision else protos.parse(config, "ConfigProto")
    proto.allow_soft_placement = soft_placement
    return protos.AttrValue(s=proto.SerializeToString()).SerializeToString()  # type: ignore[no-any-return]
