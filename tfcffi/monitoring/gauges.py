"""Gauge: an integer, bool or string that is set."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcffi.capi import lib
from tfcffi.core.text import buffer_bytes, new_buffer
from tfcffi.errors import DTypeError
from tfcffi.monitoring.metric import Cell, Metric, utf8

# For each type of value: its name in the C API, and the most labels that it has there.
_KINDS = {int: ("IntGauge", 2), bool: ("BoolGauge", 2), str: ("StringGauge", 4)}
_set_int = lib.TFE_MonitoringIntGaugeCellSet


class GaugeCell(Cell):
    """One value, which starts as 0, False or the empty string."""

    def set(self, value: int | bool | str) -> None:
        """Replace the value with another of the gauge's type."""
        kind = self._family.kind
        if kind == "IntGauge":
            try:  # cffi would round a NumPy float, which `|` refuses.
                _set_int(self._cell, value | 0)  # type: ignore[operator]
            except (TypeError, OverflowError) as error:
                self._refuse(value, "an integer that fits in 64 bits", error)
        elif kind == "StringGauge":
            lib.TFE_MonitoringStringGaugeCellSet(self._live(), utf8(value, "This gauge's value"))
        elif isinstance(value, bool | np.bool_):
            lib.TFE_MonitoringBoolGaugeCellSet(self._live(), bool(value))
        else:
            self._refuse(value, "True or False", TypeError())

    @property
    def value(self) -> Any:
        """The value that was set last."""
        kind = self._family.kind
        if kind == "IntGauge":
            return lib.TFE_MonitoringIntGaugeCellValue(self._live())
        if kind == "BoolGauge":
            return lib.TFE_MonitoringBoolGaugeCellValue(self._live())
        buffer = new_buffer()
        lib.TFE_MonitoringStringGaugeCellValue(self._live(), buffer)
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
