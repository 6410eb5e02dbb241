"""The backward pass over records, shared by tapes, graphs and functions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.autodiff.records import Forward, Node, Record
from tfcffi.autodiff.registry import NoGradientError, find_rule
from tfcffi.autodiff.totals import Total, accumulate, settled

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


def pass_on(op: Forward, g: Any) -> Any:
    """The rule of an op that leaves its value as it is. It alone takes a Total unsettled."""
    return (g,)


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
            totals[target.serial] = accumulate(totals.get(target.serial), seed)
    wanted = {source.serial for source in sources if source is not None}
    while between:
        record, needs = between.popitem()
        rule = record.rule or find_rule(record.op.name)
        differentiate = rule and rule.differentiate
        gradients, is_reached = [], False
        for serial in range(record.serial, record.serial + len(record.outputs)):
            gradient = totals.pop(serial, None)
            if gradient is not None:
                is_reached = True
                if serial in wanted:
                    gradient = totals[serial] = settled(gradient)
                elif type(gradient) is Total and differentiate is not pass_on:
                    gradient = gradient.value()
            gradients.append(gradient)
        if not is_reached:
            continue
        inputs, outputs = record.inputs, record.outputs
        if release:
            record.inputs = record.outputs = ()
        if substitute:
            inputs, outputs = [*map(substitute, inputs)], [*map(substitute, outputs)]
        if differentiate is None:
            raise NoGradientError(
                "This op has no gradient. Give it one with `register_gradient` or "
                "`custom_gradient`, or keep it out with `stop_gradient`",
                record.op.name,
            )
        results = differentiate(Forward(record.op, inputs, outputs, needs), *gradients)
        for node, needed, gradient in zip(record.sources, needs, results):  # noqa: B905 (see Rule)
            if needed and node is not None and gradient is not None:
                total = totals.get(node.serial)
                totals[node.serial] = gradient if total is None else accumulate(total, gradient)
    return [None if source is None else settled(totals.get(source.serial)) for source in sources]
