"""`cond` and `while_loop`: Python's own when eager, and If and While ops in a graph."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from tfcffi import ops
from tfcffi.core import dtypes
from tfcffi.dispatch.scope import current_scope, using
from tfcffi.dispatch.typed_op import flatten
from tfcffi.dispatch.values import Operand, as_value, uncached_value
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import nest
from tfcffi.graph.function import Function
from tfcffi.graph.operation import Operation, Output
from tfcffi.graph.spec import Spec, common_shape
from tfcffi.tracing.trace import Trace, control_flow_op, is_value, shared_captures, spec_of

_SEQUENCES = list, tuple

_WidenedSpecs: TypeAlias = dict[tuple[object, int], tuple[list[Spec], "_WidenedSpecs"]]
# A body whose shapes change is traced again, along with the loops inside it. Those start from the
# specs that they reached the last time, or else each level of nesting would double the work. This
# holds those specs for the body that is being traced, and the inner loops that it has met so far.
_inner_loops: contextvars.ContextVar[tuple[_WidenedSpecs, list[object]] | None] = (
    contextvars.ContextVar("inner_loops", default=None)
)


def _boolean_scalar(value: Any, what: str) -> Any:
    """Convert a predicate to a scalar, since the runtime takes any non-empty vector for true."""
    value = as_value(value)
    if value.dtype is not dtypes.bool_:
        raise DTypeError(f"{what} must be bool, got {value.dtype}")
    if value.shape == ():
        return value
    if any(size not in (1, None) for size in value.shape or ()):
        raise InvalidArgumentError(
            f"{what} must be one value, got shape {value.shape}; use `.any()` or `.all()`"
        )
    return ops.Reshape(value, ())


def _evaluate_predicate(value: Any, what: str) -> Any:
    """Return a predicate as a bool if it is known now, and otherwise as a symbolic scalar."""
    if type(value) is bool:
        return value
    if type(value) is Tensor and value.dtype is dtypes.bool_ and value.shape == ():
        return value.item()
    with _scope_of([value]):
        value = _boolean_scalar(value, what)
    return bool(value) if type(value) is Tensor else value


def _require_functions(what: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise DTypeError(f"{what} is a function, got {type(function).__name__}; use `lambda`")


def _scope_of(values: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
    """Enter the graph of the first symbolic value, if ops would otherwise run eagerly."""
    scope = current_scope()
    symbolic = next((each for each in values if type(each) is Output), None)
    if symbolic is None or not scope.is_eager:
        return contextlib.nullcontext()
    return using(symbolic.scope_for(scope))


def _as_result(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf
    return uncached_value(leaf) if is_value(leaf) else None


def cond(pred: Any, true_function: Callable[[], Any], false_function: Callable[[], Any]) -> Any:
    """Call one of two functions, depending on a boolean scalar.

    Use it in place of `if` inside a traced function. When `pred` is a symbolic value, both
    functions are traced, but only one of them runs on each call. They must then return the same
    structure and dtypes, though their shapes may differ.

    Args:
        pred: A Python bool, or a boolean tensor with one element.
        true_function: Called with no arguments if `pred` is true.
        false_function: Called with no arguments if `pred` is false.

    Returns:
        The result of the chosen function, with each value converted to a tensor.

    Raises:
        DTypeError: If `pred` is not boolean, or the traced branches differ in dtype.
        InvalidArgumentError: If the traced branches return different structures.

    Example:
        >>> x = tfc.tensor(-3)
        >>> tfc.cond(x < 0, lambda: -x, lambda: x).item()
        3
    """
    _require_functions("A branch", true_function, false_function)
    pred = _evaluate_predicate(pred, "The predicate")
    if type(pred) is Output:
        with _scope_of([pred]):
            return _symbolic_cond(pred, true_function, false_function)
    result = true_function() if pred else false_function()
    return result if type(result) is Tensor else nest.map_leaves(_as_result, result)


def _symbolic_cond(
    pred: Output, true_function: Callable[[], Any], false_function: Callable[[], Any]
) -> Any:
    then, otherwise = Trace("cond_true"), Trace("cond_false")
    firsts, structure = nest.flatten(then.run(true_function))
    seconds = nest.flatten_as(structure, otherwise.run(false_function), "The false branch's result")
    has_value = [is_value(each) for each in firsts]
    if has_value != [is_value(each) for each in seconds]:
        raise InvalidArgumentError("One branch returns None where the other returns a value")
    pairs: list[tuple[Output, Output]] = []
    for first, second in itertools.compress(zip(firsts, seconds, strict=True), has_value):
        if nest.flatten(second)[1] is not None:
            raise InvalidArgumentError("The branches return different structures")
        dtype = next((each.dtype for each in (first, second) if isinstance(each, Operand)), None)
        first, second = then.value(first, dtype), otherwise.value(second, dtype)
        if first.dtype is not second.dtype:
            raise DTypeError(
                f"Result {len(pairs)} is {first.dtype} if true but {second.dtype} if false"
            )
        pairs.append((first, second))
    shared = shared_captures(then, otherwise)
    branches: dict[str, Function] = {
        "then_branch": then.finish([first for first, _ in pairs], shared),
        "else_branch": otherwise.finish([second for _, second in pairs], shared),
    }
    op = control_flow_op(
        "If",
        branches,
        Tout=[first.dtype for first, _ in pairs],
        output_shapes=[common_shape(first.shape, second.shape) for first, second in pairs],
    )
    results = op(pred, shared)
    operation = results[0].operation if pairs else results
    # Where a branch returned an Operation, return the If, so that a Session can run it.
    leaves = nest.spread(results if pairs else [], has_value)
    effects = [type(each) is Operation for each in firsts]
    pairings = zip(leaves, effects, strict=True)
    return nest.pack(structure, [operation if effect else leaf for leaf, effect in pairings])


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], values: Any) -> Any:
    """Repeat `values = body(*values)` while `cond(*values)` is true.

    Each value keeps its dtype. Its shape may change, and in a graph the sizes that change become
    unknown.

    Use it in place of `while` inside a traced function.

    Args:
        cond: A function that takes the values and returns a boolean scalar.
        body: A function that takes the values and returns the next ones, in the same structure.
        values: A list or tuple of initial values, which may be nested. Anything else is passed
            as the only argument.

    Returns:
        The final values as tensors, in the same structure as `values`.

    Raises:
        DTypeError: If the condition is not boolean, or the body changes a value's dtype.
        InvalidArgumentError: If the body returns another structure.

    Example:
        >>> _, total = tfc.while_loop(lambda i, s: i < 5, lambda i, s: (i + 1, s + i), (0, 0))
        >>> total.item()
        10
    """
    _require_functions("A loop's condition or body", cond, body)
    loop = _Loop(cond, body, values)
    with _scope_of(loop.initial):
        flat = [*map(uncached_value, loop.initial)]
        condition = None
        if current_scope().is_eager:
            while (condition := loop.test(flat)) is True:
                flat = loop.step(flat)
            if condition is False:
                return nest.pack(loop.structure, flat)
        with _scope_of([condition]):  # The condition may have used a graph's values.
            return nest.pack(loop.structure, _symbolic_loop(loop, flat))


class _Loop:
    """Calls a loop's condition and body with flat lists of values, and checks their results."""

    def __init__(self, cond: Callable[..., Any], body: Callable[..., Any], values: Any) -> None:
        self.cond, self.body = cond, body
        self.initial, self.structure = nest.flatten(values)
        self._is_sequence = isinstance(values, _SEQUENCES)
        self._is_flat = self._is_sequence and not any(self.structure[2])

    def _arguments(self, flat: Sequence[Any]) -> Any:
        if self._is_flat:
            return flat
        packed = nest.pack(self.structure, flat)
        return packed if self._is_sequence else [packed]

    def test(self, flat: Sequence[Any]) -> Any:
        """Return the condition: a bool if it is known now, and otherwise a symbolic value."""
        return _evaluate_predicate(self.cond(*self._arguments(flat)), "The loop's condition")

    def step(self, flat: Sequence[Any]) -> list[Any]:
        """Run the body once, and return the next values."""
        results = self._flatten_results(self.body(*self._arguments(flat)))
        for position, old in enumerate(flat):
            new = results[position]
            if type(new) is not Tensor:
                new = results[position] = uncached_value(new, old.dtype)
            if new.dtype is not old.dtype:
                raise DTypeError(f"Loop value {position} is {old.dtype}, but becomes {new.dtype}")
        return results

    def _flatten_results(self, results: Any) -> list[Any]:
        if self._is_flat and type(results) in _SEQUENCES and len(results) == len(self.initial):
            return [*results]
        if results is None and not self.initial:
            return []
        is_bare = self._is_sequence and not isinstance(results, _SEQUENCES)
        if is_bare and len(self.structure[2]) == 1:
            results = [results]
        return nest.flatten_as(self.structure, results, "The loop body's result")


