"""What every metric has: a unique name, labels, and a cell for each combination of their values."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, Generic, NoReturn, TypeVar

from tfcffi.capi import lib
from tfcffi.capi.ownership import Closeable, Pointer, own
from tfcffi.core.status import checked
from tfcffi.core.text import c_string
from tfcffi.errors import AlreadyExistsError, ClosedError, DTypeError, InvalidArgumentError

_Cell = TypeVar("_Cell", bound="Cell")

_RUNTIME_PREFIX = "/tensorflow/"
_families: "weakref.WeakValueDictionary[str, Family]" = weakref.WeakValueDictionary()
_lock = threading.RLock()


def utf8(text: object, what: str) -> bytes:
    """`text` for the C API, which would cut it short at a NUL."""
    if not isinstance(text, str):
        raise DTypeError(f"{what} is a str, got {type(text).__name__}")
    return c_string(text.encode())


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
        new, delete = self._function("New"), self._function("Delete")
        with _lock:
            # The runtime accepts a name twice, and then reports only one of the two.
            if name in _families:
                raise AlreadyExistsError(f"A metric named {name!r} exists; close that one first")
            if name.startswith(_RUNTIME_PREFIX):
                raise AlreadyExistsError(f"Names under {_RUNTIME_PREFIX} are the runtime's own")
            self._pointer = own(
                checked(lambda status: new(c_name, *settings, status, *texts)), delete
            )
            _families[name] = self

    def _function(self, verb: str) -> Any:
        return getattr(lib, f"TFE_Monitoring{verb}{self.kind}{len(self.label_names)}")

    def cell(self, values: tuple[str, ...]) -> Any:
        """A new Python cell for these label values."""
        if values not in self.cells:
            metric = self.pointer
            pointer = self._function("GetCell")(metric, *(utf8(v, "A label value") for v in values))
            self.cells[values] = own(pointer, _part_of_metric, metric)
        cell = object.__new__(self.cell_type)
        cell._family, cell._cell = self, self.cells[values]
        return cell

    def close(self) -> None:
        with _lock:
            if not self.closed:
                del _families[self.name]
            self.cells = {}
            super().close()


def _part_of_metric(cell: Pointer) -> None:
    """A cell is freed along with its metric."""


def open_families() -> list[Family]:
    """Every metric that is in use."""
    with _lock:
        return list(_families.values())


class Cell:
    """The value of a metric for one combination of label values."""

    _family: Family
    _cell: Pointer = None

    def _live(self) -> Pointer:
        cell, family = self._cell, self._family
        if cell is not None:
            return cell
        if family.closed:
            raise ClosedError(f"The metric {family.name!r} is closed")
        raise DTypeError(
            f"{family.name!r} has labels {family.label_names}; choose a cell with `labels(...)`"
        )

    def _refuse(self, value: object, expected: str, cause: Exception | None = None) -> NoReturn:
        """Explain why C was not given `value`, so that hot paths need no checks of their own."""
        self._live()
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
        if not named:
            try:
                return self._cells[values]
            except (KeyError, TypeError):
                pass
        rest = self.label_names[len(values) :]
        if len(values) > len(self.label_names) or named.keys() != set(rest):
            got = f"{len(values)} by position" + (f" and {sorted(named)}" if named else "")
            raise DTypeError(f"{self.name!r} has labels {self.label_names}; got {got}")
        values += tuple([named[name] for name in rest])
        for value in values:
            utf8(value, "A label value")
        with _lock:
            if values not in self._cells:
                self._cells[values] = self._family.cell(values)
            return self._cells[values]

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
