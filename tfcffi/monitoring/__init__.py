"""Counters, gauges and samplers, kept in the runtime's own registry of metrics."""

from tfcffi.monitoring.counters import Counter, CounterCell
from tfcffi.monitoring.gauges import Gauge, GaugeCell
from tfcffi.monitoring.prometheus import PrometheusCollector
from tfcffi.monitoring.samplers import ExponentialBuckets, Histogram, Sampler, SamplerCell

__all__ = [
    "Counter",
    "CounterCell",
    "ExponentialBuckets",
    "Gauge",
    "GaugeCell",
    "Histogram",
    "PrometheusCollector",
    "Sampler",
    "SamplerCell",
]
