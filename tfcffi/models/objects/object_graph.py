"""Revives the objects of a TensorFlow 2 model from its SavedObjectGraph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import dtypes, shapes, tensor_protos
from tfcffi.core.conversion import Array
from tfcffi.core.shapes import Shape
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.eager import resources
from tfcffi.eager.creation import tensor
from tfcffi.eager.resource_deleter import ResourceDeleter
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DataLossError
from tfcffi.graph import bodies, nest
from tfcffi.graph.function import Function
from tfcffi.graph.spec import Spec
from tfcffi.models import export_origins
from tfcffi.models.objects.containers import Asset, LoadedObject, Table, table_dtypes
from tfcffi.models.objects.functions import (
    LoadedFunction,
    Parameters,
    SavedTrace,
    signature_defaults,
    signature_parameters,
)
from tfcffi.models.objects.library import FunctionLibrary
from tfcffi.models.objects.restoring import ObjectCheckpoint
from tfcffi.models.objects.structures import decode
from tfcffi.models.paths import error_context
from tfcffi.models.reader import StoredModel
from tfcffi.models.saved_traces import without_self
from tfcffi.models.signature_map import Signatures

_LISTS = ("trackable_list_wrapper", "trackable_tuple_wrapper")
_DICTS = ("trackable_dict_wrapper", "signature_map")
_MAX_LIST_LENGTH = 2**24
_ATTRIBUTES = "/.ATTRIBUTES/"


class _ResizableVariable(Variable):
    """A variable to which the model's functions may assign values of other shapes."""

    __slots__ = ()

    def __init__(self, value: Tensor, declared: Shape = None, **options: Any) -> None:
        super().__init__(value, **options)
        op, inputs = self.handle.origin
        self.handle.origin = op.with_attrs(shape=declared), inputs  # Traces read the shape here.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.read().shape


class _TraceReader:
    """Makes the traces of saved functions on demand.

    It holds only what functions capture. A reference to the objects around them would be a cycle,
    and the model's memory would then wait for the garbage collector.
    """

    def __init__(self, object_graph: Any, library: FunctionLibrary, file: str) -> None:
        self._concrete_functions = object_graph.concrete_functions
        self._library, self._file = library, file
        self.captured: dict[int, Tensor] = {}

    def bound_inputs(self, name: str) -> Sequence[int]:
        """Return the ids of the objects that a concrete function captures."""
        if name not in self._concrete_functions:
            raise DataLossError(f"It refers to the function {name!r}, which it lacks")
        return list(self._concrete_functions[name].bound_inputs)

    def build(self, name: str) -> tuple[Function, list[Tensor]]:
        """Return a concrete function and its captures."""
        with error_context(f"Cannot run a function of {self._file}"):
            bound = self.bound_inputs(name)
            if not all(object_id in self.captured for object_id in bound):
                raise DataLossError(f"{name} uses a variable or resource that has no saved value")
            return self._library.function(name), [self.captured[each] for each in bound]

    def argument_keys(self, name: str) -> list[str]:
        """Return the keys of the dict that a concrete function takes as its only argument."""
        return [*decode(self._concrete_functions[name].canonicalized_input_signature)[0][0]]

    def polymorphic(self, saved: Any) -> list[SavedTrace]:
        """Return the traces of a SavedFunction."""
        parameters = _parameters(saved.function_spec)
        return [self._trace(name, parameters) for name in saved.concrete_functions]

    def bare(self, saved: Any, defaults: Mapping[str, Array]) -> list[SavedTrace]:
        """Return the ways to call a SavedBareConcreteFunction: by its keys, or as it was traced."""
        keys = list(saved.argument_keywords)
        structured = self._trace(saved.concrete_function_name, _parameters(saved.function_spec))
        specs = [leaf for leaf in nest.flatten(structured.expected)[0] if isinstance(leaf, Spec)]
        if len(specs) != len(keys):
            return [structured]
        parameters = signature_parameters(keys, defaults)
        if saved.allowed_positional_arguments:
            parameters = Parameters(keys[: saved.allowed_positional_arguments], defaults)
        flat = SavedTrace(
            parameters,
            {key: spec.named(key) for key, spec in zip(keys, specs, strict=True)},
            structured.results,
            structured.build,
        )
        return [flat, structured]

    def _trace(self, name: str, parameters: Parameters) -> SavedTrace:
        saved = self._concrete_functions[name]
        expected = parameters.bind(*decode(saved.canonicalized_input_signature) or ((), {}))
        if expected is None:
            raise DataLossError(f"{self._file} gives a parameter of {name} twice")
        build = functools.partial(self.build, name)
        return SavedTrace(parameters, expected, decode(saved.output_signature), build)


def _parameters(function_spec: Any) -> Parameters:
    """Read the `inspect.FullArgSpec` in a FunctionSpec message."""
    spec = decode(function_spec.fullargspec)
    if spec is None:
        return Parameters()
    names = list(spec.args or ())
    defaults = dict(zip(reversed(names), reversed(spec.defaults or ()), strict=False))
    positional = without_self(names, function_spec.is_method)
    return Parameters(positional, defaults | (spec.kwonlydefaults or {}))


