"""A Function split in two: a forward half that also returns what a backward half needs."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfcffi import ops
from tfcffi.autodiff import registry
from tfcffi.autodiff.backward import backpropagate, path
from tfcffi.autodiff.observing import ObservedScope
from tfcffi.autodiff.recorder import Recorder
from tfcffi.autodiff.records import Node, Outline, Record
from tfcffi.dispatch.scope import current_scope, using
from tfcffi.dispatch.values import as_value
from tfcffi.graph.function import Function
from tfcffi.graph.operation import Output
from tfcffi.graph.spec import Spec
from tfcffi.tracing.trace import Trace, trace

LOOPS = frozenset({"While", "StatelessWhile"})


class Backward(NamedTuple):
    """A function of the seeds and then the values at `uses`, giving gradients for `gives`."""

    function: Function
    uses: list[int]
    gives: list[int]

    def __call__(self, seeds: Sequence[Any], values: Any, inline: bool = False) -> dict[int, Any]:
        """The gradients of the connected inputs, by position. `inline` applies it op by op."""
        if not self.gives:
            return {}
        inputs = [seed for seed in seeds if seed is not None] + [values[at] for at in self.uses]
        apply = self.function.replay if inline else self.function.call
        return dict(zip(self.gives, apply(inputs), strict=True))


def _distinct(outputs: list[Output], inputs: Sequence[Output]) -> list[Any]:
    """Tapes tell values apart by identity, so no result may be an input, a repeat or a constant."""
    seen: set[Any] = set(inputs)
    results: list[Any] = []
    for output in outputs:
        is_shared = output in seen or output.operation.type == "Const"
        results.append(ops.Identity(output) if is_shared else output)
        seen.add(output)
    return results


class Split:
    """`forward` does what a function does, and also returns the inner values that rules read.

    So the backward halves run no op of the body again, and see variables as they were. A position
    counts through the inputs and then through the outputs of `forward`; `kept` has those they read.
    """

    def __init__(self, function: Function, tracked: Sequence[bool], is_compiled: bool) -> None:
        self._name, self._is_compiled = function.name.removeprefix("__traced_"), is_compiled
        self._backwards: dict[Any, Backward] = {}
        self.forward = trace(
            lambda *inputs: self._record(function, inputs, tracked),
            [each.spec for each in function.body.inputs],
            f"forward_{self._name}",
            jit_compile=is_compiled,
        )

    def _record(self, function: Function, inputs: Sequence[Any], tracked: Sequence[bool]) -> Any:
        recorder = Recorder(watches_variables=False)
        recorder.is_recording = True
        self._starts = [
            recorder.watch(value) if is_tracked else None
            for value, is_tracked in zip(inputs, tracked, strict=True)
        ]
        with using(ObservedScope(recorder, current_scope())):
            outputs = _distinct(function.replay(inputs), inputs)
        self._path = path([recorder.nodes.get(id(each)) for each in outputs], self._starts)
        self._positions = {value: at for at, value in enumerate([*inputs, *outputs])}
        kept: dict[int, None] = {}
        for record in self._path:
            for item in (*record.inputs, *record.outputs):
                value = item.sizes if type(item) is Outline else item
                if value is None or value.operation.type == "Const":
                    continue
                if value not in self._positions:
                    self._positions[value] = len(inputs) + len(outputs)
                    outputs.append(value)
                kept[self._positions[value]] = None
        self.kept = list(kept)
        self.specs: list[Spec] = [each.spec for each in (*inputs, *outputs)]
        self._ends = [recorder.nodes.get(id(each)) for each in outputs]
        return outputs

    def dependencies(self) -> list[set[int]]:
        """For each output of `forward`, the inputs that a gradient may reach from it."""
        starts = {id(node): {at} for at, node in enumerate(self._starts) if node is not None}
        through: dict[Record | None, set[int]] = {}

        def behind(node: Node | None) -> set[int]:
            if node is None:
                return set()
            return starts.get(id(node)) or through.get(node.record, set())

        for record in self._path:
            through[record] = set().union(*map(behind, record.sources))
        return [*map(behind, self._ends)]

    def backward(self, seeds: Sequence[Any], needs: Sequence[bool]) -> Backward:
        """The half that gives these inputs' gradients, from a seed or None for leading outputs."""
        key = *[seed if seed is None else seed.dtype for seed in seeds], *needs
        return self._backwards.get(key) or self._backwards.setdefault(
            key, self._trace_backward(seeds, needs)
        )

    def _trace_backward(self, seeds: Sequence[Any], needs: Sequence[bool]) -> Backward:
        graph = Trace(f"backward_{self._name}", jit_compile=self._is_compiled)
        arguments = [
            # A handle's seed is that of its variable, so it is unlike the handle.
            None
            if seed is None
            else graph.argument(spec if spec.dtype is seed.dtype else Spec(None, seed.dtype))
            for seed, spec in zip(seeds, self.forward.outputs, strict=False)
        ]
        uses: dict[int, Output] = {}

        def substitute(item: Any) -> Any:
            if type(item) is Outline:
                return Outline(item.dtype, item.shape, substitute(item.sizes))
            if item is None:
                return None
            if item.operation.type == "Const":
                return as_value(item.constant_value(), item.dtype)
            position = self._positions[item]
            if position not in uses:
                uses[position] = graph.argument(self.specs[position])
            return uses[position]

        starts = [
            node if needed else None for node, needed in zip(self._starts, needs, strict=True)
        ]
        ends = self._ends[: len(arguments)]
        gradients = graph.run(backpropagate, ends, arguments, starts, substitute=substitute)
        gives = [at for at, gradient in enumerate(gradients) if gradient is not None]
        outputs = [graph.value(gradients[at]) for at in gives]
        return Backward(graph.finish(outputs), list(uses), gives)


_splits: weakref.WeakKeyDictionary[Function, dict[Any, Split]] = weakref.WeakKeyDictionary()


def split(function: Function, tracked: Sequence[bool], is_compiled: bool = False) -> Split:
    """The Split of a function for gradients by the `tracked` inputs. It lasts as that does."""
    made = _splits.setdefault(function, {})
    key = registry.revision, is_compiled, *tracked
    if key not in made:
        # XLA cannot compile the stacks of a loop, as it needs a bound on the number of passes.
        can_compile = LOOPS.isdisjoint(function.op_types)
        made[key] = Split(function, tracked, can_compile and (is_compiled or function.is_compiled))
    return made[key]
