"""Counter: an integer that only goes up."""

from collections.abc import Iterable

from tfcffi.capi import lib
from tfcffi.monitoring.metric import Cell, Metric

_increment = lib.TFE_MonitoringCounterCellIncrementBy


class CounterCell(Cell):
    """One count."""

    def increment(self, amount: int = 1) -> None:
        """Add `amount`, which may not be negative."""
        try:
            if amount >> 63:  # Unlike cffi, which would round it, this refuses a NumPy float.
                raise ValueError
            _increment(self._cell, amount)
        except (TypeError, ValueError, OverflowError) as error:
            self._refuse(amount, "an integer from 0 to 2**63 - 1", error)

    @property
    def value(self) -> int:
        """The sum of the increments."""
        return int(lib.TFE_MonitoringCounterCellValue(self._live()))


class Counter(Metric[CounterCell], CounterCell):
    """An integer that only goes up, with up to two labels."""

    def __init__(self, name: str, description: str = "", labels: Iterable[str] = ()) -> None:
        self._create("Counter", CounterCell, 2, name, description, labels)
