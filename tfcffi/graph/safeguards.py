"""Nodes put before an op, so that a graph does what eager code would.

The optimiser changes what a few ops mean, and `dispatch.preconditions` cannot check a shape or
value that only a run will know.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops, protos
from tfcffi.core import shapes
from tfcffi.dispatch import preconditions
from tfcffi.dispatch.op import Op
from tfcffi.graph.operation import Output

Safeguard = Callable[[Op, list[Output]], Sequence[Any]]
"""Gives the inputs to use instead. It adds ops to the current scope."""

READING_FILES = frozenset({"MatchingFiles", "ReadFile"})
"""The runtime takes these ops for stateless."""

_ORDERINGS = ("Greater", "GreaterEqual", "Less", "LessEqual")


def _read_each_time(op: Op, inputs: list[Output]) -> Sequence[Any]:
    """A stateful source keeps the optimiser from folding or merging the read."""
    return inputs if inputs[0].operation.type == "DeepCopy" else [ops.DeepCopy(inputs[0])]


def _keep_negation(op: Op, inputs: list[Output]) -> Sequence[Any]:
    """The optimiser would turn `~(a < b)` into `a >= b`, which differs for NaN."""
    source = inputs[0].operation
    if source.type in _ORDERINGS and source.inputs[0].dtype.category == "float":
        return [ops.NotEqual(inputs[0], False)]
    return inputs


def _refuse_zero_length(op: Op, inputs: list[Output]) -> Sequence[Any]:
    """The kernel aborts on a length of zero, but refuses a negative one."""
    signal, lengths = inputs
    known = lengths.constant_value()
    if known is not None and known.all():
        return inputs
    return [signal, ops.SelectV2(ops.Equal(lengths, 0), -1, lengths)]


def _match_batches(op: Op, inputs: list[Output]) -> Sequence[Any]:
    handle, indices = inputs
    count = op.attrs.get("batch_dims", 0)
    if count <= 0 or indices.shape is None or None not in indices.shape[:count]:
        return inputs
    held = protos.CppShapeInferenceResult.HandleData.FromString(handle.spec.handle_data)
    shape = shapes.from_proto(held.shape_and_type[0].shape) if held.shape_and_type else None
    if shape is None:
        return inputs
    return [handle, ops.EnsureShape(indices, (*shape[:count], *indices.shape[count:]))]


def _ensure_ranks(ranks: Sequence[str], op: Op, inputs: list[Any]) -> Sequence[Any]:
    if not op.schema.has_list_inputs:
        for position, rank in enumerate(ranks):
            value = inputs[position]
            if rank.isdigit() and value.shape is None and value.dtype.category != "opaque":
                inputs[position] = ops.EnsureShape(value, [None] * int(rank))
    return inputs


SAFEGUARDS: dict[str, Safeguard] = {
    **{
        name: functools.partial(_ensure_ranks, ranks)
        for name, ranks in preconditions._RANKS_BY_OP.items()
    },
    **dict.fromkeys(READING_FILES, _read_each_time),
    **{
        f"{kind}{rank}": _refuse_zero_length
        for kind in ("RFFT", "IRFFT")
        for rank in ("", "2D", "3D")
    },
    "LogicalNot": _keep_negation,
    "ResourceGather": _match_batches,
}
