"""Splits a Function into a forward function that saves values, and backward functions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfcffi import ops
from tfcffi.autodiff.backward import backpropagate, path
from tfcffi.autodiff.observed_scope import ObservedScope
from tfcffi.autodiff.recomputation import recomputed, values_to_save
from tfcffi.autodiff.recorded_ops import ForwardOp, RecordedOp, Rule, ShapeOnly, TrackedValue
from tfcffi.autodiff.recorder import FunctionApplier, Recorder
from tfcffi.autodiff.registry import NoGradientError
from tfcffi.autodiff.rule_helpers import is_known
from tfcffi.autodiff.v1_control_flow import replay_around_control_flow
from tfcffi.core import dtypes
from tfcffi.dispatch.scope import current_scope, using
from tfcffi.dispatch.values import as_value
from tfcffi.graph.function import Function
from tfcffi.graph.operation import Output
from tfcffi.graph.spec import Spec
from tfcffi.tracing.trace import Trace, trace


class Backward(NamedTuple):
    """A backward function.

    It takes the output gradients and then the values at the positions in `uses`. It returns the
    gradients of the inputs at the positions in `gives`.
    """

    function: Function
    uses: list[int]
    gives: list[int]

    def __call__(self, seeds: Sequence[Any], values: Any, inline: bool = False) -> dict[int, Any]:
        """Return the gradients of the connected inputs by position. `inline` replays its ops."""
        if not self.gives:
            return {}
        inputs = [seed for seed in seeds if seed is not None] + [values[at] for at in self.uses]
        apply = self.function.replay if inline else self.function.call
        return dict(zip(self.gives, apply(inputs), strict=True))


def skip_identities(value: Output) -> Output:
    """Return the value that `value` is a copy of."""
    while value.operation.type == "Identity":
        value = value.operation.inputs[0]
    return value


def _distinct(outputs: list[Output], inputs: Sequence[Output]) -> list[Any]:
    """Copy outputs that are inputs, repeats or constants, since tapes go by identity."""
    seen: set[Any] = set(inputs)
    results: list[Any] = []
    for output in outputs:
        is_shared = output in seen or output.operation.type == "Const"
        results.append(ops.Identity(output) if is_shared else output)
        seen.add(output)
    return results


def _refuse_override(op: ForwardOp, *seeds: Any) -> Any:
    raise NoGradientError(
        "The model overrides this node's gradient with Python code that was not saved", op.type
    )


class Split:
    """The forward and backward functions of one Function.

    `forward` does what the function does, and also returns the intermediate values that rules read.
    So the backward functions run no op again, and see variables as they were. A position counts
    through the inputs and then through the outputs of `forward`. `kept` lists the positions that
    rules read, and `returned_handles` maps each output that is an input's handle to that input.

    With `is_xla_branch`, values are computed again if an input has an unknown size.
    """

    def __init__(
        self,
        function: Function,
        tracked: Sequence[bool],
        is_compiled: bool,
        apply_function: FunctionApplier,
        is_xla_branch: bool = False,
    ) -> None:
        self._recomputes = is_xla_branch and not all(
            is_known(x.shape) for x in function.body.inputs
        )
        self._apply_function = apply_function
        self._name, self._is_compiled = function.name.removeprefix("__traced_"), is_compiled
        self._backwards: dict[Any, Backward] = {}
        self.forward = trace(
            lambda *inputs: self._record(function, inputs, tracked),
            [each.spec for each in function.body.inputs],
            f"forward_{self._name}",
            jit_compile=is_compiled,
        )

    def _record(self, function: Function, inputs: Sequence[Any], tracked: Sequence[bool]) -> Any:
        recorder = Recorder(self._apply_function)
        recorder.is_recording = True
        self._starts = [
            recorder.watch(value) if is_tracked else None
            for value, is_tracked in zip(inputs, tracked, strict=True)
        ]
        with using(ObservedScope(recorder, current_scope())):
            outputs = _distinct(replay_around_control_flow(function, inputs), inputs)
        self._path = path([recorder.nodes.get(id(each)) for each in outputs], self._starts)
        self._positions = {value: at for at, value in enumerate([*inputs, *outputs])}
        self.returned_handles = {
            position: self._positions[source]
            for position, source in enumerate(map(skip_identities, outputs))
            if source.dtype is dtypes.resource and source.operation.type == "Placeholder"
        }
        self._read: list[Output] = []
        for record in self._path:
            if "_gradient_op_type" in record.op.attrs and not record.op.functions:
                record.rule = Rule(_refuse_override)
            for item in (*record.inputs, *record.outputs):
                value = item.sizes if type(item) is ShapeOnly else item
                if value is not None and value.operation.type != "Const":
                    self._read.append(value)
        kept: dict[int, None] = {}
        for value in values_to_save(self._read) if self._recomputes else self._read:
            if value.dtype is dtypes.resource and skip_identities(value) in self._positions:
                # A loop returns the handles that it took, and an outer loop cannot stack them.
                self._positions[value] = self._positions[skip_identities(value)]
            if value not in self._positions:
                self._positions[value] = len(inputs) + len(outputs)
                outputs.append(value)
            kept[self._positions[value]] = None
        self.kept = list(kept)
        self.specs: list[Spec] = [each.spec for each in (*inputs, *outputs)]
        self._ends = [recorder.nodes.get(id(each)) for each in outputs]
        return outputs

    def dependencies(self) -> list[set[int]]:
        """Return, for each output of `forward`, the inputs that its gradient can reach."""
        starts = {id(node): {at} for at, node in enumerate(self._starts) if node is not None}
        through: dict[RecordedOp | None, set[int]] = {}

        def behind(node: TrackedValue | None) -> set[int]:
            if node is None:
                return set()
            return starts.get(id(node)) or through.get(node.record, set())

        for record in self._path:
            through[record] = set().union(*map(behind, record.sources))
        return [*map(behind, self._ends)]

    def backward(self, seeds: Sequence[Any], needs: Sequence[bool]) -> Backward:
        """Return the backward function for the needed inputs.

        `seeds` has a gradient, a Spec or None for each of the leading outputs.
        """
        key = *[seed if seed is None else seed.dtype for seed in seeds], *needs
        return self._backwards.get(key) or self._backwards.setdefault(
            key, self._trace_backward(seeds, needs)
        )

    def _trace_backward(self, seeds: Sequence[Any], needs: Sequence[bool]) -> Backward:
        graph = Trace(f"backward_{self._name}", jit_compile=self._is_compiled)
        arguments = [
            # The gradient of a handle has the dtype and shape of its variable.
            None
            if seed is None
            else graph.argument(spec if spec.dtype is seed.dtype else Spec(None, seed.dtype))
            for seed, spec in zip(seeds, self.forward.outputs, strict=False)
        ]
        uses: dict[int, Output] = {}

        def saved(value: Output) -> Output:
            position = self._positions[value]
            if position not in uses:
                uses[position] = graph.argument(self.specs[position])
            return uses[position]

        copies = graph.run(recomputed, self._read, saved) if self._recomputes else {}

        def substitute(item: Any) -> Any:
            if type(item) is ShapeOnly:
                return ShapeOnly(item.dtype, item.shape, substitute(item.sizes))
            if item is None:
                return None
            if item.operation.type == "Const":
                return as_value(item.constant_value(), item.dtype)
            return copies[item] if self._recomputes else saved(item)

        starts = [
            node if needed else None for node, needed in zip(self._starts, needs, strict=True)
        ]
        ends = self._ends[: len(arguments)]
        gradients = graph.run(backpropagate, ends, arguments, starts, substitute=substitute)
        gives = [at for at, gradient in enumerate(gradients) if gradient is not None]
        outputs = [graph.value(gradients[at]) for at in gives]
        return Backward(graph.finish(outputs), list(uses), gives)
