"""Builds and checks the ConfigProto of a context or session."""

import operator
from typing import Any

from tfcffi import protos
from tfcffi.capi import library, linux, process
from tfcffi.errors import FailedPreconditionError, InvalidArgumentError

# The runtime aborts when it cannot start the threads that it is asked for.
MOST_THREADS = 1024
MOST_CPU_DEVICES = 1024

# The runtime sets up each GPU once, by the options of the first context or session that uses it,
# and refuses a later one that numbers the GPUs differently. The default context may be either, so
# the first such options that a program gives apply to every config that has none.
_PROCESS_WIDE_FIELDS = "gpu_options", "pluggable_device_options"
_process_wide_options: dict[str, bytes] = {}


def config_bytes(
    config: Any = None,
    cpu_devices: int | None = None,
    intra_op_threads: int | None = None,
    inter_op_threads: int | None = None,
    soft_placement: bool | None = None,
) -> bytes:
    """Return `config` checked and serialised. The other arguments override it unless None."""
    given = config, cpu_devices, intra_op_threads, inter_op_threads, soft_placement
    if all(each is None for each in given) and not (
        _process_wide_options or process.is_inherited()
    ):
        return b""
    proto = protos.parse(b"" if config is None else config, "ConfigProto")
    if cpu_devices is None:
        cpu_devices = proto.device_count.get("CPU")
    if cpu_devices is not None:
        proto.device_count["CPU"] = _within("cpu_devices", cpu_devices, 1, MOST_CPU_DEVICES)
    if intra_op_threads is None:
        intra_op_threads = proto.intra_op_parallelism_threads
    proto.intra_op_parallelism_threads = _intra_op_pool_size(intra_op_threads, cpu_devices or 1)
    if inter_op_threads is not None:
        proto.inter_op_parallelism_threads = _within("inter_op_threads", inter_op_threads, -1)
    _within("inter_op_threads", proto.inter_op_parallelism_threads, -1)
    if soft_placement is not None:
        proto.allow_soft_placement = bool(soft_placement)
    for field in _PROCESS_WIDE_FIELDS:
        if own := getattr(proto, field).SerializeToString():
            _process_wide_options.setdefault(field, own)
        elif field in _process_wide_options:
            getattr(proto, field).ParseFromString(_process_wide_options[field])
    if process.is_inherited():
        # The runtime folds constants on a thread that starts with the process's first graph, and
        # that a fork loses. So a forked child turns that pass off.
        options = proto.graph_options.optimizer_options
        options.do_common_subexpression_elimination |= options.opt_level != options.L0
        options.opt_level, options.do_constant_folding = options.L0, False
    return protos.serialize(proto, "ConfigProto")


def _intra_op_pool_size(threads: int, cpu_devices: int) -> int:
    """Check the size of the pool that each CPU device gets, where 0 means one thread per CPU."""
    most = MOST_THREADS // cpu_devices
    _within("intra_op_threads", threads, 0, most)
    if library.has_separate_intra_op_pools:
        return most if not threads and linux.cpu_count() > most else threads
    if threads:
        raise FailedPreconditionError(
            f"Cannot use intra_op_threads={threads}, because this process has one shared intra-op "
            "pool. Either TensorFlow's Python ran an op before tfcffi's first use, or "
            f"{library.SEPARATE_POOLS_VARIABLE} is off. Set that variable to 1 for separate pools, "
            "or size the shared one with TF_NUM_INTRAOP_THREADS"
        )
    return 0


def _within(name: str, value: int, least: int, most: int = MOST_THREADS) -> int:
    if not least <= operator.index(value) <= most:
        raise InvalidArgumentError(f"{name} must be from {least} to {most}, got {value}")
    return value
