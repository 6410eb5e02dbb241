"""The arguments of a traced function: which are tensors, and what tells the others apart."""

import reprlib
import types
import weakref
from typing import Any

import numpy as np

from tfcffi.dispatch.values import Operand, Value
from tfcffi.errors import DTypeError
from tfcffi.graph.spec import Spec

_BY_VALUE = frozenset({int, bool, str, bytes, type(None)})


def is_tensor_like(leaf: Any) -> bool:
    """Whether an argument becomes an input. A Variable does not, as it goes by reference."""
    if isinstance(leaf, Operand):
        return isinstance(leaf, Value)
    return isinstance(leaf, np.ndarray | np.generic | Spec) or hasattr(type(leaf), "__array__")


def python_key(leaf: Any, mortal: list[Any]) -> Any:
    """A key that is equal only for arguments that trace alike.

    Objects that count by identity are added to `mortal`, and are not kept alive by their key.
    """
    kind: Any = type(leaf)
    if kind in _BY_VALUE:
        return kind, leaf
    if kind is float or kind is complex:
        return kind, repr(leaf)  # 0.0 equals -0.0, and NaN nothing.
    if kind is set or kind is frozenset:
        return kind, frozenset([python_key(each, mortal) for each in leaf])
    if kind is slice:
        return kind, *(python_key(each, mortal) for each in (leaf.start, leaf.stop, leaf.step))
    if kind is types.MethodType and can_refer_weakly(leaf.__self__):
        mortal.append(leaf.__self__)
        return kind, python_key(leaf.__func__, mortal), id(leaf.__self__)
    if isinstance(leaf, tuple):  # (1,) equals (1.0,).
        return kind, *(python_key(each, mortal) for each in leaf)
    if kind.__hash__ is object.__hash__ and can_refer_weakly(leaf):
        mortal.append(leaf)
        return kind, id(leaf)
    try:
        hash(leaf)
    except TypeError:
        raise DTypeError(
            "A traced function takes tensors, arrays and hashable values, nested in lists, tuples, "
            f"dicts and dataclasses; got {kind.__name__}: {reprlib.repr(leaf)}"
        ) from None
    return kind, leaf


def can_refer_weakly(value: Any) -> bool:
    """Whether `weakref.ref` takes this."""
    try:
        weakref.ref(value)
    except TypeError:
        return False
    return True
