"""Which ops must keep their order, and which could be run again."""

from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.typed_op import TypedOp
from tfcffi.graph.safeguards import READING_FILES

READS = READING_FILES | frozenset(
    {
        "LookupTableFindV2",
        "LookupTableSizeV2",
        "ReadVariableOp",
        "ResourceGather",
        "ResourceGatherNd",
        "VariableShape",
    }
)
"""Stateful ops that change nothing that another op can see, so they need no order among them."""


def has_effects(op: Op, typed: TypedOp) -> bool:
    """Whether an op reads or changes something that other ops can."""
    if not (op.schema.is_stateful or op.name in READING_FILES):
        calls = op.functions and op.name in ("PartitionedCall", "StatelessIf", "StatelessWhile")
        return bool(calls) and any(getattr(each, "is_stateful", True) for each in op.functions)
    # A random op's state is its own, and DeepCopy is stateful only so that it is never merged.
    is_private = op.name == "DeepCopy" or "seed2" in typed.attrs
    return not is_private or dtypes.resource in typed.input_dtypes
