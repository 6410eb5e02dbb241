"""A program's state as it is saved: values at hand, by the paths that lead to them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tfcffi.core.nested import MAX_NESTING
from tfcffi.core.text import c_string
from tfcffi.dispatch.scope import current_scope
from tfcffi.eager import creation
from tfcffi.eager.context import default_context
from tfcffi.eager.tensor import Tensor
from tfcffi.errors import DTypeError, FailedPreconditionError, InvalidArgumentError


def on_host(value: Any) -> Tensor:
    """A value as it is now, in host memory and in the default context."""
    made = creation.tensor(value, copy=None)
    if made.dtype.category == "opaque":
        raise DTypeError(f"a {made.dtype} tensor is a handle, not a value")
    return creation.move_to_context(made, default_context())


def require_eager(refusal: str) -> None:
    """Raise unless values are at hand, as they are outside a trace or Graph."""
    if not current_scope().is_eager:
        raise FailedPreconditionError(f"{refusal} inside a trace or Graph")


def _is_branch(value: Any, depth: int = 0) -> bool:
    """Whether `value` holds values with keys of their own, unlike `[[1, 2], [3, 4]]`."""
    if isinstance(value, list | tuple):
        if not value or hasattr(value, "_fields") or depth > MAX_NESTING:
            return True
        return any(hasattr(each, "shape") or _is_branch(each, depth + 1) for each in value)
    return isinstance(value, Mapping) or dataclasses.is_dataclass(type(value))


def _items(branch: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(branch, Mapping):
        return branch.items()
    if isinstance(branch, list | tuple):
        return zip(getattr(branch, "_fields", range(len(branch))), branch, strict=True)
    return [(each.name, getattr(branch, each.name)) for each in dataclasses.fields(branch)]


def flatten(structure: Any) -> dict[str, Any]:
    """The leaves of nested containers by their paths."""
    if not _is_branch(structure):
        raise DTypeError(f"Expected a dict or list of values, got {type(structure).__name__}")
    leaves: dict[str, Any] = {}

    def visit(value: Any, path: tuple[str, ...]) -> None:
        key = "/".join(path)
        if len(path) > MAX_NESTING:
            raise InvalidArgumentError(f"The values are nested more than {MAX_NESTING} deep")
        if not _is_branch(value):
            if not c_string(key) or key in leaves:
                raise InvalidArgumentError(f"The key {key!r} is {'repeated' if key else 'empty'}")
            leaves[key] = value
            return
        for name, item in _items(value):
            if not isinstance(name, str | int):
                raise DTypeError(f"A key is a str or an int, got {name!r}")
            visit(item, (*path, str(name)))

    visit(structure, ())
    return leaves
