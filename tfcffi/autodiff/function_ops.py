"""Gradients through the ops that run functions: calls, conditionals and loops."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.autodiff import registry
from tfcffi.autodiff.function_split import Split
from tfcffi.autodiff.loops import Loop
from tfcffi.autodiff.recorded_ops import ForwardOp, Rule
from tfcffi.autodiff.registry import NoGradientError
from tfcffi.autodiff.rule_helpers import cast, static_shape, zero_gradient, zeros_for_none
from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.traits import Trait, traits_of, traits_of_any
from tfcffi.dispatch.typed_op import flatten
from tfcffi.dispatch.values import as_value
from tfcffi.errors import UnimplementedError
from tfcffi.graph.function import Function
from tfcffi.graph.spec import Spec
from tfcffi.tracing.control_flow import cond
from tfcffi.tracing.trace import Trace

_splits: weakref.WeakKeyDictionary[Function, dict[Any, Split]] = weakref.WeakKeyDictionary()


def split(
    function: Function, tracked: Sequence[bool], is_compiled: bool = False, is_branch: bool = False
) -> Split:
    """Return the Split of a function for the `tracked` inputs, cached for the function's life."""
    cache = _splits.setdefault(function, {})
    graph = getattr(current_scope(), "graph", None)
    is_in_xla = isinstance(graph, Trace) and graph.is_compiled
    key = registry.revision, is_compiled, is_in_xla, is_branch and is_in_xla, *tracked
    if key not in cache:
        # XLA cannot compile the stacks of a loop, as it needs a bound on the number of iterations.
        can_compile = Trait.LOOPS not in traits_of_any(function.op_types)
        is_compiled = can_compile and (is_compiled or function.is_compiled)
        cache[key] = Split(
            function, tracked, is_compiled, apply_differentiably, is_branch and is_in_xla
        )
    return cache[key]


def _is_while(op: Op) -> bool:
    return Trait.LOOPS in traits_of(op.name) and "cond" in op.attrs


def runs_functions(op: Op) -> bool:
    """Return whether the gradient of `op` is that of the functions that it runs."""
    is_control_flow = _is_while(op) or traits_of(op.name) & (Trait.CALLS | Trait.BRANCHES)
    return bool(op.functions and (is_control_flow or op.schema.function is not None))


def function_in(op: Op, attr: str) -> Function:
    """The Function that an attr of `op` names."""
    return _function_named(op, op.attrs[attr].name)


def _function_named(op: Op, name: str) -> Function:
    for function in op.functions:
        if function.name == name and isinstance(function, Function):
            return function
    raise UnimplementedError(f"Its function {name} is known only by name")


def _callee(op: Op) -> Any:
    return op.schema.function or function_in(op, "f")


class _Call:
    def __init__(self, op: Op, tracked: Sequence[bool]) -> None:
        self._split = split(_callee(op), tracked, bool(op.attrs.get("_XlaMustCompile")))

    def forward(self, inputs: Sequence[Any], name: str | None) -> list[Any]:
        outputs = self._split.forward.call(inputs, name)
        # A loop around this call has to see that such a handle is the same in every iteration.
        for position, source in self._split.returned_handles.items():
            outputs[position] = ops.Identity(inputs[source])
        return outputs

    def backward(self, op: ForwardOp, *seeds: Any) -> list[Any]:
        gradients = self._split.backward(seeds, op.needs)(seeds, [*op.inputs, *op.outputs])
        return [*map(gradients.get, range(len(op.inputs)))]


def _dummy(spec: Spec) -> Any:
    """Return a dummy value for an output that only another branch computes."""
    if spec.dtype is dtypes.variant:
        return ops.OptionalNone()
    if spec.dtype is dtypes.resource:
        return ops.VarHandleOp(dtypes.float32, ())
    # XLA needs the branches to agree on shapes.
    zero = as_value(b"" if spec.dtype is dtypes.string else False, spec.dtype)
    return ops.Fill(as_value([size or 0 for size in spec.shape or ()], dtypes.int32), zero)


def _by_truth(predicate: Any, branches: Sequence[Callable[[], Any]]) -> Any:
    """Branch as If does, for which a value with axes is true unless it is empty."""
    has_axes = static_shape(predicate)
    return cond(ops.Size(predicate) > 0 if has_axes else cast(predicate, dtypes.bool_), *branches)


def _by_index(index: Any, branches: Sequence[Callable[[], Any]], first: int = 0) -> Any:
    """Branch as Case does, which runs the last branch for an index that is out of range."""
    half = len(branches) // 2
    if not half:
        return branches[0]()
    return cond(
        (index >= first) & (index < first + half),
        lambda: _by_index(index, branches[:half], first),
        lambda: _by_index(index, branches[half:], first + half),
    )


