"""Gauge: an integer, bool or string that is set."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcffi.errors import DTypeError
from tfcffi.monitoring.metric import REFUSALS, Cell, Metric, cell_functions

# For each type of value: its name in the C API, and the most labels that it has there.
_KINDS = {int: ("IntGauge", 2), bool: ("BoolGauge", 2), str: ("StringGauge", 4)}
_EXPECTED = {
    "IntGauge": "an integer that fits in 64 bits",
    "BoolGauge": "True or False",
    "StringGauge": "a str with no NUL",
}
_BOOLS = (bool, np.bool_)


class GaugeCell(Cell):
    """One value, which starts as 0, False or the empty string."""

    def set(self, value: int | bool | str) -> None:
        """Replace the value with another of the gauge's type."""
        kind = self._family.kind
        try:
            if kind == "IntGauge":
                cell_functions.set_int(self._cell, value)
            elif kind == "StringGauge":
                cell_functions.set_str(self._cell, value)
            elif isinstance(value, _BOOLS):
                cell_functions.set_bool(self._cell, value)
            else:
                raise TypeError
        except REFUSALS as error:
            self._refuse(value, _EXPECTED[kind], error)

    @property
    def value(self) -> Any:
        """The value that was set last."""
        kind = self._family.kind
        try:
            if kind == "IntGauge":
                return cell_functions.get_int(self._cell)
            if kind == "BoolGauge":
                return cell_functions.get_bool(self._cell)
            return cell_functions.get_str(self._cell).decode()
        except TypeError:
            self._no_cell()


class Gauge(Metric[GaugeCell], GaugeCell):
    """A value of `dtype`: `int` or `bool` with up to two labels, or `str` with up to four."""

    def __init__(
        self, name: str, description: str = "", labels: Iterable[str] = (), *, dtype: type = int
    ) -> None:
        if not isinstance(dtype, type) or dtype not in _KINDS:
            raise DTypeError(f"A gauge holds int, bool or str, not {dtype!r}")
        kind, most_labels = _KINDS[dtype]
        self._create(kind, GaugeCell, most_labels, name, description, labels)
