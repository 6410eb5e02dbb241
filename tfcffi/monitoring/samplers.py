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
from tfcffi.monitoring.metric import Cell, Metric, MetricFamily

_MAX_BOUNDS = 10_000
# The runtime's last bucket ends here. A sample this large would be written outside its memory.
_LARGEST = sys.float_info.max


@dataclasses.dataclass(frozen=True)
class ExponentialBuckets:
    """The bucket bounds of a `Sampler`, each a fixed factor above the one before.

    Args:
        scale: The first bound, which must be positive.
        growth: The ratio of each bound to the one before, which must be above 1.
        count: The number of bounds, from 1 to 10,000.

    Example:
        >>> tfc.monitoring.ExponentialBuckets(scale=1, growth=10, count=3).bounds
        (1.0, 10.0, 100.0)
    """

    scale: float
    growth: float
    count: int

    def __post_init__(self) -> None:
        reals = isinstance(self.scale, numbers.Real) and isinstance(self.growth, numbers.Real)
        if not reals or not isinstance(self.count, numbers.Integral):
            raise DTypeError(f"Buckets take two numbers and an integer, got {self}")
        # The runtime aborts on each of these.
        if not 1 <= self.count <= _MAX_BOUNDS:
            raise InvalidArgumentError(f"count must be from 1 to {_MAX_BOUNDS:,}, got {self}")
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
    """A summary of the samples so far, as a `Sampler`'s `value` returns it.

    Attributes:
        count: The number of samples.
        sum: The sum of the samples.
        sum_squares: The sum of their squares.
        min: The smallest sample, or None if there is none yet.
        max: The largest sample, or None if there is none yet.
        bounds: The upper bound of each bucket. The last one is infinity.
        counts: The number of samples in each bucket. Bucket `i` holds those that are at least
            `bounds[i - 1]` and below `bounds[i]`.
    """

    count: int
    sum: float
    sum_squares: float
    min: float | None
    max: float | None
    bounds: tuple[float, ...]
    counts: tuple[int, ...]


class SamplerCell(Cell):
    """The histogram for one combination of a `Sampler`'s label values. `labels()` returns it."""

    def add(self, sample: float) -> None:
        """Record a sample.

        Args:
            sample: A finite number.
        """
        try:
            is_finite = math.fabs(sample) < _LARGEST
        except TypeError:
            raise DTypeError(f"{self._family.name!r} takes a number, got {sample!r}") from None
        except OverflowError:
            is_finite = False
        if not is_finite:
            raise InvalidArgumentError(
                f"{self._family.name!r} takes a finite number, got {sample!r}"
            )
        self._call(lib.TFE_MonitoringSamplerCellAdd, float(sample))

    @property
    def value(self) -> Histogram:
        """A histogram of the samples so far."""
        buffer = new_buffer()
        self._call(lib.TFE_MonitoringSamplerCellValue, buffer)
        proto = protos.HistogramProto.FromString(buffer_bytes(buffer))
        count = int(proto.num)
        lowest, highest = (proto.min, proto.max) if count else (None, None)
        bounds, counts = (*proto.bucket_limit[:-1], math.inf), tuple(map(int, proto.bucket))
        return Histogram(count, proto.sum, proto.sum_squares, lowest, highest, bounds, counts)


class Sampler(Metric[SamplerCell], SamplerCell):
    """A metric that keeps a histogram of the numbers it is given.

    Args:
        name: A name such as "/app/batch_size".
        description: What the metric measures.
        labels: The names of up to two labels.
        buckets: The bounds of the histogram's buckets. Several samplers can share them.

    Raises:
        AlreadyExistsError: Another open metric has this name.

    Example:
        >>> buckets = tfc.monitoring.ExponentialBuckets(1, 10, 2)
        >>> with tfc.monitoring.Sampler("/app/batch_size", buckets=buckets) as sizes:
        ...     sizes.add(8)
        ...     sizes.value.bounds, sizes.value.counts
        ((1.0, 10.0, inf), (0, 1, 0))
    """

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
        super().__init__(MetricFamily("Sampler", SamplerCell, name, description, labels, pointer))
