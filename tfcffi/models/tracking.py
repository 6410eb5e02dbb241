"""Refuses the inputs that a tape or a trace would expect to follow through a model."""

from collections.abc import Iterator
from typing import Any

from tfcffi.core.nested import MAX_NESTING
from tfcffi.dispatch.scope import active_scope
from tfcffi.dispatch.values import Operand
from tfcffi.eager.scope import EagerScope
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph.operation import Output


def refuse_tracked(inputs: dict[str, Any]) -> None:
    """A model runs in a session of its own, where no tape or trace can follow it."""
    scope = active_scope()
    is_plain = scope is None or type(scope) is EagerScope
    for key, value in inputs.items():
        for each in (value,) if is_plain else _leaves(value):
            if type(each) is Output:
                raise DTypeError(
                    f"Input {key!r} is symbolic; a model cannot be called in a trace or Graph"
                )
            if not is_plain and isinstance(each, Operand) and _is_watched(each):
                raise InvalidArgumentError(
                    f"Input {key!r} is watched by a GradientTape, and a model has no gradient. "
                    "Pass `tfcffi.stop_gradient(value)` if that is what you mean"
                )


def _leaves(value: Any) -> Iterator[Any]:
    pending, depth = [value], 0
    while pending and depth <= MAX_NESTING:
        yield from pending
        pending = [item for each in pending if isinstance(each, list | tuple) for item in each]
        depth += 1


def _is_watched(value: Operand) -> bool:
    from tfcffi.autodiff.tape import is_watched

    return is_watched(value)
