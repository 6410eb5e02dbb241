"""The current scope: the one point that every op passes through."""

from __future__ import annotations

import abc
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tfcffi.core.dtypes import DType
    from tfcffi.dispatch.op import Op
    from tfcffi.dispatch.values import Operand, Value


class Settings(NamedTuple):
    """What the enclosing `with` blocks have chosen. Every scope carries these along."""

    context: Any = None
    device: str = ""
    executor: Any = None
    cancellation: Any = None


class Scope(abc.ABC):
    """Runs ops, adds them to a graph, or watches another scope do so."""

    settings: Settings
    is_eager: bool  # Whether ops run now, and give tensors with values.

    @abc.abstractmethod
    def apply(self, op: Op, inputs: Sequence[Any], name: str | None = None) -> Any:
        """Apply `op` and return what `tfcffi.ops` does; see `TypedOp.pack`.

        List inputs are already flattened. Inputs may be any value that `op.convert` takes.
        """

    @abc.abstractmethod
    def constant(self, value: Any, dtype: DType | None, beside: Operand | None = None) -> Value:
        """A Python value or array as an input. `beside` is another input of the same op."""

    def with_literals(self, op: Op, inputs: Sequence[Any]) -> list[Any] | None:
        """`op.convert(inputs)`, if this scope has a quick way for such inputs; otherwise None."""
        return None

    def copied(self, original: Value, copy: Value) -> Any:
        """Return `copy`, which has the value of `original` but that no op made. Tapes take note."""
        return copy

    @abc.abstractmethod
    def transfer(self, value: Value, device: str) -> Any:
        """`value` on the device with this canonical name."""

    @abc.abstractmethod
    def with_settings(self, settings: Settings) -> Scope:
        """The same scope under other settings."""


_active: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
_outer: contextvars.ContextVar[Any] = contextvars.ContextVar("outer_scopes", default=None)

active_scope = _active.get
"""The current scope, or None before first use. Hot paths call this, then `current_scope`."""

default_scope: Callable[[], Scope]
"""Gives the scope outside every `with` block. The package sets it, as that lives a layer up."""


def current_scope() -> Scope:
    """The scope of this thread or asyncio task."""
    scope = _active.get()
    if scope is None:
        scope = default_scope()  # noqa: F821
        _active.set(scope)
    return scope


def enter(scope: Scope) -> None:
    """Make `scope` current until the matching `leave()`."""
    _outer.set((_active.get(), _outer.get()))
    _active.set(scope)


def leave() -> None:
    """Undo the latest `enter()` of this thread or task."""
    if _outer.get() is None:
        raise RuntimeError("A `with` block must end in the thread or task that entered it")
    scope, rest = _outer.get()
    _outer.set(rest)
    _active.set(scope)


@contextlib.contextmanager
def using(scope: Scope) -> Iterator[None]:
    """Make `scope` current for a block."""
    enter(scope)
    try:
        yield
    finally:
        leave()


def changed_scope(**settings: Any) -> Scope:
    """The current scope with some of its settings replaced."""
    scope = current_scope()
    return scope.with_settings(scope.settings._replace(**settings))
