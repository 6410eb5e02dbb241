"""Calling a Function: checking its inputs, and the ops that run it eagerly and from a graph."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from tfcffi import ops, protos
from tfcffi.capi import interrupts
from tfcffi.core import grappler, host_tensors, shapes
from tfcffi.core.caching import cache_put
from tfcffi.dispatch.op import Op, with_op_name
from tfcffi.dispatch.scope import active_scope, current_scope
from tfcffi.dispatch.traits import Trait
from tfcffi.dispatch.typed_op import TypedOp, flatten
from tfcffi.dispatch.values import as_value, unshared
from tfcffi.eager.context import default_context
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import rewriting
from tfcffi.graph.operation import Operation, Output
from tfcffi.graph.spec import common_shape

if TYPE_CHECKING:
    from tfcffi.graph.function import Function


def checked_inputs(function: Function, inputs: Sequence[Any], ready: type = Tensor) -> list[Any]:
    """`inputs` as values, if they suit a function: shapes that it assumes may be compiled in."""
    specs, name = function.inputs, function.name
    if len(inputs) != len(specs):
        raise DTypeError(f"Expected {len(specs)} inputs, got {len(inputs)}", name)
    values = list(inputs)
    for position, spec in enumerate(specs):
        value = values[position]
        if type(value) is not ready:
            value = values[position] = with_op_name(name, as_value, value, spec.dtype)
        if value.dtype is not spec.dtype or not shapes.compatible(value.shape, spec.shape):
            refusal = InvalidArgumentError if value.dtype is spec.dtype else DTypeError
            raise refusal(
                f"Input {spec.name or position!r} takes {spec.dtype} of shape {spec.shape}, "
                f"got {value.dtype} of shape {value.shape}",
                name,
            )
        if type(value) is Output and common_shape(value.shape, spec.shape) != spec.shape:
            values[position] = ops.EnsureShape(value, spec.shape)
    return values


def _after_shape_checks(graph: Any, values: Sequence[Any]) -> AbstractContextManager[None]:
    """Make a call wait for the checks of its inputs, even if it reads only their known sizes."""
    sources = [each.operation for each in values if type(each) is Output]
    checks = [each for each in sources if each.type == "EnsureShape" and each.graph is graph]
    if not checks:
        return nullcontext()
    with graph.control_dependencies(checks):
        checked = ops.NoOp()  # The runtime drops a control input that is also a data input.
    return graph.control_dependencies([checked])  # type: ignore[no-any-return]


def call(function: Function, values: Sequence[Any], name: str | None = None) -> list[Any]:
    """Apply a function to values that are known to suit it, and return a flat list."""
    scope = active_scope() or current_scope()
    if function.captures:
        values = [*values, *function.captures]
    if not scope.is_eager:
        with _after_shape_checks(getattr(scope, "graph", None), values):
            results = scope.apply(function.op, values, name)
        return [] if type(results) is Operation else flatten(results)
    last = values[-1] if values else None
    context = last.dispatch_key.context if type(last) is Tensor else scope.settings.context
    context = context or default_context()
    op = op_for(function, context.config_bytes, context.soft_placement)
    if host_tensors.borrowed and Trait.KEEPS_INPUTS in function.traits:
        values = [*map(unshared, values)]  # A variable must not keep memory that an array shares.
    if function.has_compiled_loop:
        # Nothing can cancel a loop that XLA compiled, so Ctrl-C leaves it running on that thread.
        run = contextvars.copy_context().run
        results = interrupts.in_background(run, scope.apply, op, values, name)
    else:
        results = scope.apply(op, values, name)
    if type(results) is Tensor:
        return [results]
    return [] if type(results) is Operation else flatten(results)


def op_for(function: Function, config: bytes = b"", soft_placement: bool = False) -> Op:
    """The runtime optimises a function, and runs passes, only if the call has a config."""
    key = config, soft_placement, rewriting.revision
    if op := function.state.ops.get(key):
        return op
    if function.schema.attr_defs:
        raise InvalidArgumentError(
            f"Function {function.name} has attr parameters, so call it as "
            "`Op(function.schema, **attrs)(*inputs)`"
        )
    op = Op(function.schema)
    op.encoded["config_proto"] = rewriting.call_config(*key)
    return cache_put(function.state.ops, key, op, most=16)


def call_node(function: Function, op: Op, typed: TypedOp) -> Op:
    """The op that calls it from a graph."""
    func = protos.NameAttrList(name=function.name)
    for name in function.schema.attr_defs.keys() & typed.encoded.keys():
        func.attr[name].ParseFromString(typed.encoded[name])
    private = {name: value for name, value in op.attrs.items() if name.startswith("_")}
    if function.is_compiled:
        private["_XlaMustCompile"] = True
    kind = "StatefulPartitionedCall" if function.is_stateful else "PartitionedCall"
    node = Op(
        kind, Tout=typed.output_dtypes, f=func, config_proto=grappler.with_defaults(), **private
    )
    return node.with_lengths((len(typed.input_dtypes),))
