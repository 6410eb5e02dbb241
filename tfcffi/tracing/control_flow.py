"""`cond` and `while_loop`: Python's own when eager, and If and While ops in a graph."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope, using
from tfcffi.dispatch.values import Operand, as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import nest
from tfcffi.graph.function import Function
from tfcffi.graph.operation import Output
from tfcffi.graph.spec import Spec, common_shape
from tfcffi.tracing.trace import Trace, is_value, spec_of


def _predicate(value: Any, what: str) -> Any:
    """`value` as a boolean scalar. The runtime would take any vector that is not empty for true."""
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


def _scope_of(values: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
    """Outside `as_default`, a symbolic value decides which graph is being built."""
    scope = current_scope()
    symbolic = next((each for each in values if type(each) is Output), None)
    if symbolic is None or not scope.is_eager:
        return contextlib.nullcontext()
    return using(symbolic._scope_for(scope))


def _functional(kind: str, functions: dict[str, Function], **attrs: Any) -> Op:
    is_stateful = any(each.is_stateful for each in functions.values())
    name = kind if is_stateful else f"Stateless{kind}"
    op = Op(name, **functions, **attrs, _lower_using_switch_merge=True)
    op.is_reused = False
    return op


def _shared_captures(*traces: Trace) -> list[Any]:
    return list(dict.fromkeys(value for each in traces for value in each.captures))


def _as_result(leaf: Any) -> Any:
    return as_value(leaf) if is_value(leaf) else None


def cond(pred: Any, true_function: Callable[[], Any], false_function: Callable[[], Any]) -> Any:
    """`true_function()` if the boolean scalar `pred` holds, and otherwise `false_function()`.

    If `pred` is symbolic both are traced, but only one runs. They must then return the same
    structure and dtypes; shapes may differ.
    """
    for function in (true_function, false_function):
        if not callable(function):
            raise DTypeError(f"A branch is a function, got {type(function).__name__}; use `lambda`")
    with _scope_of([pred]):
        if type(pred) is not bool:
            pred = _predicate(pred, "The predicate")
        if type(pred) is Output:
            return _symbolic_cond(pred, true_function, false_function)
        return nest.map_leaves(_as_result, (true_function if pred else false_function)())


def _symbolic_cond(
    pred: Output, true_function: Callable[[], Any], false_function: Callable[[], Any]
) -> Any:
    then, otherwise = Trace("cond_true"), Trace("cond_false")
    firsts, structure = nest.flatten(then.run(true_function))
    seconds = nest.flatten_as(structure, otherwise.run(false_function), "The false branch's result")
    valued = [is_value(each) for each in firsts]
    if valued != [is_value(each) for each in seconds]:
        raise InvalidArgumentError("One branch returns None where the other returns a value")
    pairs: list[tuple[Output, Output]] = []
    for first, second in itertools.compress(zip(firsts, seconds, strict=True), valued):
        if nest.flatten(second)[1] is not None:
            raise InvalidArgumentError("The branches return different structures")
        dtype = next((each.dtype for each in (first, second) if isinstance(each, Operand)), None)
        first, second = then.value(first, dtype), otherwise.value(second, dtype)
        if first.dtype is not second.dtype:
            raise DTypeError(
                f"Result {len(pairs)} is {first.dtype} if true but {second.dtype} if false"
            )
        pairs.append((first, second))
    shared = _shared_captures(then, otherwise)
    branches: dict[str, Function] = {
        "then_branch": then.finish([first for first, _ in pairs], shared),
        "else_branch": otherwise.finish([second for _, second in pairs], shared),
    }
    op = _functional(
        "If",
        branches,
        Tout=[first.dtype for first, _ in pairs],
        output_shapes=[common_shape(first.shape, second.shape) for first, second in pairs],
    )
    return nest.pack(structure, nest.spread(op(pred, shared), valued))


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], values: Any) -> Any:
    """Repeat `values = body(*values)` while `cond(*values)` holds, and return the last values.

    `values` is a list or tuple of tensors, which may be nested; anything else is the one argument.
    Each keeps its dtype. Its shape may change, and in a graph the sizes that do become unknown.
    """
    leaves, structure = nest.flatten(values)
    is_sequence = isinstance(values, list | tuple)

    def call(function: Callable[..., Any], flat: Sequence[Any]) -> Any:
        packed = nest.pack(structure, flat)
        return function(*packed) if is_sequence else function(packed)

    def test(*flat: Any) -> Any:
        return _predicate(call(cond, flat), "The loop's condition")

    def step(*flat: Any) -> list[Any]:
        result = call(body, flat)
        if is_sequence and len(values) == 1 and not isinstance(result, list | tuple):
            result = [result]
        results = nest.flatten_as(structure, result, "The loop body's result")
        results = [as_value(new, old.dtype) for new, old in zip(results, flat, strict=True)]
        for position, (new, old) in enumerate(zip(results, flat, strict=True)):
            if new.dtype is not old.dtype:
                raise DTypeError(f"Loop value {position} is {old.dtype}, but becomes {new.dtype}")
        return results

    with _scope_of(leaves):
        leaves = [as_value(each) for each in leaves]
        if current_scope().is_eager:
            while type(going := test(*leaves)) is Tensor and going:
                leaves = step(*leaves)
            if type(going) is Tensor:
                return nest.pack(structure, leaves)
            leaves.append(going)  # It depends on a graph's values, so the rest runs in that graph.
            with _scope_of(leaves):
                return nest.pack(structure, _symbolic_loop(test, step, leaves[:-1]))
        return nest.pack(structure, _symbolic_loop(test, step, leaves))


def _symbolic_loop(
    test: Callable[..., Any], step: Callable[..., list[Any]], values: list[Any]
) -> list[Any]:
    specs = [spec_of(each) for each in values]
    while True:  # Each round makes a size unknown, until the body keeps to the shapes it is given.
        body = Trace("while_body")
        results = [body.value(each) for each in body.run(step, *map(body.argument, specs))]
        wider = [
            Spec(common_shape(old.shape, new.shape), old.dtype, handle_data=old.handle_data)
            for old, new in zip(specs, results, strict=True)
        ]
        if wider == specs:
            break
        specs = wider
    condition = Trace("while_cond")
    going = condition.value(condition.run(test, *map(condition.argument, specs)))
    shared = _shared_captures(body, condition)
    functions: dict[str, Function] = {
        "cond": condition.finish([condition.after_effects(going)], shared),
        "body": body.finish([*results, *map(body.capture, shared)], shared),
    }
    shapes = [each.shape for each in (*specs, *shared)]
    op = _functional("While", functions, output_shapes=shapes)
    return op([*values, *shared])[: len(values)]  # type: ignore[no-any-return]
