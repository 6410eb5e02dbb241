"""Counter: an integer that only goes up."""

import threading
from collections.abc import Iterable

from tfcffi.capi import lib
from tfcffi.errors import OutOfRangeError
from tfcffi.monitoring.metric import REFUSALS, Cell, Metric

_increment, _count = lib.TFE_MonitoringCounterCellIncrementBy, lib.TFE_MonitoringCounterCellValue
# Only steps of 2**31 or more are checked. This leaves the others room for billions more.
_FULL, _ONE = 2**62, 1
_checking = threading.RLock()


class CounterCell(Cell):
    """One count."""

    def increment(self, amount: int = 1) -> None:
        """Add `amount`, which may not be negative. A huge one may not take the count past 2**62."""
        try:
            # Unlike cffi, which would round it, a shift refuses a NumPy float.
            if amount is _ONE or not amount >> 31:
                _increment(self._cell, amount)
                return
            if amount >> 63:
                raise ValueError
        except REFUSALS as error:
            self._refuse(amount, "an integer from 0 to 2**63 - 1", error)
        with _checking:
            if self.value + int(amount) > _FULL:
                raise OutOfRangeError(
                    f"Adding {amount} would take {self._family.name!r} past 2**62"
                )
            _increment(self._cell or self._no_cell(), amount)

    @property
    def value(self) -> int:
        """The sum of the increments."""
        try:
            return _count(self._cell)  # type: ignore[no-any-return]
        except TypeError:
            self._no_cell()


class Counter(Metric[CounterCell], CounterCell):
    """An integer that only goes up, with up to two labels."""

    def __init__(self, name: str, description: str = "", labels: Iterable[str] = ()) -> None:
        self._create("Counter", CounterCell, 2, name, description, labels)
