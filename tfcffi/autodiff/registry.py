"""The table of gradient rules, by op name."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfcffi.autodiff.recorded_ops import NOTHING, ForwardOp, Rule
from tfcffi.autodiff.rule_helpers import checked_gradient
from tfcffi.autodiff.rules import FAMILIES
from tfcffi.errors import AlreadyExistsError, DTypeError, InvalidArgumentError, NotFoundError

_Function = TypeVar("_Function", bound=Callable[..., Any])

rules: dict[str, Rule] = {}
_loaded: set[str] = set()
revision = 0
"""Changes when a rule is forgotten, so that gradients traced with it are not used again."""


class NoGradientError(InvalidArgumentError, LookupError):
    """Raised when a gradient has to pass through an op that has none."""


def find_rule(op: str) -> Rule | None:
    """Return the rule of an op, or None. Modules of built-in rules are loaded as needed."""
    for family in FAMILIES:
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
    """Check what a user's gradient function returned against the inputs, and convert it."""
    if not isinstance(gradients, list | tuple):
        gradients = [gradients]
    if len(gradients) != len(inputs):
        raise InvalidArgumentError(
            f"{author} returned {len(gradients)} gradients for {len(inputs)} inputs"
        )
    return [
        None
        if gradient is None
        else checked_gradient(gradient, value, f"Gradient {position} from {author}")
        for position, (gradient, value) in enumerate(zip(gradients, inputs, strict=True))
    ]


def register_gradient(op: str) -> Callable[[_Function], _Function]:
    """Return a decorator that registers the gradient of an op that has none.

    The decorated function is called as `function(op, *output_gradients)`, and returns a gradient or
    None for each input. The gradient of an unused output is passed as None.

    `op` has the attributes `type`, `attrs`, and the flat lists `inputs` and `outputs`. Its `needs`
    says, for each input, whether that input's gradient is wanted.

    Args:
        op: The name of the op.

    Returns:
        The decorator, which returns the function unchanged.

    Raises:
        AlreadyExistsError: If the op already has a gradient.

    Example:
        >>> @tfc.register_gradient("BesselY0")
        ... def bessel_y0_gradient(op, g):
        ...     return -g * ops.BesselY1(op.inputs[0])
        >>> tfc.check_gradients(ops.BesselY0, [np.array([0.5, 2.0])])
        >>> from tfcffi.autodiff.registry import forget_gradient
        >>> forget_gradient("BesselY0")  # This undoes the registration.
    """
    if not isinstance(op, str):
        raise DTypeError('Give the name of the op: `@register_gradient("MyOp")`')

    def register(function: _Function) -> _Function:
        def differentiate(forward: ForwardOp, *gradients: Any) -> list[Any]:
            results = function(forward, *gradients)
            return checked_gradients(results, forward.inputs, f"the rule of {op}")

        if not callable(function):
            raise DTypeError(f"A gradient is a function, got {type(function).__name__}", op)
        if find_rule(op):
            raise AlreadyExistsError("A gradient is already registered for this op", op)
        rules[op] = Rule(differentiate)
        return function

    return register
