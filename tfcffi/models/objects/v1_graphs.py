"""Opens a TensorFlow 1 model, by cutting a function for each signature out of its graph.

Variables and tables become objects of the current context, which those functions capture. A
variable that cannot be converted stays in the functions, where they share it by name.
"""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfcffi import ops, protos
from tfcffi.core import dtypes, registry, shapes, tensor_protos
from tfcffi.core.dtypes import DType
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.values import as_value
from tfcffi.eager.creation import tensor
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, NotFoundError
from tfcffi.graph import nest
from tfcffi.graph.spec import Spec
from tfcffi.models import meta_graphs
from tfcffi.models.checkpoint_files import literal_prefix
from tfcffi.models.objects.containers import Asset, LoadedObject
from tfcffi.models.objects.functions import (
    LoadedFunction,
    Parameters,
    SavedTrace,
    signature_defaults,
    signature_parameters,
)
from tfcffi.models.objects.library import FunctionLibrary
from tfcffi.models.objects.pruning import Pruner, convertible_references
from tfcffi.models.objects.structures import sparse_spec
from tfcffi.models.paths import error_context
from tfcffi.models.reader import StoredModel
from tfcffi.models.required_ops import require_registered
from tfcffi.models.saver import has_saved_state
from tfcffi.models.signature_map import Signatures
from tfcffi.transforms import graph_defs, relocation
from tfcffi.transforms.dataflow import Node

_TABLE_OPS = frozenset({*relocation.NAMED_TABLE_OPS, *relocation.NAMED_TABLE_OPS.values()})
_MAX_OPTIONAL = 8


class LoadedGraph(LoadedObject):
    """A TensorFlow 1 model that was opened with `tfcffi.load`.

    It has the attributes `signatures`, `variables`, `trainable_variables` and `assets`.
    """

    def __init__(
        self,
        pruner: Pruner,
        signatures: Mapping[str, LoadedFunction],
        variables: list[Variable],
        assets: list[Asset],
    ) -> None:
        self._pruner, self.signatures = pruner, signatures
        self.variables, self.assets = variables, assets

    def prune(self, feeds: Any, fetches: Any) -> LoadedFunction:
        """Make a function from a part of the graph, such as the layers before the classifier.

        Args:
            feeds: The name of the tensor that becomes the function's argument, such as "x:0", or a
                list of names for several arguments.
            fetches: The names of the tensors to return, which may be nested.

        Returns:
            A function that uses the model's variables and tables.

        Raises:
            NotFoundError: The graph has no tensor of one of these names.

        Example:
            >>> with tfc.Graph().as_default() as graph:
            ...     x = ops.Placeholder(tfc.float32, name="x")
            ...     y = ops.Neg(ops.Square(x, name="hidden"))
            >>> graph.save("frozen.pb")
            >>> tfc.load("frozen.pb").prune("x:0", "hidden:0")(3.0).item()
            9.0
        """
        pruner = self._pruner
        fed, fetched = nest.flatten(feeds)[0], nest.flatten(fetches)[0]
        if not all(isinstance(name, str) for name in fed + fetched):
            raise DTypeError('Feeds and fetches are the names of tensors, such as "x:0"')
        inputs, outputs = (
            [(name, pruner.spec(name)) for name in names] for names in (fed, fetched)
        )
        saved = SavedTrace(
            Parameters(),
            {position: spec for position, (_, spec) in enumerate(inputs)},
            nest.map_leaves(pruner.spec, fetches),
            functools.partial(pruner.prune, "part", inputs, outputs, ()),
        )
        return LoadedFunction("pruned", lambda: [saved], self.variables[:])


def revive_graph(stored: StoredModel, library: FunctionLibrary) -> LoadedObject:
    """Return an object with the `signatures`, `variables` and `assets` of a model's graph."""
    meta_graph, prefix = stored.meta_graph, stored.files.variables
    node_defs = {node.name: node for node in meta_graph.graph_def.node}
    saver, initializers = meta_graph.saver_def, meta_graphs.initializers(meta_graph)
    has_values = bool(saver.restore_op_name) and stored.files.has_checkpoint()
    setup = [saver.restore_op_name] * has_values + initializers
    assigned = graph_defs.ancestors(node_defs, setup)
    used = graph_defs.ancestors(node_defs, [*setup, *meta_graphs.signature_tensors(meta_graph)])
    require_registered({node_defs[name].op for name in used} - library.saved.functions.keys())
    if saver.restore_op_name and not has_values:
        restored = graph_defs.ancestors(node_defs, [saver.restore_op_name])
        if has_saved_state({node_defs[name].op for name in restored}):
            raise NotFoundError(f"Its variables are missing: {prefix}.index does not exist")

    references = convertible_references(node_defs, used, library.saved)
    variables = _make_variables(meta_graph, node_defs, set(assigned), references)
    assets = {name: Asset(path, stored.files) for name, path in stored.asset_paths().items()}
    captures = {name: variable.handle for name, variable in variables.items()}
    captures |= {graph_defs.node_name(name): each.asset_path for name, each in assets.items()}
    captures |= _make_tables(node_defs, used)
    pruner = Pruner(node_defs, captures, library)
    if has_values:
        filename = [(saver.filename_tensor_name, Spec(None, dtypes.string))]
        restore, handles = pruner.prune("restore", filename, [], [saver.restore_op_name])
        with error_context(f"Restoring {prefix} failed"):
            restore.call([tensor(os.fsencode(literal_prefix(prefix, restore))), *handles])
    if initializers:
        initialize, handles = pruner.prune("initialize", [], [], initializers)
        initialize.call(handles)

    held = [*{id(variable): variable for variable in variables.values()}.values()]
    signatures = {
        key: LoadedFunction(key, functools.partial(_traces, pruner, key, signature_def), held)
        for key, signature_def in meta_graphs.signature_defs(meta_graph).items()
    }
    return LoadedGraph(pruner, Signatures(signatures), held[:], [*assets.values()])


