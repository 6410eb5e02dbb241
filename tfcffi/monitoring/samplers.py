"""Sampler: a histogram of the numbers that it is given."""

import dataclasses
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Iterable

from tfcffi import protos
from tfcffi.capi import lib
from tfcffi.capi.ownership import own
from tfcffi.core.text import buffer_bytes, new_buffer
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.monitoring.metric import REFUSALS, Cell, Metric

MOST_BOUNDS = 10_000
# The runtime's last bucket ends here, and it counts anything from here up outside its memory.
_LARGEST = sys.float_info.max
_LEAST = -_LARGEST
_add = lib.TFE_MonitoringSamplerCellAdd


@dataclasses.dataclass(frozen=True)
class ExponentialBuckets:
    """`count` bounds, from `scale` up by factors of `growth`. Samplers can share these."""

    scale: float
    growth: float
    count: int

    def __post_init__(self) -> None:
        reals = isinstance(self.scale, numbers.Real) and isinstance(self.growth, numbers.Real)
        if not reals or not isinstance(self.count, numbers.Integral):
            raise DTypeError(f"Buckets take two numbers and an integer, got {self}")
        # The runtime aborts on each of these.
        if not 1 <= self.count <= MOST_BOUNDS:
            raise InvalidArgumentError(f"count must be from 1 to {MOST_BOUNDS:,}, got {self}")
        if not (sys.float_info.min <= self.scale < _LARGEST and 1 < self.growth < _LARGEST):
            raise InvalidArgumentError(f"scale must be above 0 and growth above 1, got {self}")
        if self.bounds[-1] >= _LARGEST:
            raise InvalidArgumentError(f"The bounds of {self} overflow")

    @property
    def bounds(self) -> tuple[float, ...]:
        """The values at which a new bucket starts."""
        factors = itertools.repeat(float(self.growth), self.count - 1)
        return tuple(itertools.accumulate(factors, operator.mul, initial=float(self.scale)))


@dataclasses.dataclass(frozen=True)
class Histogram:
    """A sampler's state. `counts[i]` samples were at least `bounds[i - 1]` and below `bounds[i]`.

    The last bound is infinity. `min` and `max` are None until there is a sample.
    """

    count: int
    sum: float
    sum_squares: float
    min: float | None
    max: float | None
    bounds: tuple[float, ...]
    counts: tuple[int, ...]


class SamplerCell(Cell):
    """One histogram."""

    def add(self, sample: float) -> None:
        """Record a finite number."""
        try:
            if not _LEAST < float(sample) < _LARGEST:
                raise ValueError
            _add(self._cell, sample)
        except REFUSALS as error:
            self._refuse(sample, "a finite number", error)

    @property
    def value(self) -> Histogram:
        """The samples so far."""
        buffer = new_buffer()
        lib.TFE_MonitoringSamplerCellValue(self._cell or self._no_cell(), buffer)
        proto = protos.HistogramProto.FromString(buffer_bytes(buffer))
        count = int(proto.num)
        least, most = (proto.min, proto.max) if count else (None, None)
        bounds, counts = (*proto.bucket_limit[:-1], math.inf), tuple(map(int, proto.bucket[:]))
        return Histogram(count, proto.sum, proto.sum_squares, least, most, bounds, counts)


class Sampler(Metric[SamplerCell], SamplerCell):
    """A histogram over `buckets`, with up to two labels."""

    def __init__(
        self,
        name: str,
        description: str = "",
        labels: Iterable[str] = (),
        *,
        buckets: ExponentialBuckets,
    ) -> None:
        if not isinstance(buckets, ExponentialBuckets):
            raise DTypeError(f"buckets must be ExponentialBuckets, got {type(buckets).__name__}")
        self.buckets = buckets
        pointer = own(
            lib.TFE_MonitoringNewExponentialBuckets(buckets.scale, buckets.growth, buckets.count),
            lib.TFE_MonitoringDeleteBuckets,
        )
        self._create("Sampler", SamplerCell, 2, name, description, labels, pointer)
