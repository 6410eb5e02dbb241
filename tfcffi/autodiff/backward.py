"""The backward pass over records, shared by tapes, graphs and functions."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.autodiff.accumulation import GradientSum, accumulate, finish_sum
from tfcffi.autodiff.recorded_ops import ForwardOp, RecordedOp, TrackedValue
from tfcffi.autodiff.registry import NoGradientError, find_rule
from tfcffi.core import dtypes

_serial = operator.attrgetter("serial")


def ancestors(targets: Sequence[TrackedValue | None]) -> list[RecordedOp]:
    """Return the recorded ops that the targets depend on, earliest first."""
    found: set[RecordedOp] = set()
    nodes = [*targets]
    for node in nodes:  # The list grows during the loop.
        if node is not None and (record := node.record) is not None and record not in found:
            found.add(record)
            nodes += record.sources
    return sorted(found, key=_serial)


def path(
    targets: Sequence[TrackedValue | None], sources: Sequence[TrackedValue | None]
) -> dict[RecordedOp, list[bool]]:
    """Return the recorded ops that lie between the sources and the targets, earliest first.

    Each comes with a flag for each input, which says whether that input depends on a source.
    """
    between: dict[RecordedOp, list[bool]] = {}
    wanted = {*sources}
    for record in ancestors(targets):
        needs = []
        for node in record.sources:
            needs.append(node is not None and (node.record in between or node in wanted))
        if True in needs:
            between[record] = needs
    return between


def identity_gradient(op: ForwardOp, g: Any) -> Any:
    """Identity gradient. Accepts partial gradients that have not been summed yet."""
    return (g,)


def _add_to_sums(
    totals: dict[Any, list[Any]],
    nodes: Sequence[TrackedValue | None],
    needs: Sequence[bool],
    gradients: Sequence[Any],
) -> None:
    """Add each needed gradient to the running sum of the value that it belongs to."""
    for at, gradient in enumerate(gradients):
        if gradient is None or not needs[at] or (node := nodes[at]) is None:
            continue
        record = node.record
        slots = totals.get(record or node)
        if slots is None:
            slots = totals[record or node] = [None] * (len(record.outputs) if record else 1)
        total = slots[node.index]
        slots[node.index] = gradient if total is None else accumulate(total, gradient)


def backpropagate(
    targets: Sequence[TrackedValue | None],
    seeds: Sequence[Any],
    sources: Sequence[TrackedValue | None],
    *,
    release: bool = False,
    substitute: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """Run the backward pass, and return the gradient of each source, or None if it has none.

    Args:
        targets: The values to differentiate. None stands for one that is not tracked.
        seeds: The gradient that each target starts with.
        sources: The values to differentiate by.
        release: Free each op's saved values as soon as its rule has run.
        substitute: Maps each saved value to the one that its rule should see.
    """
    between = path(targets, sources)
    # The gradients of each op's outputs. A watched value has no op, and is its own key.
    totals: dict[Any, list[Any]] = {}
    _add_to_sums(totals, targets, [True] * len(targets), seeds)
    source_ops = {source.record for source in sources if source is not None}
    while between:
        record, needs = between.popitem()
        gradients = totals.pop(record, None)
        if gradients is None:
            continue
        rule = record.rule or find_rule(record.op.name)
        if rule is None or (differentiate := rule.differentiate) is None:
            raise NoGradientError(
                "This op has no gradient. Give it one with `register_gradient` or "
                "`custom_gradient`, or keep it out with `stop_gradient`",
                record.op.name,
            )
        if record in source_ops:
            gradients = totals[record] = [*map(finish_sum, gradients)]
        elif len(gradients) > 1 or (
            type(gradients[0]) is GradientSum and differentiate is not identity_gradient
        ):
            gradients = [*map(finish_sum, gradients)]
        inputs, outputs = record.inputs, record.outputs
        if release:
            record.inputs = record.outputs = ()
        if substitute:
            inputs, outputs = [*map(substitute, inputs)], [*map(substitute, outputs)]
        results = differentiate(ForwardOp(record.op, inputs, outputs, needs), *gradients)
        _add_to_sums(totals, record.sources, needs, results)
    found = []
    for source in sources:
        gradients = None if source is None else totals.get(source.record or source)
        gradient = gradients[source.index] if source and gradients else None
        is_variable = source is not None and getattr(source(), "dtype", None) is dtypes.resource
        found.append(finish_sum(gradient, allow_slices=is_variable))
    return found