def _make_variables(
    meta_graph: Any, node_defs: Mapping[str, Any], filled: set[str], references: set[str]
) -> dict[str, Variable]:
    """Make a Variable of zeros for each node that can be replaced, and that the load will fill."""
    collections = meta_graph.collection_def
    packed = collections["trainable_variables"].bytes_list.value
    trainable = {
        graph_defs.node_name(protos.parse(each, "VariableDef").variable_name) for each in packed
    }
    trainable.update(map(graph_defs.node_name, collections["trainable_variables"].node_list.value))
    variables: dict[str, Variable] = {}
    by_shared_name: dict[bytes, Variable] = {}
    for name, node_def in node_defs.items():
        if name in filled and (node_def.op == "VarHandleOp" or name in references):
            node = Node(name, node_def)
            shape, dtype = node.attr("shape"), node.attr("dtype")
            if shape is None or None in shape or dtype.category == "opaque":
                continue
            shared = node.attr("shared_name") or name.encode()
            if shared not in by_shared_name:
                zeros = ops.Fill(as_value(shape, dtypes.int64), _zero(dtype))
                by_shared_name[shared] = Variable(zeros, trainable=name in trainable, name=name)
            variables[name] = by_shared_name[shared]
    return variables


def _zero(dtype: DType) -> Any:
    return as_value(b"" if dtype is dtypes.string else False, dtype)


def _make_tables(node_defs: Mapping[str, Any], used: Iterable[str]) -> dict[str, Tensor]:
    """Make an empty table for each node that makes one, and return the handles by node name."""
    handles: dict[str, Tensor] = {}
    by_shared_name: dict[bytes, Tensor] = {}
    for name in used:
        if node_defs[name].op not in _TABLE_OPS:
            continue
        node = Node(name, node_defs[name])
        # Only a dense table has inputs, which are its markers for empty and deleted keys.
        sources = [node_defs[graph_defs.node_name(each)] for each in node.definition.input]
        if all(source.op == "Const" for source in sources):
            shared = node.attr("shared_name") or name.encode()
            if shared not in by_shared_name:
                names = registry.schema(node.op).attr_defs.keys() - {"shared_name"}
                markers = [source.attr["value"].tensor for source in sources]
                by_shared_name[shared] = Op(node.op, **node.attrs(*names))(
                    *map(tensor_protos.to_numpy, markers)
                )
            handles[name] = by_shared_name[shared]
    return handles


def _specs(key: str, info: Any) -> Any:
    """Return the Spec of a TensorInfo message, or a tuple with one for each of its parts."""
    shape = shapes.from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
    if info.HasField("composite_tensor"):
        parts = enumerate(info.composite_tensor.components)
        return tuple(_specs(f"{key}_{position}", part) for position, part in parts)
    if info.HasField("coo_sparse"):
        return sparse_spec(None if shape is None else len(shape), dtypes.from_number(info.dtype))
    return Spec(shape, dtypes.from_number(info.dtype), key)


def _by_tensor(infos: Any, specs: Mapping[str, Any]) -> list[tuple[str, Spec]]:
    """Pair the graph tensors of some of a signature's inputs or outputs with their specs."""
    names = [name for key in specs for name in meta_graphs.tensor_names(infos[key])]
    return list(zip(names, nest.flatten(specs)[0], strict=True))


def _traces(pruner: Pruner, key: str, signature_def: Any) -> list[SavedTrace]:
    """Return a trace of a signature for each choice among the inputs that fill themselves."""
    inputs, outputs = (
        {name: _specs(name, infos[name]) for name in sorted(infos)}
        for infos in (signature_def.inputs, signature_def.outputs)
    )
    optional = [name for name in inputs if pruner.has_default(signature_def.inputs[name].name)]
    parameters = signature_parameters([*inputs], signature_defaults(signature_def), optional)
    fetches = _by_tensor(signature_def.outputs, outputs)
    traces = []
    # The subsets double with each optional input, so past a limit they are left out all or none.
    for count in range(len(optional) + 1) if len(optional) <= _MAX_OPTIONAL else (0, len(optional)):
        for left_out in itertools.combinations(optional, count):
            expected = {name: inputs[name] for name in inputs if name not in left_out}
            feeds = _by_tensor(signature_def.inputs, expected)
            build = functools.partial(pruner.prune, key, feeds, fetches, ())
            traces.append(SavedTrace(parameters, {**expected}, outputs, build))
    return traces
