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
    leaves: dict[int, Any] = {}
    pending: dict[Record, list[Any]] = {}

    def contribute(node: Node, gradient: Any) -> None:
        record = node.record
        if record is None:
            leaves[id(node)] = add_gradients(leaves.get(id(node)), gradient)
            return
        totals = pending.get(record)
        if totals is None:
            totals = pending[record] = [None] * len(record.outputs)
        totals[node.index] = add_gradients(totals[node.index], gradient)

    for target, seed in zip(targets, seeds, strict=True):
        if target is not None and seed is not None:
            contribute(target, seed)
    interior = {source.record for source in sources if source is not None}
    while between:
        record, needs = between.popitem()
        gradients = pending.get(record) if record in interior else pending.pop(record, None)
        if gradients is None:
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
            if needed and gradient is not None:
                contribute(node, gradient)  # type: ignore[arg-type]

    def collect(source: Node | None) -> Any:
        if source is None or source.record is None:
            return leaves.get(id(source))
        totals = pending.get(source.record)
        return totals and totals[source.index]

    return [*map(collect, sources)]
