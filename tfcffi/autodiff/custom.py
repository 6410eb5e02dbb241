"""`custom_gradient`: functions that supply their own gradient."""

import contextvars
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.autodiff.observed_scope import IDENTITY, ObservedScope, Observer, observed_scopes
from tfcffi.autodiff.recorded_ops import DIFFERENTIABLE, OUTPUT_SHAPES, SHAPES, ForwardOp, Rule
from tfcffi.autodiff.registry import NoGradientError, checked_gradients, find_rule
from tfcffi.autodiff.rule_helpers import zeros_for_none
from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope, current_scope, using
from tfcffi.dispatch.typed_op import flatten
from tfcffi.dispatch.values import Operand, Value, uncached_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable, variable_of
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import nest

# A gradient may call the function that it belongs to, so tracing it has to stop somewhere.
MOST_TRACED_ORDERS = 3
_traced_order = contextvars.ContextVar("traced_order", default=0)


class _OutsideValues(Observer):
    """Finds the values that a block uses differentiably, but was not given and did not make."""

    def __init__(self, given: Sequence[Any]) -> None:
        self.found: list[Any] = []
        self._seen = {id(each): each for each in given}

    def apply(self, scope: ObservedScope, op: Op, inputs: Sequence[Any], name: str | None) -> Any:
        values = scope.with_literals(op, inputs) or op.convert(inputs, scope)
        result = scope.inner.apply(op, values, name)
        pairs = zip(values, inputs, strict=True)
        used = [value for value, given in pairs if isinstance(given, Operand)]
        if op.schema.outputs:
            self.note(scope.inner, op, find_rule(op.name), used, flatten(result))
        return result

    def note(
        self, scope: Scope, op: Op, rule: Rule | None, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        if (rule is None or rule.differentiate) and any(y.dtype in DIFFERENTIABLE for y in outputs):
            self.use(inputs)
        self._seen.update({id(each): each for each in outputs})

    def forbids_numpy(self, inner: Scope, value: Operand) -> bool:
        """Allow it, since the custom gradient replaces that of the block."""
        if isinstance(value, Value):  # A variable is noted when it is read.
            self.use([value])
        return False

    def use(self, values: Sequence[Any]) -> None:
        for value in values:
            if id(value) not in self._seen and value.dtype in DIFFERENTIABLE:
                self._seen[id(value)] = value
                self.found.append(value)


class _CustomCall:
    """One call of a decorated function.

    `inputs` lists the tensor arguments, then the handles of the variables that the gradient
    function takes, then the other values that the function used. The gradient function covers the
    first `covered_count` of them.
    """

    def __init__(
        self,
        name: str,
        gradient: Callable[..., Any],
        arguments: Sequence[Any],
        outside: list[Any],
        results: list[Any],
    ) -> None:
        self.name, self._gradient = name, gradient
        groups = [nest.flatten(argument)[0] for argument in arguments]
        tensors = [each for leaves in groups for each in leaves if isinstance(each, Value)]
        self._are_tensors = [[isinstance(each, Value) for each in leaves] for leaves in groups]
        self._is_output = [each is not None for each in results]
        self._variables: list[Variable] = []
        if any(each.dtype is dtypes.resource for each in outside) and _takes_variables(gradient):
            variables = (each for each in map(variable_of, outside) if each is not None)
            self._variables = [each for each in variables if each.trainable]
        handles = {id(each.handle): each.handle for each in self._variables}
        self.inputs = [*tensors, *handles.values()]
        self.covered_count = len(self.inputs)
        self.inputs += [each for each in outside if id(each) not in handles]

    def differentiate(self, inputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        """Return the gradients of the covered inputs, given one for every output."""
        author = f"the custom gradient of {self.name}"
        seeds = nest.spread(seeds, self._is_output)
        of_variables = []
        if self._variables:
            both = self._gradient(*seeds, variables=list(self._variables))
            if not isinstance(both, list | tuple) or len(both) != 2:
                raise InvalidArgumentError(
                    f"With `variables`, {author} returns two things: the gradients of the "
                    "arguments, and a list of those of the variables"
                )
            of_arguments, of_variables = (
                both[0],
                checked_gradients(both[1], self._variables, author),
            )
        else:
            of_arguments = self._gradient(*seeds)
        count = self.covered_count - len(self._variables)
        return (
            checked_gradients(self._of_tensors(of_arguments), inputs[:count], author) + of_variables
        )

    def _of_tensors(self, returned: Any) -> list[Any]:
        """Pick the gradients of tensor arguments. Others may have a None or be left out."""
        masks = self._are_tensors
        if isinstance(returned, list | tuple) and len(returned) == len(masks):
            returned = [
                [None] * len(mask) if gradient is None or not any(mask) else gradient
                for gradient, mask in zip(returned, masks, strict=True)
            ]
        gradients, mask = nest.flatten(returned)[0], [*itertools.chain(*masks)]
        return [*itertools.compress(gradients, mask)] if len(gradients) == len(mask) else gradients

    @property
    def uncovered_message(self) -> str:
        return (
            f"{self.name} uses a watched value that is not among its positional arguments. Pass "
            "it as one, wrap it in `stop_gradient`, or for a variable give the gradient function "
            "a `variables` parameter"
        )


def _takes_variables(gradient: Callable[..., Any]) -> bool:
    parameters = inspect.signature(gradient).parameters.values()
    return any(each.name == "variables" or each.kind is each.VAR_KEYWORD for each in parameters)


def _note_on_tapes(call: _CustomCall, results: list[Any]) -> list[Any]:
    def differentiate(op: ForwardOp, *seeds: Any) -> list[Any]:
        if any(op.needs[call.covered_count :]):
            raise NoGradientError(call.uncovered_message)
        return call.differentiate(op.inputs, zeros_for_none(seeds, op.outputs))

    scopes = list(observed_scopes())
    outputs = [scopes[-1].inner.apply(IDENTITY, [each]) for each in results]
    inputs, call.inputs = call.inputs, []
    rule = Rule(differentiate, SHAPES | OUTPUT_SHAPES)
    for scope in scopes:
        scope.observer.note(scope.inner, IDENTITY, rule, inputs, outputs)
    return outputs


def _mark_in_graph(call: _CustomCall, results: list[Any]) -> list[Any]:
    """Pass the results through an IdentityN that carries the traced gradient.

    The gradient then survives wherever the graph goes. rules/custom_gradients.py reads it.
    """
    from tfcffi.tracing.trace import Trace, spec_of  # Eager use should not wait for this import.

    inputs, order = call.inputs, _traced_order.get()
    attrs: dict[str, Any] = {
        "_gradient_layout": [len(results), call.covered_count, len(inputs)],
        "_gradient_unanswered": call.uncovered_message,
    }
    captures: Sequence[Any] = []
    token = _traced_order.set(order + 1)
    try:
        if order >= MOST_TRACED_ORDERS:
            raise NoGradientError(f"Custom gradients are traced at most {order} deep")
        graph = Trace(f"gradient_{call.name}")
        seeds = [graph.argument(spec_of(each)) for each in results]
        gradients = graph.run(call.differentiate, inputs, seeds)
        gives = [at for at, gradient in enumerate(gradients) if gradient is not None]
        outputs = [graph.value(gradients[at]) for at in gives]
        captures = list(graph.captures)
        attrs |= {"_gradient": graph.finish(outputs, captures), "_gradient_gives": gives}
    except Exception as error:  # Report it only if the gradient is asked for.
        attrs["_gradient_failure"] = (
            f"Tracing the custom gradient of {call.name} raised {type(error).__name__}: {error}"
        ).encode(errors="replace")
    finally:
        _traced_order.reset(token)
    mark = Op("IdentityN", **attrs)
    mark.is_reused = False
    return mark([*results, *inputs, *captures])[: len(results)]  # type: ignore[no-any-return]


def _result_and_gradient(name: str, returned: Any) -> tuple[Any, Callable[..., Any]]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
        raise DTypeError(f"{name} must return its result and a gradient function")
    return returned[0], returned[1]


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define the gradient of a function yourself. Use it as a decorator.

    The decorated function returns `(result, gradient_function)`. The gradient function takes one
    gradient for each tensor in the result. It returns one gradient, or None, for each tensor among
    the positional arguments.

    If the decorated function reads trainable variables, give the gradient function a parameter
    named `variables`. It then receives those variables, and returns a pair: the gradients of the
    arguments, and a list of the gradients of the variables.

    Args:
        function: The function to decorate.

    Returns:
        A function that takes the same arguments and returns only the result.

    Example:
        >>> @tfc.custom_gradient
        ... def straight_through_round(x):
        ...     return ops.Round(x), lambda g: g
        >>> x = tfc.Variable(1.3)
        >>> with tfc.GradientTape() as tape:
        ...     y = straight_through_round(x)
        >>> y.item(), tape.gradient(y, x).item()
        (1.0, 1.0)
    """
    if not callable(function):
        raise DTypeError(f"Expected a function, got {type(function).__name__}")
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function)
    def apply(*arguments: Any, **named: Any) -> Any:
        leaves, structure = nest.flatten(arguments)
        if any(isinstance(each, Variable) for each in leaves):  # Keep their present values.
            leaves = [each.read() if isinstance(each, Variable) else each for each in leaves]
            arguments = nest.pack(structure, leaves)
        scope, outside = current_scope(), _OutsideValues(leaves)
        with using(ObservedScope(outside, scope)):
            result, gradient = _result_and_gradient(name, function(*arguments, **named))
            parts, structure = nest.flatten(result)
            results = [uncached_value(each) for each in parts if each is not None]
        # The observer misses a keyword argument that the body only reads or stops.
        unseen = [*parts, *nest.flatten(named)[0]] if named else parts
        outside.use([each for each in unseen if isinstance(each, Value)])
        call = _CustomCall(name, gradient, arguments, outside.found, parts)
        if not scope.is_eager or not all(isinstance(each, Tensor) for each in results):
            results = _mark_in_graph(call, results) if results else []
        elif isinstance(scope, ObservedScope):
            results = _note_on_tapes(call, results)
        return nest.pack(structure, nest.spread(results, [each is not None for each in parts]))

    return apply
