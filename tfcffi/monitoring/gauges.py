"""Gauge: an integer, bool or string that is set."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcffi.capi import lib
from tfcffi.core.text import buffer_bytes, new_buffer
from tfcffi.errors import DTypeError
from tfcffi.monitoring.metric import REFUSALS, Cell, Metric

# For each type of value: its name in the C API, and the most labels that it has there.
_KINDS = {int: ("IntGauge", 2), bool: ("BoolGauge", 2), str: ("StringGauge", 4)}
_EXPECTED = {
    "IntGauge": "an integer that fits in 64 bits",
    "BoolGauge": "True or False",
    "StringGauge": "a str with no NUL",
}
_set_int, _get_int = lib.TFE_MonitoringIntGaugeCellSet, lib.TFE_MonitoringIntGaugeCellValue
_set_bool, _get_bool = lib.TFE_MonitoringBoolGaugeCellSet, lib.TFE_MonitoringBoolGaugeCellValue
_set_str, _encode = lib.TFE_MonitoringStringGaugeCellSet, str.encode


class GaugeCell(Cell):
    """One value, which starts as 0, False or the empty string."""

    def set(self, value: int | bool | str) -> None:
        """Replace the value with another of the gauge's type."""
        kind = self._family.kind
        try:
            if kind == "IntGauge":  # cffi would round a NumPy float, which `|` refuses.
                _set_int(self._cell, value | 0)  # type: ignore[operator]
            elif kind == "StringGauge":
                text = _encode(value)  # type: ignore[arg-type]
                if "\0" in value:  # type: ignore[operator]
                    raise ValueError
                _set_str(self._cell, text)
            elif value is True or value is False or isinstance(value, np.bool_):
                _set_bool(self._cell, 1 if value else 0)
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
                return _get_int(self._cell)
            if kind == "BoolGauge":
                return _get_bool(self._cell)
            buffer = new_buffer()
            lib.TFE_MonitoringStringGaugeCellValue(self._cell, buffer)
        except TypeError:
            self._no_cell()
        return buffer_bytes(buffer).decode()


class Gauge(Metric[GaugeCell], GaugeCell):
    """A value of `dtype`: `int` or `bool` with up to two labels, or `str` with up to four."""

    def __init__(
        self, name: str, description: str = "", labels: Iterable[str] = (), *, dtype: type = int
    ) -> None:
        if not isinstance(dtype, type) or dtype not in _KINDS:
            raise DTypeError(f"A gauge holds int, bool or str, not {dtype!r}")
        kind, most_labels = _KINDS[dtype]
        self._create(kind, GaugeCell, most_labels, name, description, labels)