def _run_unnamed(function: Function, inputs: Sequence[Any]) -> list[Any]:
    """Run a `_create_resource` function op by op, and leave any table that it makes unnamed.

    Such a table is freed with its handle, and an export can tell what it is.
    """

    def apply(op: Op, values: Sequence[Any]) -> Any:
        if Trait.CALLS in traits_of(op.name):
            return _run_unnamed(op.functions[0], values)  # type: ignore[arg-type]
        if op.name == "Identity":  # A copy of the handle would not know what made it.
            return values[0]
        if op.name in resources.ANONYMOUS_OPS:
            op = op.with_attrs(shared_name="")
        return current_scope().apply(op, values)

    return bodies.replay(function.body, inputs, apply)


class _Reviver:
    """Makes an object for each SavedObject, links them, and restores their state."""

    def __init__(self, stored: StoredModel, library: FunctionLibrary) -> None:
        self._stored, object_graph = stored, stored.meta_graph.object_graph_def
        self._saved = list(object_graph.nodes)
        self._kinds = [saved.WhichOneof("kind") for saved in self._saved]
        self._reader = _TraceReader(object_graph, library, stored.files.file)
        self._checkpoint = ObjectCheckpoint(stored.files.variables, self._saved)
        self._objects: dict[int, Any] = {}
        self._children = [
            {child.local_name: child.node_id for child in saved.children} for saved in self._saved
        ]

    def _ids(self, *kinds: str) -> list[int]:
        return [object_id for object_id, kind in enumerate(self._kinds) if kind in kinds]

    def revive(self) -> Any:
        """Return the root object."""
        self._make_variables()
        self._make_tensors()
        for object_id in self._ids("resource"):
            self._make_resource(object_id)
        self._make_functions()
        self._make_containers()
        for object_id, saved in enumerate(self._saved):
            if saved.saveable_objects and self._kinds[object_id] != "variable":
                self._restore_state(object_id)
            elif type(self._objects[object_id]) is Table:
                self._restore_table(object_id)
        for object_id in self._ids("resource"):
            self._initialize(object_id)
        return self._objects[0]

    def _add(self, object_id: int, revived: Any, captured: Tensor) -> None:
        self._objects[object_id], self._reader.captured[object_id] = revived, captured

    def _make_variables(self) -> None:
        keys = {
            object_id: key
            for object_id in self._ids("variable")
            if (key := self._checkpoint.keys.get(object_id, {}).get("VARIABLE_VALUE"))
        }
        saved = [self._saved[object_id].variable for object_id in keys]
        values = self._checkpoint.read(
            [*keys.values()], [dtypes.from_number(each.dtype) for each in saved]
        )
        for object_id, proto, value in zip(keys, saved, values, strict=True):
            declared, name = shapes.from_proto(proto.shape), proto.name or None
            if declared == value.shape:
                variable = Variable(value, trainable=proto.trainable, name=name)
            elif shapes.compatible(declared, value.shape):
                variable = _ResizableVariable(value, declared, trainable=proto.trainable, name=name)
            else:
                raise DataLossError(
                    f"Its variable {name!r} has shape {declared}, and its checkpoint {value.shape}"
                )
            self._add(object_id, variable, variable.handle)

    def _make_tensors(self) -> None:
        meta_graph, files = self._stored.meta_graph, self._stored.files
        constants = self._ids("constant")
        nodes = {node.name: node for node in meta_graph.graph_def.node} if constants else {}
        for object_id in constants:
            proto = nodes[self._saved[object_id].constant.operation].attr["value"].tensor
            value = tensor(tensor_protos.to_numpy(proto), dtypes.from_number(proto.dtype))
            self._add(object_id, value, value)
        for object_id in self._ids("asset"):
            name = meta_graph.asset_file_def[self._saved[object_id].asset.asset_file_def_index]
            asset = Asset(f"{files.assets}/{name.filename}", files)
            self._add(object_id, asset, asset.asset_path)

    def _concrete_names(self, object_id: int) -> Sequence[str]:
        saved = self._saved[object_id]
        if saved.HasField("bare_concrete_function"):
            return [saved.bare_concrete_function.concrete_function_name]
        return list(saved.function.concrete_functions)

    def _concrete_child(self, object_id: int, name: str) -> str | None:
        child = self._children[object_id].get(name)
        return None if child is None else next(iter(self._concrete_names(child)), None)

    def _make_resource(self, object_id: int) -> None:
        if object_id in self._objects:
            return
        self._objects[object_id] = LoadedObject()
        create = self._concrete_child(object_id, "_create_resource")
        if create is None:
            return
        for dependency in self._reader.bound_inputs(create):
            if self._kinds[dependency] == "resource":
                self._make_resource(dependency)
        handle = _run_unnamed(*self._reader.build(create))[0]
        op = getattr(handle, "origin", (None,))[0]
        is_table = op and "value_dtype" in op.attrs
        has_deleter = any(isinstance(each, ResourceDeleter) for each in handle.dependencies)
        if not (is_table or has_deleter):  # The runtime keeps it by a name that is this load's own.
            handle.depend_on([ResourceDeleter(handle, current_scope(), None, None)])
        resource: Any = Table() if is_table else LoadedObject()
        resource.resource_handle = handle
        self._add(object_id, resource, handle)

    def _initialize(self, object_id: int) -> None:
        children, resource = self._children[object_id], self._objects[object_id]
        create, initialize = (
            self._objects[children[name]] if self._concrete_child(object_id, name) else None
            for name in ("_create_resource", "_initialize")
        )
        if initialize:
            initialize()
        if create and type(resource) is not Table:
            functions = create.concrete(), initialize and initialize.concrete()
            export_origins.mark_resource(resource.resource_handle, *functions)

    def _make_functions(self) -> None:
        names = {child: name for children in self._children for name, child in children.items()}
        signature_defs, root = self._stored.meta_graph.signature_def, self._children[0]
        signatures = self._children[root["signatures"]] if "signatures" in root else {}
        defaults = {
            object_id: signature_defaults(signature_defs[key])
            for key, object_id in signatures.items()
            if key in signature_defs
        }
        for object_id in self._ids("function", "bare_concrete_function"):
            saved, reader = self._saved[object_id], self._reader
            read: Callable[[], list[SavedTrace]]
            if is_polymorphic := self._kinds[object_id] == "function":
                read = functools.partial(reader.polymorphic, saved.function)
            else:
                read = functools.partial(
                    reader.bare, saved.bare_concrete_function, defaults.get(object_id, {})
                )
            # A tape watches a variable only while its Variable object exists.
            held = [
                self._objects[each]
                for name in self._concrete_names(object_id)
                for each in reader.bound_inputs(name)
                if self._kinds[each] == "variable" and each in self._objects
            ]
            label = names.get(object_id, "function")
            self._objects[object_id] = LoadedFunction(label, read, held, is_polymorphic)

    def _make_containers(self) -> None:
        """Make every other object, and then fill them all, since they may refer to each other."""
        objects, mappings = self._objects, dict[int, dict[str, Any]]()
        for object_id, saved in enumerate(self._saved):
            identifier = saved.user_object.identifier
            if identifier in _LISTS:
                objects[object_id] = []
            elif identifier in _DICTS:
                items = objects[object_id] = mappings[object_id] = {}
                if identifier == "signature_map":
                    objects[object_id] = Signatures(items)
            elif object_id not in objects:
                objects[object_id] = LoadedObject()
        for object_id, children in enumerate(self._children):
            parent = objects[object_id]
            items = {name: objects[child] for name, child in children.items()}
            if type(parent) is list:
                _fill_list(parent, items)
            elif object_id in mappings:
                mappings[object_id].update(items)
            elif isinstance(parent, LoadedObject):
                vars(parent).update(items)
                for slot in self._saved[object_id].slot_variables:
                    slots = vars(parent).setdefault(f"{slot.slot_name}_slots", [])
                    slots.append(objects[slot.slot_variable_node_id])

    def _restore_table(self, object_id: int) -> None:
        """Restore a mutable table from a release that saved no function to do so."""
        if key := self._checkpoint.keys.get(object_id, {}).get("table"):
            handle = self._objects[object_id].resource_handle
            stored = table_dtypes(handle)
            keys, values = self._checkpoint.read([f"{key}-keys", f"{key}-values"], stored)
            ops.LookupTableImportV2(handle, keys, values)

    def _restore_state(self, object_id: int) -> None:
        """Restore an object that saves itself through functions, such as a mutable table."""
        stored = self._checkpoint.keys.get(object_id, {})
        for name, saveable in self._saved[object_id].saveable_objects.items() if stored else ():
            save, restore = self._objects[saveable.save_function], saveable.restore_function
            concrete = self._concrete_names(restore)[0]
            if name in stored:  # Older releases save a function that lists the keys.
                keys = [item["name"].item().decode() for item in save(stored[name])]
            else:
                [prefix, _, _] = next(iter(stored.values())).rpartition(_ATTRIBUTES)
                escaped = [
                    key.replace(".", "..").replace("/", ".S")
                    for key in self._reader.argument_keys(concrete)
                ]
                keys = [prefix + _ATTRIBUTES + key for key in escaped]
            function, captures = self._reader.build(concrete)
            inputs: Sequence[Any] = function.schema.inputs[: len(keys)]
            function.call(
                [*self._checkpoint.read(keys, [each.dtype for each in inputs]), *captures]
            )


def _fill_list(target: list[Any], items: dict[str, Any]) -> None:
    """Put items at their indices. What TensorFlow does not save, such as a number, is None."""
    for name, item in items.items():
        if name.isascii() and name.isdigit():
            if (index := int(name)) >= _MAX_LIST_LENGTH:
                raise DataLossError(f"It has a list of more than {_MAX_LIST_LENGTH} items")
            target += [None] * (index + 1 - len(target))
            target[index] = item


def revive_objects(stored: StoredModel, library: FunctionLibrary) -> Any:
    """Return the root object of a model that has an object graph."""
    return _Reviver(stored, library).revive()
