"""What the runtime's optimiser knows about the graph that it gives to a pass."""

import functools
import threading
from typing import Any

from tfcffi import protos
from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Pointer, own
from tfcffi.core import dtypes, shapes
from tfcffi.core.status import checked
from tfcffi.core.text import buffer_bytes, c_string, new_buffer, suggestion
from tfcffi.errors import ClosedError, NotFoundError
from tfcffi.graph.spec import Spec


class PassInfo:
    """Information about the graph that a pass is rewriting, given as its second argument.

    It describes the graph as the first pass received it. `graph_pass` has an example.
    """

    fetch_nodes: list[str]
    """The nodes whose results the caller wants."""
    nodes_to_preserve: frozenset[str]
    """The nodes that a pass must not remove or rename: fetches, feeds and ops with effects."""

    def __init__(self, item: Pointer, graph_def: Any) -> None:
        self._item, self._lock = item, threading.Lock()
        self._nodes = {node.name for node in graph_def.node}
        self.fetch_nodes = self._names(lib.TF_GetFetchNodesListSize, lib.TF_GetFetchNodesList)
        preserved = self._names(lib.TF_GetNodesToPreserveListSize, lib.TF_GetNodesToPreserveList)
        self.nodes_to_preserve = frozenset(preserved) & self._nodes

    def _names(self, get_size: Any, get_list: Any) -> list[str]:
        count, size = ffi.new("int *"), ffi.new("size_t *")
        checked(get_size, self._item, count, size)
        texts, lengths = ffi.new("char *[]", count[0]), ffi.new("size_t[]", count[0])
        storage = ffi.new("char[]", size[0])
        checked(get_list, self._item, texts, lengths, count[0], storage, size[0])
        names = [ffi.unpack(*each).decode() for each in zip(texts, lengths, strict=True)]
        return list(dict.fromkeys(name.partition(":")[0] for name in names))

    def inputs(self, node: str) -> list[Spec]:
        """Return the inferred shape and dtype of each input of the node with this name."""
        return self._specs(node, lib.TF_GetInputPropertiesListSize, lib.TF_GetInputPropertiesList)

    def outputs(self, node: str) -> list[Spec]:
        """Return the inferred shape and dtype of each output of the node with this name."""
        return self._specs(node, lib.TF_GetOutputPropertiesListSize, lib.TF_GetOutputPropertiesList)

    @functools.cached_property
    def _properties(self) -> Pointer:
        properties = own(lib.TF_NewGraphProperties(self._item), lib.TF_DeleteGraphProperties)
        # Feeds are checked against their placeholders, so their shapes can be believed.
        checked(lib.TF_InferStatically, properties, True, False, False, False)
        return properties

    def _specs(self, node: str, get_size: Any, get_list: Any) -> list[Spec]:
        name, count = c_string(node), ffi.new("int *")
        with self._lock:
            if self._item is None:
                raise ClosedError("Shapes can be read only while the pass runs")
            if node not in self._nodes:
                hint = suggestion(node, self._nodes)
                raise NotFoundError(f"The graph had no node {node!r} before the passes.{hint}")
            checked(get_size, self._properties, name, count)
            buffers = [new_buffer() for _ in range(count[0])]
            checked(get_list, self._properties, name, buffers, len(buffers))
        return [_spec(buffer_bytes(each)) for each in buffers]

    def _close(self) -> None:
        """Forget the runtime's objects, which are valid only while the passes run."""
        with self._lock:
            vars(self).pop("_properties", None)
            self._item = None


def _spec(serialized: bytes) -> Spec:
    properties = protos.OpInfo.TensorProperties.FromString(serialized)
    for dim in properties.shape.dim:
        dim.size = max(dim.size, -1)  # Lower numbers tell which unknown sizes are equal.
    return Spec(shapes.from_proto(properties.shape), dtypes.from_number(properties.dtype))