def _common_spec(old: Spec, new: Spec) -> Spec:
    """Return the most exact spec that describes both."""
    handle_data = old.handle_data if old.handle_data == new.handle_data else b""
    return Spec(common_shape(old.shape, new.shape), old.dtype, handle_data=handle_data)


def _trace_body(loop: _Loop, specs: list[Spec]) -> tuple[Trace, list[Spec], list[Any], list[Any]]:
    """Trace a loop's body with wider and wider specs, until its results fit those specs.

    Returns the trace, the final specs, and the body's arguments and results.
    """
    siblings, seen = _inner_loops.get() or ({}, [])
    code = getattr(loop.body, "__code__", type(loop.body)), *(spec.dtype for spec in specs)
    seen.append(code)
    key = code, seen.count(code)
    earlier_specs, children = siblings.get(key, (specs, {}))
    specs = [*map(_common_spec, specs, earlier_specs)]
    while True:
        body = Trace("while_body")
        arguments = [body.argument(spec) for spec in specs]
        token = _inner_loops.set((children, []))
        try:
            results = [body.value(result) for result in body.run(loop.step, arguments)]
        finally:
            _inner_loops.reset(token)
        wider = [_common_spec(old, new.spec) for old, new in zip(specs, results, strict=True)]
        if [*map(vars, wider)] == [*map(vars, specs)]:  # `==` on specs leaves out `handle_data`.
            siblings[key] = specs, children
            return body, specs, arguments, results
        specs = wider


def _symbolic_loop(loop: _Loop, values: list[Any]) -> list[Any]:
    body, specs, arguments, results = _trace_body(loop, [*map(spec_of, values)])
    condition = Trace("while_cond")
    proceed = condition.value(condition.run(loop.test, [*map(condition.argument, specs)]))
    shared = shared_captures(body, condition)
    functions: dict[str, Function] = {
        "cond": condition.finish([condition.after_effects(proceed)], shared),
        "body": body.finish([*results, *map(body.capture, shared)], shared),
    }
    # Lowering takes every resource for a constant, and crashes if the loop carries nothing else.
    pairs = zip(arguments, results, strict=True)
    lower = all(old is new for old, new in pairs if old.dtype is dtypes.resource) and any(
        each.dtype is not dtypes.resource for each in (*values, *shared)
    )
    shapes = [each.shape for each in (*specs, *shared)]
    op = control_flow_op("While", functions, lower, output_shapes=shapes)
    return flatten(op([*values, *shared]))[: len(values)]
