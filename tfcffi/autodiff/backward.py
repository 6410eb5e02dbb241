"""The backward pass over records, shared by tapes, graphs and functions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.autodiff.records import Forward, Node, Record
from tfcffi.autodiff.registry import NoGradientError, find_rule
from tfcffi.core import dtypes

_serial = operator.attrgetter("serial")


def _ancestors(targets: Sequence[Node | None]) -> list[Record]:
    """The records that the targets came from, earliest first."""
    found: set[Record] = set()
    unvisited = [targets]
    while unvisited:
        for node in unvisited.pop():
            if node is not None and (record := node.record) and record not in found:
                found.add(record)
                unvisited.append(record.sources)
    return sorted(found, key=_serial)


def path(
    targets: Sequence[Node | None], sources: Sequence[Node | None]
) -> dict[Record, list[bool]]:
    """The records between sources and targets, earliest first, and which inputs lead back."""
    wanted = set(map(id, sources))
    between: dict[Record, list[bool]] = {}
    for record in _ancestors(targets):
        needs = [
            node is not None and (node.record in between or id(node) in wanted)
            for node in record.sources
        ]
        if True in needs:
            between[record] = needs
    return between


def add_gradients(total: Any, gradient: Any) -> Any:
    """`gradient` added to a total, which is None at first."""
    if total is None:
        return gradient
    if gradient.dtype is dtypes.variant:
        return ops.AddN([total, gradient])
    return ops.AddV2(total, gradient)


def backpropagate(
    targets: Sequence[Node | None],
    seeds: Sequence[Any],
    sources: Sequence[Node | None],
    *,
    release: bool = False,
    substitute: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """The gradient at each source, or None, given the gradient `seeds` at the targets.

    With `release`, records let go of their values as they are passed. `substitute` gives the value
    to use in place of each recorded one.
    """
    between = path(targets, sources)
    totals: dict[int, Any] = {}
    for target, seed in zip(targets, seeds, strict=True):
        if target is not None and seed is not None:
            totals[target.serial] = add_gradients(totals.get(target.serial), seed)
    wanted = {source.serial for source in sources if source is not None}
    while between:
        record, needs = between.popitem()
        gradients, is_reached = [], False
        for serial in range(record.serial, record.serial + len(record.outputs)):
            gradient = totals.get(serial) if serial in wanted else totals.pop(serial, None)
            gradients.append(gradient)
            is_reached = is_reached or gradient is not None
        if not is_reached:
            continue
        inputs, outputs = record.inputs, record.outputs
        if release:
            record.inputs = record.outputs = ()
        if substitute:
            inputs, outputs = [*map(substitute, inputs)], [*map(substitute, outputs)]
        rule = record.rule or find_rule(record.op.name)
        if rule is None or rule.differentiate is None:
            raise NoGradientError(
                "This op has no gradient. Give it one with `register_gradient` or "
                "`custom_gradient`, or keep it out with `stop_gradient`",
                record.op.name,
            )
        results = rule.differentiate(Forward(record.op, inputs, outputs, needs), *gradients)
        for node, needed, gradient in zip(record.sources, needs, results):  # noqa: B905 (see Rule)
            if needed and node is not None and gradient is not None:
                total = totals.get(node.serial)
                totals[node.serial] = gradient if total is None else add_gradients(total, gradient)
    return [None if source is None else totals.get(source.serial) for source in sources]
