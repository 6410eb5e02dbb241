"""Which rule differentiates each op."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfcffi.autodiff.records import NOTHING, Forward, Rule
from tfcffi.autodiff.values import fitted
from tfcffi.errors import AlreadyExistsError, DTypeError, InvalidArgumentError, NotFoundError

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The modules of `rules`, in the order that they are searched: the most used first.
_FAMILIES = (
    "arithmetic",
    "elementwise",
    "structure",
    "reductions",
    "products",
    "activations",
    "gathering",
    "convolutions",
    "normalization",
    "images",
    "matrices",
    "linear_algebra",
    "fourier",
    "lists",
    "marks",
)
rules: dict[str, Rule] = {}
_loaded: set[str] = set()
revision = 0
"""Changes when a rule is forgotten, so that gradients traced with it are not used again."""


class NoGradientError(InvalidArgumentError, LookupError):
    """A gradient must pass through something that has none."""


def find_rule(op: str) -> Rule | None:
    """The rule of an op, if it has one. This loads built-in rules as far as it must."""
    for family in _FAMILIES:
        if op in rules:
            break
        if family not in _loaded:
            importlib.import_module(f"tfcffi.autodiff.rules.{family}")
            _loaded.add(family)
    return rules.get(op)


def rule_for(op: str) -> Rule:
    """The rule of an op. Raises NotFoundError if it has none."""
    found = find_rule(op)
    if found is None:
        raise NotFoundError("No gradient is registered for this op", op)
    return found


def differentiable_ops() -> list[str]:
    """The names of the ops that have a gradient."""
    find_rule("")
    return sorted(name for name, found in rules.items() if found.differentiate)


def forget_gradient(op: str) -> None:
    """Drop the rule of an op that has been defined anew, so that it can be given another."""
    global revision
    if rules.pop(op, None):
        revision += 1


def rule(*names: str, keeps: int = NOTHING) -> Callable[[_Function], _Function]:
    """Declare the built-in rule of these ops, and what it reads of the forward pass."""

    def declare(function: _Function) -> _Function:
        rules.update(dict.fromkeys(names, Rule(function, keeps, is_built_in=True)))
        return function

    return declare


def checked_gradients(gradients: Any, inputs: Sequence[Any], author: str) -> list[Any]:
    """What a user's function returned, as one fitting gradient or None for each input."""
    if not isinstance(gradients, list | tuple):
        gradients = [gradients]
    if len(gradients) != len(inputs):
        raise InvalidArgumentError(
            f"{author} returned {len(gradients)} gradients for {len(inputs)} inputs"
        )
    return [
        None if gradient is None else fitted(gradient, value, f"Gradient {position} from {author}")
        for position, (gradient, value) in enumerate(zip(gradients, inputs, strict=True))
    ]


def register_gradient(op: str) -> Callable[[_Function], _Function]:
    """Decorate `function(op, *output_gradients)` as the gradient of an op that has none.

    The function's `op` has flat `inputs` and `outputs`, `attrs`, `type`, and `needs`, which says
    whose gradients are wanted. An output that nothing depends on has the gradient None. The
    function returns a gradient or None for each input.
    """
    if not isinstance(op, str):
        raise DTypeError('Give the name of the op: `@register_gradient("MyOp")`')

    def register(function: _Function) -> _Function:
        def differentiate(forward: Forward, *gradients: Any) -> list[Any]:
            results = function(forward, *gradients)
            return checked_gradients(results, forward.inputs, f"the rule of {op}")

        if not callable(function):
            raise DTypeError(f"A gradient is a function, got {type(function).__name__}", op)
        if find_rule(op):
            raise AlreadyExistsError("A gradient is already registered for this op", op)
        rules[op] = Rule(differentiate)
        return function

    return register
