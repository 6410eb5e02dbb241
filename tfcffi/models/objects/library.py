"""Turns a model's FunctionDefs into Functions, each one when it is first needed."""

import functools
import itertools
import threading
from typing import Any

from tfcffi import protos
from tfcffi.core import device_names, registry
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.eager import resources
from tfcffi.eager.context import Context
from tfcffi.errors import DataLossError
from tfcffi.graph import definitions
from tfcffi.graph.function import Function
from tfcffi.models.objects.saved_gradients import SavedGradients
from tfcffi.models.required_ops import require_registered
from tfcffi.transforms import graph_defs
from tfcffi.transforms.dataflow import V1_CONTROL_FLOW
from tfcffi.transforms.library import Library

_CONTROL_FLOW = Trait.BRANCHES | Trait.LOOPS
_serials = itertools.count()


class FunctionLibrary:
    """The functions of one load. Their names, and those of their resources, are its own.

    Args:
        meta_graph: The model's MetaGraphDef.
        context: The context that the model is loaded into.

    Attributes:
        saved: The FunctionDefs as they were saved. More may be added, and none is changed.
    """

    def __init__(self, meta_graph: Any, context: Context) -> None:
        library = meta_graph.graph_def.library
        self.saved = Library(library.function)
        self._definitions = self.saved.functions
        self._declared = {pair.function_name: pair.gradient_func for pair in library.gradient}
        self._gradients = SavedGradients(meta_graph, self.saved)
        self._suffix = f"_load_{next(_serials)}"
        self._devices = {device_names.parts(each.name)["device"] for each in context.devices()}
        self._devices |= {device.partition(":")[0] for device in self._devices}
        self._built: dict[str, Function] = {}
        self._lock = threading.Lock()

    def function(self, name: str) -> Function:
        """Return the Function with this saved name, which takes its captures as inputs."""
        with self._lock:
            if name not in self._built:
                self._built.update(self._build(name))
            return self._built[name]

    def _build(self, root: str) -> dict[str, Function]:
        """Make a function, and those of its callees at any depth that do not exist yet."""
        built: dict[str, Function] = {}
        callees: dict[str, set[str]] = {}
        pending = [root]
        while pending:
            name = pending.pop()
            if name in built or name in self._built:
                continue
            if name not in self._definitions:
                raise DataLossError(f"The model refers to the function {name!r}, which it lacks")
            function_def, callees[name] = self._localize(name)
            built[name] = Function(definitions.from_bytes(function_def.SerializeToString()))
            if interface := _interface(function_def):  # On a GPU, Grappler may call another.
                callees[name] |= self._implementations[interface] - {name}
            pending += callees[name]
            if name in self._declared:
                pending.append(self._declared[name])

        def find(name: str) -> Function:
            return built.get(name) or self._built[name]

        for name, function in built.items():
            function.functions = [*map(find, sorted(callees[name]))]
        for name in built.keys() & self._declared.keys():
            built[name].gradient = find(self._declared[name])
        return built

    @functools.cached_property
    def _implementations(self) -> dict[bytes, set[str]]:
        """The names of the functions that are alternatives to each other, by their interface."""
        found: dict[bytes, set[str]] = {}
        for name, function_def in list(self._definitions.items()):
            found.setdefault(_interface(function_def), set()).add(name)
        return found

    def _localize(self, name: str) -> tuple[Any, set[str]]:
        """Return a copy of a definition that fits this load, and the saved names that it calls."""
        function_def = protos.FunctionDef()
        function_def.CopyFrom(self._definitions[name])
        _move_input_shapes(function_def)
        self._gradients.attach(function_def)
        function_def.signature.name += self._suffix
        nodes, callees = function_def.node_def, set[str]()
        op_names = {node.op for node in nodes} - self._definitions.keys()
        require_registered(op_names)
        if not op_names.isdisjoint(V1_CONTROL_FLOW):
            # Inlining makes the caller wait for effects, even those in a loop or an untaken branch.
            function_def.attr["_noinline"].b = True
        attr_defs = {op: registry.schema(op).attr_defs for op in op_names}
        naming = {op for op in op_names if "shared_name" in attr_defs[op]}
        calling = {
            op for op in op_names if any("func" in each.type for each in attr_defs[op].values())
        }
        for node in nodes:
            op = node.op
            if node.device:
                node.device = self._local_device(node.device)
            if op in naming:
                self._rename_resource(node)
            if op not in op_names:
                callees.add(op)
                node.op += self._suffix
            if op in calling or op == "IdentityN" or op not in op_names:
                for function in graph_defs.function_attrs(node.attr):
                    # The runtime crashes on a branch or loop whose function is missing.
                    if function.name in self._definitions or traits_of(op) & _CONTROL_FLOW:
                        callees.add(function.name)
                        function.name += self._suffix
        return function_def, callees

    def _local_device(self, name: str) -> str:
        """Keep a pin to a device that this context has, and forget any job or task."""
        device = device_names.parts(name).get("device", "").removesuffix(":*")
        return f"/device:{device}" if device in self._devices else ""

    def _rename_resource(self, node: Any) -> None:
        """The runtime finds a resource by its name, so two loads would otherwise share it."""
        attrs = node.attr
        name = attrs["shared_name"].s
        uses_node_name = "use_node_name_sharing" in attrs and attrs["use_node_name_sharing"].b
        if not name and (uses_node_name or node.op == "VarHandleOp"):
            name = node.name.encode()
        is_named = name and name != resources.ANONYMOUS_NAME.encode()
        attrs["shared_name"].s = name + self._suffix.encode() if is_named else name


def _interface(function_def: Any) -> bytes:
    attrs = function_def.attr
    return bytes(attrs["api_implements"].s) if "api_implements" in attrs else b""


def _move_input_shapes(function_def: Any) -> None:
    """Put the shapes of the inputs where newer releases of TensorFlow record them."""
    if "_input_shapes" in function_def.attr:
        for position, shape in enumerate(function_def.attr["_input_shapes"].list.shape):
            attrs = function_def.arg_attr[position].attr
            if "_output_shapes" not in attrs and not shape.unknown_rank:
                attrs["_output_shapes"].list.shape.append(shape)
        del function_def.attr["_input_shapes"]
