"""What every metric has: a unique name, labels, and a cell for each combination of their values."""

import functools
import operator
import threading
import weakref
from collections.abc import Iterable
from typing import Any, Generic, NoReturn, TypeVar

from tfcffi.capi import ffi, lib
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.core.status import checked
from tfcffi.errors import AlreadyExistsError, ClosedError, DTypeError, InvalidArgumentError

_Cell = TypeVar("_Cell", bound="Cell")

_RUNTIME_PREFIX = "/tensorflow/"
_families: "weakref.WeakValueDictionary[str, Family]" = weakref.WeakValueDictionary()
_lock = threading.RLock()
_new, _with_destructor = object.__new__, ffi.gc
REFUSALS = (TypeError, ValueError, OverflowError)


def utf8(text: object, what: str) -> bytes:
    """`text` for the C API, which would cut it short at a NUL."""
    if not isinstance(text, str):
        raise DTypeError(f"{what} is a str, got {type(text).__name__}")
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} contains a NUL character")
    return text.encode()


class Family(Closeable):
    """A metric in C. Its cells refer to this, so the name is free once nothing uses any of them."""

    def __init__(
        self,
        kind: str,
        cell_type: type["Cell"],
        name: str,
        description: str,
        label_names: tuple[str, ...],
        *settings: Pointer,
    ) -> None:
        self.kind, self.cell_type = kind, cell_type
        self.name, self.description, self.label_names = name, description, label_names
        self.cells: dict[tuple[str, ...], Pointer] = {}
        c_name = utf8(name, "A metric's name")
        texts = [utf8(description, "A description"), *(utf8(n, "A label") for n in label_names)]
        if not name or not all(label_names) or len(set(label_names)) < len(label_names):
            raise InvalidArgumentError(
                f"A metric needs a name and distinct, named labels; got {name!r}, {label_names}"
            )
        new, delete, self._get_cell = (
            getattr(lib, f"TFE_Monitoring{verb}{kind}{len(label_names)}")
            for verb in ("New", "Delete", "GetCell")
        )
        with _lock:
            # The runtime accepts a name twice, and then reports only one of the two.
            if name in _families:
                raise AlreadyExistsError(f"A metric named {name!r} exists; close that one first")
            if name.startswith(_RUNTIME_PREFIX):
                raise AlreadyExistsError(f"Names under {_RUNTIME_PREFIX} are the runtime's own")
            self._pointer = own(
                checked(lambda status: new(c_name, *settings, status, *texts)), delete
            )
            # As each cell's destructor, this keeps the metric that the cell is part of.
            self._keep: Any = functools.partial(operator.is_, self._pointer)
            _families[name] = self

    def cell(self, values: tuple[str, ...]) -> Any:
        """A new Python cell for these label values."""
        found = self.cells.get(values)
        if found is None:
            metric = self._pointer or self.pointer
            if len(values) == 1:  # The usual case, which is quicker without a list.
                found = self._get_cell(metric, utf8(values[0], "A label value"))
            else:
                found = self._get_cell(metric, *[utf8(each, "A label value") for each in values])
            found = self.cells[values] = _with_destructor(found, self._keep)
        cell = _new(self.cell_type)
        cell._family, cell._cell = self, found
        return cell

    def close(self) -> None:
        with _lock:
            if not self.closed:
                del _families[self.name]
            self.cells, self._keep = {}, None
            super().close()


def open_families() -> list[Family]:
    """Every metric that is in use."""
    with _lock:
        return list(_families.values())


class Cell:
    """The value of a metric for one combination of label values."""

    _family: Family
    _cell: Pointer = None

    def _no_cell(self) -> NoReturn:
        family = self._family
        if family.closed:
            raise ClosedError(f"The metric {family.name!r} is closed") from None
        raise DTypeError(
            f"{family.name!r} has labels {family.label_names}; choose a cell with `labels(...)`"
        ) from None

    def _refuse(self, value: object, expected: str, cause: Exception) -> NoReturn:
        """Explain why C was not given `value`, so that hot paths need no checks of their own."""
        if self._cell is None:
            self._no_cell()
        refusal = DTypeError if isinstance(cause, TypeError) else InvalidArgumentError
        raise refusal(f"{self._family.name!r} takes {expected}, got {value!r}") from None


class Metric(Cell, Closeable, Generic[_Cell]):
    """A named metric. One without labels is its own cell."""

    def _create(
        self,
        kind: str,
        cell_type: type[_Cell],
        most_labels: int,
        name: str,
        description: str,
        labels: Iterable[str],
        *settings: Pointer,
    ) -> None:
        names = (labels,) if isinstance(labels, str) else tuple(labels)
        if len(names) > most_labels:
            raise InvalidArgumentError(f"A {kind} has at most {most_labels} labels, got {names}")
        self._family = Family(kind, cell_type, name, description, names, *settings)
        self._pointer = self._family.pointer
        self._cells: dict[tuple[str, ...], _Cell] = {}
        if not names:
            self._cell = self.labels()._cell

    @property
    def name(self) -> str:
        """The name, which no other open metric has."""
        return self._family.name

    @property
    def description(self) -> str:
        """What it measures."""
        return self._family.description

    @property
    def label_names(self) -> tuple[str, ...]:
        """The names of its labels."""
        return self._family.label_names

    def labels(self, /, *values: str, **named: str) -> _Cell:
        """The cell for these label values, given in order or by name. First use makes it."""
        key = self._in_order(values, named) if named else values
        try:
            cell = self._cells.get(key)
        except TypeError:
            raise DTypeError(f"A label value is a str, got {key}") from None
        if cell is not None:
            return cell
        if len(key) != len(self._family.label_names):
            self._refuse_labels(values, named)
        with _lock:
            return self._cells.setdefault(key, self._family.cell(key))

    def _in_order(self, values: tuple[str, ...], named: dict[str, str]) -> tuple[str, ...]:
        key = values
        for name in self._family.label_names[len(values) :]:
            if name not in named:
                self._refuse_labels(values, named)
            key += (named[name],)
        if len(key) != len(values) + len(named):
            self._refuse_labels(values, named)
        return key

    def _refuse_labels(self, values: tuple[str, ...], named: dict[str, str]) -> NoReturn:
        got = f"{len(values)} by position" + (f" and {sorted(named)}" if named else "")
        raise DTypeError(f"{self.name!r} has labels {self.label_names}; got {got}")

    def cells(self) -> dict[tuple[str, ...], _Cell]:
        """The cells that have been used, by their label values."""
        return self._cells.copy()

    def close(self) -> None:
        """Remove the metric from the runtime and free its name. Its cells stop working."""
        with _lock:
            self._cell = None
            for cell in self._cells.values():
                cell._cell = None
            self._cells.clear()
            self._family.close()
            super().close()

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}{type(self).__name__} {self.name!r}>"