class _Conditional:
    """Differentiates If and Case.

    `forward` returns the op's results, and then the saved values of each branch in order.
    """

    def __init__(self, op: Op, tracked: Sequence[bool]) -> None:
        attrs = op.attrs
        branches = attrs.get("branches") or [attrs["then_branch"], attrs["else_branch"]]
        self._choose: Any = _by_index if "branches" in attrs else _by_truth
        self._splits = [
            split(_function_named(op, each.name), tracked[1:], is_branch=True) for each in branches
        ]
        self._count = len(attrs["Tout"])
        self._extras: list[Spec] = []
        self._places = []
        for each in self._splits:
            start = self._count + len(self._extras)
            self._extras += each.forward.outputs[self._count :]
            self._places.append(slice(start, self._count + len(self._extras)))

    def _run_chosen(self, selector: Any, run: Callable[[int], Any]) -> Any:
        branches = [functools.partial(run, branch) for branch in range(len(self._splits))]
        return self._choose(selector, branches)

    def forward(self, inputs: Sequence[Any], name: str | None) -> list[Any]:
        def run(branch: int) -> list[Any]:
            count, place = self._count, self._places[branch]
            outputs = self._splits[branch].forward.call(inputs[1:])
            outputs[count:count] = map(_dummy, self._extras[: place.start - count])
            return [*outputs, *map(_dummy, self._extras[place.stop - count :])]

        return self._run_chosen(inputs[0], run)  # type: ignore[no-any-return]

    def _of_branch(self, branch: int, outputs: Sequence[Any]) -> list[Any]:
        return [*outputs[: self._count], *outputs[self._places[branch]]]

    def backward(self, op: ForwardOp, *seeds: Any) -> list[Any]:
        selector, *inputs = op.inputs
        halves = [
            each.backward(self._of_branch(branch, seeds), op.needs[1:])
            for branch, each in enumerate(self._splits)
        ]
        connected = {
            at: spec.dtype
            for half in halves
            for at, spec in zip(half.gives, half.function.outputs, strict=True)
        }

        def run(branch: int) -> dict[int, Any]:
            values = [*inputs, *self._of_branch(branch, op.outputs)]
            found = halves[branch](self._of_branch(branch, seeds), values)
            return {
                at: found[at] if at in found else zero_gradient(inputs[at], dtype)
                for at, dtype in connected.items()
            }

        if not connected:
            return []
        return [None, *map(self._run_chosen(selector, run).get, range(len(inputs)))]


class _DeclaredCall:
    """Differentiates a call of a function that has a `gradient` of its own."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def forward(self, inputs: Sequence[Any], name: str | None) -> list[Any]:
        return flatten(current_scope().apply(self._op, inputs, name))

    def backward(self, op: ForwardOp, *seeds: Any) -> Any:
        return _callee(self._op).gradient.call([*op.inputs, *zeros_for_none(seeds, op.outputs)])


def _refusing_rule(reason: str) -> Rule:
    def differentiate(op: ForwardOp, *seeds: Any) -> list[Any]:
        raise NoGradientError(f"This op has no gradient: {reason}", op.type)

    return Rule(differentiate)


def _differentiator(op: Op, tracked: Sequence[bool]) -> Loop | _Conditional | _Call | _DeclaredCall:
    if _is_while(op):
        return Loop(function_in(op, "cond"), function_in(op, "body"), tracked, split)
    if Trait.BRANCHES in traits_of(op.name):
        return _Conditional(op, tracked)
    return _DeclaredCall(op) if _callee(op).gradient else _Call(op, tracked)


def apply_differentiably(
    op: Op, inputs: Sequence[Any], tracked: Sequence[bool], name: str | None = None
) -> tuple[Any, list[Any], Rule | None]:
    """Apply an op that has functions, so that it can be differentiated later.

    Returns the op's result, the flat outputs to record, and their rule. Those outputs are the op's
    own, followed by the intermediate values that the rule reads.
    """
    if not runs_functions(op):
        result = current_scope().apply(op, inputs, name)
        return result, flatten(result) if op.schema.outputs else [], None
    try:
        differentiator = _differentiator(op, tracked)
    except UnimplementedError as error:  # Report it only if the gradient is asked for.
        result = current_scope().apply(op, inputs, name)
        return result, flatten(result), _refusing_rule(str(error))
    outputs = differentiator.forward(inputs, name)
    typed = op.typed(tuple([each.dtype for each in inputs]))
    rule = Rule(differentiator.backward, is_built_in=type(differentiator) is _Call)
    return typed.pack(outputs[: len(typed.output_dtypes)]), outputs, rule
