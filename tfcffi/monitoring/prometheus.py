"""Reports metrics to prometheus_client, which the `prometheus` extra installs."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from tfcffi.errors import AlreadyExistsError, ClosedError
from tfcffi.installation import require
from tfcffi.monitoring.metric import MetricFamily, open_families
from tfcffi.monitoring.samplers import Histogram

# The label that Prometheus or this module adds to a metric of each kind.
_ADDED_LABELS = {"Sampler": ["le"], "StringGauge": ["value"]}
# What Prometheus appends to a metric's name to make the names of its samples.
_SAMPLE_SUFFIXES = {
    "Counter": ["_total"],
    "Sampler": ["_bucket", "_count", "_sum"],
    "StringGauge": ["_info"],
}


class PrometheusCollector:
    """A collector for a `prometheus_client` registry, which reports every open metric.

    The name "/app/hits" becomes `app_hits`. A bool is reported as 0 or 1, and a string as the
    `value` label of an info metric.

    Example:
        >>> import prometheus_client
        >>> registry = prometheus_client.CollectorRegistry()
        >>> registry.register(tfc.monitoring.PrometheusCollector())
        >>> with tfc.monitoring.Counter("/app/hits") as hits:
        ...     hits.increment()
        ...     registry.get_sample_value("app_hits_total")
        1
    """

    def __init__(self) -> None:
        require("prometheus_client", "prometheus")  # Fail now, and not in the first scrape.

    def describe(self) -> list[Any]:
        """Return no descriptions, since metrics come and go after the collector is registered."""
        return []

    def collect(self) -> Iterator[Any]:
        """Yield the current values of every open metric. Prometheus calls this on each scrape.

        Raises:
            AlreadyExistsError: Two metrics would have the same name in Prometheus.
        """
        sources: dict[str, str] = {}
        for family in open_families():
            try:
                reported = _report(family)
            except ClosedError:  # Another thread has just closed it.
                continue
            for suffix in ("", *_SAMPLE_SUFFIXES.get(family.kind, ())):
                name = reported.name + suffix
                if sources.setdefault(name, family.name) != family.name:
                    raise AlreadyExistsError(
                        f"Prometheus would use the name {name!r} for both {sources[name]!r} and "
                        f"{family.name!r}; rename one"
                    )
            yield reported


def _identifier(name: str) -> str:
    identifier = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
    return identifier if identifier[:1].isalpha() else f"_{identifier}"


def _label_names(family: MetricFamily) -> list[str]:
    added = _ADDED_LABELS.get(family.kind, [])
    names: list[str] = []
    for name in map(_identifier, family.label_names):
        while name in names or name in added:
            name += "1" if name == "_" else "_"  # Prometheus reserves labels that start with "__".
        names.append(name)
    return names


def _report(family: MetricFamily) -> Any:
    core = require("prometheus_client.core", "prometheus")
    kinds: dict[str, Any] = {
        "Counter": core.CounterMetricFamily,
        "Sampler": core.HistogramMetricFamily,
        "StringGauge": core.InfoMetricFamily,
    }
    reported = kinds.get(family.kind, core.GaugeMetricFamily)(
        _identifier(family.name), family.description, labels=_label_names(family)
    )
    for labels in list(family.cell_pointers):
        value = family.new_cell(labels).value
        if isinstance(value, Histogram):
            reported.add_metric(labels, _cumulative_buckets(value), value.sum)
        else:
            reported.add_metric(labels, {"value": value} if isinstance(value, str) else int(value))
    return reported


def _cumulative_buckets(histogram: Histogram) -> list[tuple[str, int]]:
    # A Prometheus bucket includes its bound and the runtime's does not, so use the float below it.
    bounds = [repr(math.nextafter(bound, 0)) for bound in histogram.bounds[:-1]]
    return list(zip([*bounds, "+Inf"], itertools.accumulate(histogram.counts), strict=True))
