"""Lets `set_seed` reach the random ops of a function that was not traced here, such as a saved one.

An op gets its seed when it is added to a graph, so the function's ops are added to a new trace.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from tfcffi.core import registry
from tfcffi.dispatch import seeds
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.graph.function import Function
from tfcffi.tracing.reseeding import with_copied_functions
from tfcffi.tracing.trace import Trace
from tfcffi.transforms.dataflow import V1_CONTROL_FLOW

_seedable: weakref.WeakKeyDictionary[Function, bool] = weakref.WeakKeyDictionary()
_eager_copies: weakref.WeakKeyDictionary[Function, Function] = weakref.WeakKeyDictionary()
seeds.on_change.append(_eager_copies.clear)


def following_seed(function: Function) -> Function:
    """Return the function to call now: itself, or a copy whose random ops `set_seed` has seeded."""
    scope = current_scope()
    if scope.is_eager:
        if not seeds.is_set():
            return function
        if function not in _eager_copies and _can_seed(function):
            _eager_copies[function] = _copy(function)
        return _eager_copies.get(function, function)
    if not _can_seed(function):
        return function
    if isinstance(graph := getattr(scope, "graph", None), Trace):
        graph.is_random = True  # A later `set_seed` must drop this trace.
    # Two calls of one copy in a graph would draw the same numbers, so each gets its own.
    return _copy(function) if seeds.is_set() else function


def _can_seed(function: Any) -> bool:
    """A copy would lose a declared gradient, and TF1 control flow cannot be added op by op."""
    if not isinstance(function, Function):
        return False
    if function not in _seedable:
        names = function.op_types
        is_random = any("seed2" in registry.schema(name).attr_defs for name in names)
        is_copyable = function.gradient is None and names.isdisjoint(V1_CONTROL_FLOW)
        _seedable[function] = is_random and is_copyable
    return _seedable[function]


class _SeedingTrace(Trace):
    """Replays a function, with a copy in the place of each random function that it runs."""

    def replaces(self, op: Op) -> bool:
        is_original = any(_can_seed(f) and not hasattr(f, "is_seeded") for f in op.functions)
        return (is_original and "_seeded" not in op.attrs) or super().replaces(op)

    def replacement_for(self, op: Op, inputs: Sequence[Any]) -> Any:
        if not op.functions:
            return super().replacement_for(op, inputs)
        if op.schema.function or Trait.CALLS in traits_of(op.name):
            typed = op.typed(tuple([value.dtype for value in inputs]))
            callee = _copy(op.functions[0], bool(op.attrs.get("_XlaMustCompile")))
            return typed.pack(callee.call(inputs))
        copy = with_copied_functions(op, _copy_with_same_inputs).with_attrs(_seeded=True)
        return current_scope().apply(copy, inputs)


def _copy_with_same_inputs(function: Any) -> Any:
    """Under XLA a copy captures its seed's variable, which a saved branch or loop cannot pass."""
    copy = _copy(function) if _can_seed(function) else None
    return function if copy is None or copy.captures else copy


def _copy(function: Any, jit_compile: bool = False) -> Function:
    graph = _SeedingTrace(function.name, jit_compile=jit_compile or function.is_compiled)
    arguments = [graph.argument(value.spec) for value in function.body.inputs]
    return graph.finish([*map(graph.value, graph.run(function.replay, arguments))])
