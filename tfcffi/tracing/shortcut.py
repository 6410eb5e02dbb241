"""Runs the smallest traces op by op.

The runtime hands every function to another thread, which takes as long as about ten small ops.
"""

from collections.abc import Sequence
from typing import Any

from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Scope
from tfcffi.dispatch.typed_op import flatten
from tfcffi.dispatch.values import literal_key
from tfcffi.eager import plan
from tfcffi.eager.context import Context
from tfcffi.eager.tensor import Tensor
from tfcffi.graph import rewriting
from tfcffi.graph.bodies import Body, needed
from tfcffi.graph.operation import Operation

_IDENTITY = Op("Identity")
_ON_VARIABLES = {f"{what}VariableOp" for what in ("Read", "Assign", "AssignAdd", "AssignSub")}
_MOST_OPS = 5
# On larger values, fusing ops and running them side by side can pay.
_MOST_ELEMENTS = 4096
# The runtime frees a function's kernels with it, but keeps those of single ops for good.
_MOST_KERNELS = 1024
_kernels: set[tuple[Any, ...]] = set()


class Shortcut:
    """A body as steps over a list of values: the inputs, the constants, and then each result."""

    def __init__(self, body: Body, constants: list[Operation], steps: list[Operation]) -> None:
        values = [*body.inputs, *(value for each in constants + steps for value in each.outputs)]
        positions = {value: position for position, value in enumerate(values)}
        self._constants = [(_literal(each), each.outputs[0].dtype) for each in constants]
        self._steps: list[tuple[Op, list[int]]] = [
            (each.op, [positions[value] for value in each.inputs]) for each in steps
        ]
        # Tapes tell tensors apart by identity, so each output must be a new one.
        fresh = {value for each in steps for value in each.outputs}
        self._outputs = []
        for value in body.outputs:
            if value in fresh:
                fresh.remove(value)
                self._outputs.append(positions[value])
            else:
                self._outputs.append(len(values) + len(self._steps) - len(steps))
                self._steps.append((_IDENTITY, [positions[value]]))

    def run(self, scope: Scope, values: list[Any]) -> list[Any]:
        """The outputs for `values`, a list of the inputs that this goes on to fill."""
        get, beside = values.__getitem__, values[-1]
        for literal, dtype in self._constants:
            values.append(scope.constant(literal, dtype, beside))
        for op, positions in self._steps:
            result = scope.apply(op, [*map(get, positions)])
            values += [result] if type(result) is Tensor else flatten(result)
        return [*map(get, self._outputs)]


def is_unobserved(context: Context) -> bool:
    """Whether no graph pass, custom device, worker or profile could miss the function."""
    return not (
        rewriting.revision or context._router or context._link or context._collects_metadata
    )


def shortcut_for(body: Body) -> Shortcut | None:
    """A quicker way to the same results, if the body is small and changes only variables."""
    if len(body.operations) > 4 * _MOST_OPS or any(map(_needs_runtime, body.operations)):
        return None
    used = needed([*(each.operation for each in body.outputs), *body.targets], body.inputs)
    operations = [each for each in body.operations if each in used]
    constants = [each for each in operations if each.type == "Const"]
    steps = [each for each in operations if each.type != "Const"]
    if len(steps) > _MOST_OPS or not all(map(_is_plain, steps)):
        return None
    if not all(map(_is_literal, constants)):
        return None
    if len(steps) > 1 and not all(_is_small([*each.inputs, *each.outputs]) for each in steps):
        return None
    new = {(each.type, *each.op.encoded.items()) for each in steps} - _kernels
    if len(_kernels) + len(new) > _MOST_KERNELS:
        return None
    _kernels.update(new)
    return Shortcut(body, constants, steps)


def _literal(constant: Operation) -> Any:
    return constant.attr("value").tolist()


def _is_literal(constant: Operation) -> bool:
    """Whether contexts keep such a constant ready."""
    is_flat = len(constant.outputs[0].shape or ()) <= 1
    return is_flat and _is_small(constant.outputs) and literal_key(_literal(constant)) is not None


def _is_small(values: Sequence[Any]) -> bool:
    return all(each.size is not None and each.size <= _MOST_ELEMENTS for each in values)


def _needs_runtime(operation: Operation) -> bool:
    return (operation.op.schema.is_stateful and operation.type not in _ON_VARIABLES) or bool(
        operation.op.functions
    )


def _is_plain(operation: Operation) -> bool:
    op = operation.op
    return op.is_reused and not (
        operation.device or _needs_runtime(operation) or plan.can_block(op)
    )
