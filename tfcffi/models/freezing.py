"""Rewrites a GraphDef so that variables which are only read become constants."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfcffi import protos
from tfcffi.core import dtypes, registry, shapes
from tfcffi.core.conversion import Array
from tfcffi.core.dtypes import DType
from tfcffi.models import graph_defs
from tfcffi.models.resource_uses import LOOPS, READERS, Body, Follower, callees, source_of

# A GraphDef cannot pass 2 GiB, and the runtime keeps several copies of each constant.
MOST_FROZEN_BYTES = 2**29
_MOST_GRAPH_BYTES = 3 * 2**29

VARIABLE_OPS = frozenset({"VarHandleOp", "Variable", "VariableV2"})
_PREFIX = "tfcffi_frozen"
_STALE_ATTRS = ("_read_only_resource_inputs", "_output_shapes", "_class")


class Candidate(NamedTuple):
    """A variable that is only read, by these `inputs`. Its helper nodes start with `name`."""

    name: str
    node: Any
    dtype: DType
    shape: tuple[int, ...]
    inputs: list[tuple[str, int]]
    handles: frozenset[str]

    @property
    def is_resource(self) -> bool:
        return bool(self.node.op == "VarHandleOp")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.numpy.itemsize


def _identity(node: Any) -> tuple[bytes, bytes]:
    """What nodes that stand for the same variable have in common."""
    container, name = (
        node.attr[key].s if key in node.attr else b"" for key in ("container", "shared_name")
    )
    return container, name or node.name.encode()


class Freezer:
    """Finds the `candidates` among the variables that `roots` need, and freezes some of them.

    `roots` are all the tensors and ops that will be fed, fetched or run, except for restoring.
    """

    def __init__(self, graph_def: Any, roots: Sequence[str]) -> None:
        self._graph_def = graph_def
        self._functions = {each.signature.name: each for each in graph_def.library.function}
        self._follower = Follower(self._functions)
        self._specialised: dict[Any, str] = {}
        needed = graph_defs.ancestors(graph_def, roots)
        self._nodes = {node.name: node for node in graph_def.node if node.name in needed}
        self.candidates = self._within_budget(self._find(Body(self._nodes.values(), roots)))

    def _find(self, body: Body) -> list[Candidate]:
        groups = collections.defaultdict(list)
        for node in self._nodes.values():
            if node.op in VARIABLE_OPS:
                groups[_identity(node)].append(node)
        for function in graph_defs.used_functions(self._nodes.values(), self._graph_def.library)[0]:
            for node in function.node_def:
                if node.op in VARIABLE_OPS:
                    groups.pop(_identity(node), None)
        found = []
        for index, nodes in enumerate(groups.values()):
            dtype = dtypes.from_number(nodes[0].attr["dtype"].type)
            shape: Any = shapes.from_proto(nodes[0].attr["shape"].shape)
            reads = [self._reading_inputs(body, node) for node in nodes]
            if dtype.is_numeric and shape is not None and None not in shape and None not in reads:
                inputs = [each for some in reads for each in some or ()]
                handles = frozenset(node.name for node in nodes)
                name = f"{_PREFIX}/{index}"
                found.append(Candidate(name, nodes[0], dtype, shape, inputs, handles))
        return found

    def _reading_inputs(self, body: Body, node: Any) -> list[tuple[str, int]] | None:
        source = node.name, 0
        if node.op == "VarHandleOp":
            reads = self._follower.follow(body, source)
            return None if reads is None or reads.results else reads.inputs
        consumers = body.consumers[source]
        if source in body.results or any(self._takes_reference(each) for each, _ in consumers):
            return None
        return [(each.name, position) for each, position in consumers]

    def _takes_reference(self, node: Any) -> bool:
        if node.op in self._functions:
            return False
        return any(each.is_reference for each in registry.schema(node.op).inputs)

    def _within_budget(self, candidates: list[Candidate]) -> list[Candidate]:
        """The smallest first: those are the scales and filters that the runtime can fold."""
        room = min(MOST_FROZEN_BYTES, _MOST_GRAPH_BYTES - self._graph_def.ByteSize())
        chosen = []
        for candidate in sorted(candidates, key=lambda each: each.size):
            room -= candidate.size
            if room >= 0:
                chosen.append(candidate)
        return chosen

    def add_helpers(self) -> None:
        """Give each candidate the nodes `name`/ready, `name`/read and `name`/release."""
        for each in self.candidates:
            typed = protos.AttrValue(type=each.dtype.number)
            handle, add = [each.node.name], self._graph_def.node.add
            if each.is_resource:
                add(name=f"{each.name}/ready", op="VarIsInitializedOp", input=handle)
                read = add(name=f"{each.name}/read", op="ReadVariableOp", input=handle)
                read.attr["dtype"].type = each.dtype.number
                add(name=f"{each.name}/release", op="DestroyResourceOp", input=handle)
                continue
            by_dtype, by_t = {"dtype": typed}, {"T": typed}
            add(name=f"{each.name}/ready", op="IsVariableInitialized", input=handle, attr=by_dtype)
            add(name=f"{each.name}/read", op="Identity", input=handle, attr=by_t)
            scalar = {"dtype": typed, "value": protos.AttrValue(tensor={"dtype": typed.type})}
            zero = add(name=f"{each.name}/zero", op="Const", attr=scalar)
            reshaping = {**by_t, "validate_shape": protos.AttrValue(b=False)}
            add(
                name=f"{each.name}/release", op="Assign", input=[*handle, zero.name], attr=reshaping
            )

    def freeze(self, values: Iterable[tuple[Candidate, Array]]) -> None:
        """Give the readers of these variables constants. Restoring still sees the variables."""
        retyped: dict[str, dict[int, Candidate]] = collections.defaultdict(dict)
        for candidate, value in values:
            constant = self._graph_def.node.add(name=f"{candidate.name}/value")
            graph_defs.make_constant(constant, value, candidate.dtype)
            for name, position in candidate.inputs:
                inputs = self._nodes[name].input
                if source_of(inputs[position])[0] in candidate.handles:
                    inputs[position] = constant.name
                if candidate.is_resource:
                    retyped[name][position] = candidate
        for name, positions in retyped.items():
            self._retype(self._nodes[name], positions)

    def _retype(self, node: Any, positions: Mapping[int, Candidate]) -> None:
        """Make a node take values at these positions, where it took handles."""
        node.ClearField("experimental_type")
        for name in _STALE_ATTRS:
            _discard(node.attr, name)
        functions, skipped = callees(node)
        arguments = {position - skipped: each for position, each in positions.items()}
        for function in functions:
            function.name = self._specialise(function.name, arguments)
        if node.op in READERS:
            node.op = READERS[node.op]
            _discard(node.attr, "dtype")
            _discard(node.attr, "batch_dims")
            node.attr["Tparams" if "Gather" in node.op else "T"].type = positions[0].dtype.number
        elif node.op in self._functions:
            node.op = self._specialise(node.op, arguments)
        elif functions or node.op == "IdentityN":
            types = node.attr["Tin" if "Tin" in node.attr else "T"].list.type
            for position, each in arguments.items():
                types[position] = each.dtype.number
            if node.op in LOOPS:
                _reshape(node.attr, "output_shapes", arguments)
        else:
            node.attr["T"].type = positions[0].dtype.number

    def _specialise(self, name: str, arguments: Mapping[int, Candidate]) -> str:
        """The name of a copy of a function that takes values for these arguments."""
        key = name, frozenset((at, each.dtype, each.shape) for at, each in arguments.items())
        if key in self._specialised:
            return self._specialised[key]
        new_name = self._specialised[key] = f"{name}_{_PREFIX}_{len(self._specialised)}"
        function = protos.FunctionDef()
        function.CopyFrom(self._functions[name])
        signature = function.signature
        signature.name = new_name
        _reshape(function.attr, "_input_shapes", arguments)
        retyped: dict[str, dict[int, Candidate]] = collections.defaultdict(dict)
        for position, candidate in arguments.items():
            reads = self._follower.follow_argument(name, position)
            assert reads is not None
            returned = [signature.output_arg[each] for each in reads.results]
            for argument in (signature.input_arg[position], *returned):
                argument.CopyFrom(type(argument)(name=argument.name, type=candidate.dtype.number))
            _discard(function.arg_attr, position)
            _discard(function.resource_arg_unique_id, position)
            for consumer, at in reads.inputs:
                retyped[consumer][at] = candidate
        renamed = {}
        for node in function.node_def:
            if node.name in retyped:
                if node.op == "ReadVariableOp":
                    renamed[f"{node.name}:value:0"] = f"{node.name}:output:0"
                self._retype(node, retyped[node.name])
        for node in function.node_def:
            node.input[:] = [renamed.get(each, each) for each in node.input]
        for result in function.ret:
            function.ret[result] = renamed.get(function.ret[result], function.ret[result])
        self._graph_def.library.function.append(function)
        return new_name


def _reshape(attrs: Any, name: str, arguments: Mapping[int, Candidate]) -> None:
    """In an attr with a shape for each argument, replace a handle's shape with its value's."""
    listed = attrs[name].list.shape if name in attrs else []
    for position, candidate in arguments.items():
        if position < len(listed):
            listed[position].Clear()
            shapes.to_proto(candidate.shape, listed[position])


def _discard(proto_map: Any, key: object) -> None:
    """A protobuf map's own `pop` creates the key that it is asked for."""
    if key in proto_map:
        del proto_map[key]
