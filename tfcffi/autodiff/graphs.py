"""`gradients`: symbolic gradients for a graph that is already built."""

from collections.abc import Iterator
from typing import Any

from tfcffi.autodiff.backward import backpropagate
from tfcffi.autodiff.function_ops import apply_differentiably, runs_functions
from tfcffi.autodiff.recorded_ops import ForwardOp, Rule
from tfcffi.autodiff.recorder import Recorder
from tfcffi.autodiff.registry import NoGradientError
from tfcffi.autodiff.rule_helpers import (
    flatten_operands,
    initial_gradients,
    wants_zeros,
    zeros_for_none,
)
from tfcffi.autodiff.tape import Unconnected
from tfcffi.core import dtypes
from tfcffi.dispatch.scope import current_scope
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import bodies, nest
from tfcffi.graph.graph import Graph
from tfcffi.graph.operation import Operation, Output
from tfcffi.tracing.effects import only_reads
from tfcffi.tracing.trace import Trace


def _effects(operation: Operation) -> Iterator[str]:
    """Yield the names of the ops that make `operation` unsafe to run a second time."""
    if not runs_functions(operation.op):
        is_repeatable = only_reads(operation.type) or operation.type == "Assert"
        if operation.op.schema.is_stateful and not is_repeatable:
            yield operation.type
        return
    for function in operation.functions:
        for inner in function.body.operations:
            yield from _effects(inner)


def _by_running_again(operation: Operation) -> Rule:
    """Return a rule that reruns the node's functions, which saved no intermediate values."""

    def differentiate(op: ForwardOp, *seeds: Any) -> Any:
        users = [operation]
        if isinstance(operation.graph, Trace):  # There, a later write comes before a second read.
            handles = (each for each in operation.inputs if each.dtype is dtypes.resource)
            users += [user for handle in handles for user, _ in handle.consumers]
        for effect in (effect for user in users for effect in _effects(user)):
            raise NoGradientError(
                f"The gradient would have to run {operation.name!r} again, which {effect} makes "
                "unsafe. Build that part of the graph under a GradientTape instead",
                op.type,
            )
        _, outputs, rule = apply_differentiably(op.op, op.inputs, op.needs)
        unseeded = [None] * (len(outputs) - len(seeds))
        assert rule and rule.differentiate
        return rule.differentiate(ForwardOp(op.op, op.inputs, outputs, op.needs), *seeds, *unseeded)

    return Rule(differentiate)


def _in_graph(graph: Graph, value: Any) -> Output:
    if type(value) is Output and value.graph is graph:
        return value
    if isinstance(graph, Trace):
        return graph.capture(value.handle if isinstance(value, Variable) else value)
    raise InvalidArgumentError(f"{value!r} is not in the graph that the first of `ys` is in")


def gradients(
    ys: Any, xs: Any, output_gradients: Any = None, unconnected_gradients: Unconnected = "none"
) -> Any:
    """Build symbolic gradients of `sum(ys)` with respect to `xs`, in their graph.

    Args:
        ys: An Output of a built or imported Graph, or a nested structure of them.
        xs: The Outputs to differentiate with respect to, which may be nested.
        output_gradients: A weight for each element of `ys`, in the same structure. The default is
            ones.
        unconnected_gradients: The result for an item of `xs` that `ys` does not depend on. "none"
            gives None, and "zero" gives zeros.

    Returns:
        The gradients, in the same structure as `xs`.

    Raises:
        InvalidArgumentError: An op between `xs` and `ys` has no gradient.

    Example:
        >>> with tfc.Graph().as_default() as graph:
        ...     x = ops.Placeholder(tfc.float32, [])
        ...     y = x * x
        >>> slope = tfc.gradients(y, x)
        >>> with tfc.Session(graph) as session:
        ...     float(session.run(slope, {x: 3.0}))
        6.0
    """
    fills = wants_zeros(unconnected_gradients)
    targets, target_structure = flatten_operands(ys, "Each of `ys`")
    sources, structure = flatten_operands(xs, "Each of `xs`")
    if not targets or type(targets[0]) is not Output:
        raise DTypeError("`ys` are outputs of a graph; for eager tensors use a GradientTape")
    graph = targets[0].graph
    ends, starts = ([_in_graph(graph, each) for each in group] for group in (targets, sources))
    recorder = Recorder(apply_differentiably)
    recorder.is_recording = True
    for start in starts:
        recorder.watch(start)
    with graph.as_default(), graph.name_scope("gradients"):
        ancestors = bodies.needed((each.operation for each in ends), ())
        for operation in filter(ancestors.__contains__, graph.operations):
            if not any(id(each) in recorder.nodes for each in operation.inputs):
                continue
            if operation.type == "NextIteration":
                raise NoGradientError(
                    "TF1 loops have no gradient; use `while_loop`", operation.type
                )
            op = operation.op
            rule = _by_running_again(operation) if runs_functions(op) else None
            recorder.note(current_scope(), op, rule, operation.inputs, operation.outputs)
        seeds = initial_gradients(targets, target_structure, output_gradients)
        end_nodes, start_nodes = (
            [recorder.nodes.get(id(each)) for each in group] for group in (ends, starts)
        )
        found = backpropagate(end_nodes, seeds, start_nodes)
        return nest.pack(structure, zeros_for_none(found, sources) if fills else found)
