"""Computes a branch's forward values again in its gradient, in the place of saving them.

XLA compiles both branches of a conditional, and needs every size as a constant. A saved value whose
sizes are unknown while tracing comes from only one branch, so XLA would have no size for it. What
is computed from the branch's inputs has one. Only the results of stateful ops are still saved.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tfcffi import ops
from tfcffi.autodiff.rule_helpers import is_known
from tfcffi.core.traversal import post_order
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.dispatch.typed_op import flatten
from tfcffi.dispatch.values import as_value
from tfcffi.graph.operation import Operation, Output
from tfcffi.tracing.stateless_ops import STATELESS


def _is_saved(operation: Operation) -> bool:
    op = operation.op
    calls_stateful = any(getattr(each, "is_stateful", True) for each in op.functions)
    return op.schema.is_stateful or calls_stateful or operation.type == "Placeholder"


def _needs_sizes(value: Output) -> bool:
    """Return whether a saved value takes its sizes from its op, which is safe to add again."""
    name = value.operation.type
    is_harmless = name in STATELESS or Trait.ONLY_READS in traits_of(name)
    return is_harmless and not is_known(value.shape)


def _ancestors(values: Iterable[Output]) -> list[Output]:
    """Return the values and all that computing them again takes, each after its inputs."""

    def sources(value: Output) -> Iterable[Output]:
        is_recomputed = _needs_sizes(value) or not _is_saved(value.operation)
        return value.operation.inputs if is_recomputed else ()

    return post_order(values, sources)


def values_to_save(values: Iterable[Output]) -> list[Output]:
    """Return the inputs and stateful results from which `recomputed` gets these values."""
    return [value for value in _ancestors(values) if _is_saved(value.operation)]


def recomputed(values: Iterable[Output], saved: Callable[[Output], Any]) -> dict[Output, Any]:
    """Add the ops behind these values to the current scope, and return each value's copy."""
    copies: dict[Output, Any] = {}
    for value in _ancestors(values):
        operation = value.operation
        if operation.type == "Const":
            copies[value] = as_value(value.constant_value(), value.dtype)
        elif _is_saved(operation) and not _needs_sizes(value):
            copies[value] = saved(value)
        elif value not in copies:
            inputs = [copies[source] for source in operation.inputs]
            results = flatten(current_scope().apply(operation.op, inputs))
            again = dict(zip(operation.outputs, results, strict=True))
            if _is_saved(operation):
                copies[value] = _with_sizes_of(again[value], saved(value))
            else:
                copies |= again
    return copies


def _with_sizes_of(model: Output, value: Output) -> Any:
    """Give a saved value the sizes of `model`. If its branch did not run, it is empty."""
    padded = ops.ConcatV2([ops.Reshape(value, [-1]), ops.Reshape(ops.ZerosLike(model), [-1])], 0)
    return ops.Reshape(ops.Slice(padded, [0], [ops.Size(model)]), ops.Shape(model))
