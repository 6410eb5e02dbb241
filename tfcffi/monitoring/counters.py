"""Counter: an integer that only goes up."""

from collections.abc import Iterable

from tfcffi.errors import OutOfRangeError
from tfcffi.monitoring.metric import REFUSALS, Cell, Metric, cell_functions

_increment, _count = cell_functions.increment, cell_functions.count


class CounterCell(Cell):
    """One count."""

    def increment(self, amount: int = 1) -> None:
        """Add `amount`, which may not be negative, or take the count past 2**63 - 1."""
        try:
            _increment(self._cell, amount)
        except REFUSALS as error:
            if type(error) is ValueError and amount > 0:
                raise OutOfRangeError(
                    f"{self._family.name!r} is at {self.value}, so adding {amount} would take it "
                    "past 2**63 - 1"
                ) from None
            self._refuse(amount, "an integer from 0 to 2**63 - 1", error)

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
