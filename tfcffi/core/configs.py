"""The ConfigProto of a context or session."""

import operator
from typing import Any

from tfcffi import protos
from tfcffi.capi import process
from tfcffi.errors import InvalidArgumentError

# The runtime aborts when it cannot start the threads that it is asked for.
MOST_THREADS = 1024
MOST_CPU_DEVICES = 1024


def _within(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise InvalidArgumentError(f"{name} must be from {least} to {most}, got {value}")
    return value


def config_bytes(
    config: Any = None,
    cpu_devices: int | None = None,
    intra_op_threads: int | None = None,
    inter_op_threads: int | None = None,
    soft_placement: bool | None = None,
) -> bytes:
    """`config`, with the other arguments in it where they are given, checked and serialised."""
    given = config, cpu_devices, intra_op_threads, inter_op_threads, soft_placement
    if all(each is None for each in given) and not process.is_inherited():
        return b""
    proto = protos.parse(b"" if config is None else config, "ConfigProto")
    if cpu_devices is None:
        cpu_devices = proto.device_count.get("CPU")
    if cpu_devices is not None:
        proto.device_count["CPU"] = _within("cpu_devices", cpu_devices, 1, MOST_CPU_DEVICES)
    for name, asked, least in (
        ("intra_op", intra_op_threads, 0),
        ("inter_op", inter_op_threads, -1),
    ):
        field = f"{name}_parallelism_threads"
        threads = getattr(proto, field) if asked is None else asked
        setattr(proto, field, _within(f"{name}_threads", threads, least, MOST_THREADS))
    if soft_placement is not None:
        proto.allow_soft_placement = bool(soft_placement)
    if process.is_inherited():
        # Any graph starts the thread that this pass folds constants on, and a fork loses it.
        # Grappler folds them on threads of its own.
        options = proto.graph_options.optimizer_options
        options.do_common_subexpression_elimination |= options.opt_level != options.L0
        options.opt_level, options.do_constant_folding = options.L0, False
    return protos.serialize(proto, "ConfigProto")
