"""Queries on GraphDef messages, for the work that comes before the passes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfcffi.core import grappler
from tfcffi.core.registry import Argument, OpSchema
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.errors import DataLossError

# These common ops are known to name no function, which saves reading their attrs.
_WITHOUT_FUNCTIONS = frozenset(
    {"Const", "Identity", "ReadVariableOp", "AssignVariableOp", "VarHandleOp", "NoOp"}
    | {"AddV2", "Mul", "MatMul", "BiasAdd", "Reshape", "StridedSlice", "Shape", "Placeholder"}
)


def node_name(reference: str) -> str:
    """Return the node in an input or a tensor's name, such as "^a", "a:1" or "a:output:0"."""
    return reference.lstrip("^").partition(":")[0]


def value_count(argument: Argument, node_def: Any, schema: OpSchema) -> int:
    """Return how many tensors a node has for one of its op's inputs or outputs."""
    if not argument.is_list:
        return 1
    name = argument.number_attr or argument.type_list_attr
    length = node_def.attr.get(name) or schema.attr_defs[name].default_value
    return int(length.i) if argument.number_attr else len(length.list.type)


def ancestors(node_defs: Mapping[str, Any], roots: Iterable[str]) -> list[str]:
    """Return the names of the nodes that running these ops and tensors can need."""
    found: dict[str, None] = {}
    pending = [*roots]
    while pending:
        name = node_name(pending.pop())
        if name not in found:
            if name not in node_defs:
                raise DataLossError(f"It refers to the node {name!r}, which is not in its graph")
            found[name] = None
            pending += node_defs[name].input
    return list(found)


def runs_functions(op: str) -> bool:
    """Return whether an op just runs the functions in its attrs, so that copies of them will do.

    Other ops, such as SymbolicGradient and XlaLaunch, need a function as it was written.
    """
    running = Trait.CALLS | Trait.BRANCHES | Trait.LOOPS | Trait.USES_DATASET
    return bool(traits_of(op) & running) and not op.startswith("Xla")


def restrict_grappler(call: Any) -> None:
    """Turn off the unsafe passes in a call's own config, which applies unless it is inlined."""
    attrs = call.attr
    attrs["config_proto"].s = grappler.with_defaults(attrs["config_proto"].s)
    attrs["config"].s = b""  # The runtime refuses a call that has this older attr too.


def function_attrs(attrs: Any) -> Iterator[Any]:
    """Yield each NameAttrList among a node's attrs, that is, each function that they name."""
    for name in attrs:
        value = attrs[name]
        kind = value.WhichOneof("value")
        listed = [value.func] if kind == "func" else value.list.func if kind == "list" else ()
        for function in listed:
            yield function
            yield from function_attrs(function.attr)


def used_functions(
    node_defs: Iterable[Any], functions: Mapping[str, Any], gradients: Mapping[str, str] = {}
) -> tuple[dict[str, Any], set[str]]:
    """Return the FunctionDefs that nodes call, directly or not, and the ops that all of them run.

    A function's `api_implements` alternatives count as used, since Grappler may call one instead.

    Args:
        node_defs: The nodes to start from.
        functions: The FunctionDefs to choose among, by name.
        gradients: For a function, the name of its gradient function, which then counts as used.
    """
    used: dict[str, Any] = {}
    ops: set[str] = set()
    alternatives: dict[bytes, list[str]] = {}
    pending = [node_defs]
    while pending:
        for node in pending.pop():
            ops.add(node.op)
            if node.op in _WITHOUT_FUNCTIONS:
                continue
            names = [node.op, *(function.name for function in function_attrs(node.attr))]
            names += [gradients[each] for each in names if each in gradients]
            while names:
                name = names.pop(0)
                if name in functions and name not in used:
                    used[name] = functions[name]
                    pending.append(functions[name].node_def)
                    if "api_implements" in functions[name].attr:
                        alternatives = alternatives or _by_interface(functions)
                        names += alternatives[functions[name].attr["api_implements"].s]
    return used, ops - functions.keys()


def _by_interface(functions: Mapping[str, Any]) -> dict[bytes, list[str]]:
    found: dict[bytes, list[str]] = {}
    for name, function in functions.items():
        if "api_implements" in function.attr:
            found.setdefault(function.attr["api_implements"].s, []).append(name)
    return found
