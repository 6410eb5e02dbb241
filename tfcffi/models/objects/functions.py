"""LoadedFunction: a saved function, which chooses among its traces by the arguments of a call."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfcffi import ops
from tfcffi.core import dtypes, tensor_protos
from tfcffi.core.conversion import Array
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, InvalidArgumentError
from tfcffi.graph import nest
from tfcffi.graph.function import Function
from tfcffi.graph.operation import Output
from tfcffi.graph.spec import Spec, common_shape
from tfcffi.models.objects.structures import Matcher, VariableSpec, describe
from tfcffi.tracing.concrete import ConcreteFunction
from tfcffi.tracing.seeded_copies import following_seed
from tfcffi.tracing.trace import trace

Arguments = dict[str | int, Any]
"""Arguments by parameter name. Those that went to `*args` are under their positions."""


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The names of a saved function's positional parameters, and the defaults of all."""

    positional: Sequence[str] = ()
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def bind(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Arguments | None:
        """Return the arguments by parameter, or None if a parameter is given twice."""
        bound: Arguments = dict(zip(self.positional, arguments, strict=False))
        for position in range(len(bound), len(arguments)):
            bound[position] = arguments[position]
        bound.update(named)
        return bound if len(bound) == len(arguments) + len(named) else None


def signature_defaults(signature_def: Any) -> dict[str, Array]:
    """Return the values that a SignatureDef gives to inputs that a call leaves out."""
    return {key: tensor_protos.to_numpy(value) for key, value in signature_def.defaults.items()}


def signature_parameters(
    keys: Sequence[str], defaults: Mapping[str, Array], optional: Sequence[str] = ()
) -> Parameters:
    """Let a signature's only input, or its only required one, be given without its key."""
    required = [key for key in keys if key not in optional and key not in defaults]
    return Parameters(keys if len(keys) == 1 else required[: len(required) == 1], defaults)


@dataclasses.dataclass(frozen=True)
class SavedTrace:
    """One way to call a saved function.

    Attributes:
        parameters: How arguments bind to names.
        expected: The arguments that it was traced with, in the order of the function's inputs.
        results: The specs of its results, nested as the Python function returned them.
        build: Returns the Function, and the values that follow the inputs in every call.
    """

    parameters: Parameters
    expected: Arguments
    results: Any
    build: Callable[[], tuple[Function, Sequence[Tensor]]]

    def match(
        self, arguments: Sequence[Any], named: Mapping[str, Any], converts: bool
    ) -> list[tuple[Any, Spec]] | None:
        """Return the tensor inputs of a call with their specs, or None if the call does not fit."""
        given = self.parameters.bind(arguments, named)
        if given is None:
            return None
        defaults: Mapping[Any, Any] = self.parameters.defaults
        matcher = Matcher(converts, [])
        for name, expected in self.expected.items():
            if name not in given and name not in defaults:
                return None
            if not matcher.match(expected, given.pop(name) if name in given else defaults[name]):
                return None
        # A parameter that the trace does not mention had its default.
        for name, value in given.items():
            if name not in defaults or not matcher.match(defaults[name], value):
                return None
        return matcher.inputs

    @functools.cached_property
    def _callable(self) -> tuple[Function, Sequence[Tensor], list[Any], nest.Structure]:
        return *self.build(), *nest.flatten(self.results)

    def call(self, inputs: Sequence[tuple[Any, Spec]]) -> Any:
        """Apply the function to what `match` returned, and nest its results."""
        function, captures, leaves, structure = self._callable
        values = [
            value if type(value) is Tensor else _as_input(value, spec) for value, spec in inputs
        ]
        values += captures
        outputs = iter(following_seed(function).call(values))
        return nest.pack(
            structure, [next(outputs) if isinstance(leaf, Spec) else leaf for leaf in leaves]
        )

    def __str__(self) -> str:
        return _describe_call(self.expected)


def _as_input(value: Any, spec: Spec) -> Any:
    if type(spec) is VariableSpec:
        return value.handle
    if isinstance(value, Spec):
        raise DTypeError("A call takes values. Give Specs to the function's `concrete` method")
    value = as_value(value, spec.dtype)
    is_unchecked = type(value) is Output and common_shape(value.shape, spec.shape) != spec.shape
    if is_unchecked and spec.dtype is not dtypes.resource:
        return ops.EnsureShape(value, spec.shape)
    return value


def _describe_call(arguments: Arguments) -> str:
    texts = [
        f"{name}={describe(value)}" if isinstance(name, str) else describe(value)
        for name, value in arguments.items()
    ]
    return f"({', '.join(texts)})"


class LoadedFunction:
    """A function or signature of a model that was opened with `tfcffi.load`.

    A saved function has one trace, or graph, for each kind of arguments that it was called with
    before it was saved. A call runs the trace that matches its arguments.

    It takes tensors, variables, arrays and Python values, in the structure that the original took,
    and returns tensors. A sparse value is a tuple `(indices, values, dense_shape)`, and a ragged
    one is a tuple `(flat_values, *row_splits)`.

    Attributes:
        name: The attribute or signature key that it was saved under.
    """

    def __init__(
        self,
        name: str,
        read_traces: Callable[[], list[SavedTrace]],
        held: Sequence[Variable],
        is_polymorphic: bool = False,
    ) -> None:
        self.name, self._read_traces, self._held = name, read_traces, held
        # The traces of any other function are only ways to call it, and the first takes all inputs.
        self._is_polymorphic = is_polymorphic

    @functools.cached_property
    def _traces(self) -> list[SavedTrace]:
        return self._read_traces()

    @property
    def inputs(self) -> Arguments:
        """The arguments of the first saved trace by name, with a `Spec` in place of each tensor."""
        return dict(self._first_trace().expected)

    @property
    def outputs(self) -> Any:
        """The results of the first saved trace, with a `Spec` in place of each tensor.

        For a signature, this is a dict by output name.
        """
        return nest.map_leaves(lambda leaf: leaf, self._first_trace().results)

    def _first_trace(self) -> SavedTrace:
        if not self._traces:
            raise InvalidArgumentError(f"{self.name!r} has no specs. {self._describe_traces()}")
        return self._traces[0]

    def _choose(
        self, arguments: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[SavedTrace, list[tuple[Any, Spec]]]:
        # A trace that takes the values as they are comes before one that has to convert them.
        for converts in False, True:
            for saved in self._traces:
                if (inputs := saved.match(arguments, named, converts)) is not None:
                    return saved, inputs
        given = _describe_call({**dict(enumerate(arguments)), **named})  # type: ignore[dict-item]
        raise InvalidArgumentError(
            f"No saved trace of {self.name!r} takes {given}. {self._describe_traces()}"
        )

    def _describe_traces(self) -> str:
        if not self._traces:
            return "It was saved with no trace, because nothing had called it"
        return "\n  ".join(["Its traces take:", *dict.fromkeys(map(str, self._traces))])

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Run the trace that matches the arguments, and return its results.

        Inside a traced function or a `Graph`, the call is added to that graph.

        Raises:
            InvalidArgumentError: No trace fits the arguments. The message lists those that exist.
        """
        saved, inputs = self._choose(arguments, named)
        return saved.call(inputs)

    def concrete(self, /, *arguments: Any, **named: Any) -> ConcreteFunction:
        """Return one trace as a Function, without running it.

        Args:
            *arguments: Example arguments, which select the trace. A `Spec` may replace any tensor.
                A function with only one trace, such as a signature, needs no arguments.
            **named: Example keyword arguments.

        Returns:
            A `Function` whose inputs are the tensors among the arguments, as a flat list.

        Raises:
            InvalidArgumentError: No trace matches the arguments, or the function has several traces
                and no arguments were given.

        Example:
            >>> double = tfc.function(lambda x: x * 2, signature=[tfc.Spec((None,))])
            >>> net = tfc.load(tfc.SavedModel.export("double", double))
            >>> net.signatures["serving_default"].concrete().inputs
            [Spec((None,), float32, name='x')]
        """
        if arguments or named or not self._traces:
            saved, inputs = self._choose(arguments, named)
        elif self._is_polymorphic and len(self._traces) > 1:
            raise InvalidArgumentError(
                f"Give `concrete` arguments that choose a trace of {self.name!r}. "
                + self._describe_traces()
            )
        else:
            saved = self._traces[0]
            leaves = nest.flatten(saved.expected)[0]
            inputs = [(leaf, leaf) for leaf in leaves if isinstance(leaf, Spec)]
        leaves, structure = nest.flatten(saved.expected)
        names = [
            leaf.name or name
            for name, leaf in zip(nest.names(structure, "input"), leaves, strict=True)
            if isinstance(leaf, Spec)
        ]
        specs = [spec.named(name) for (_, spec), name in zip(inputs, names, strict=True)]
        is_tensor = [type(spec) is not VariableSpec for _, spec in inputs]

        def call(*placeholders: Output) -> Any:
            supply = iter(placeholders)
            return saved.call(
                [
                    (next(supply) if is_input else value, spec)
                    for (value, spec), is_input in zip(inputs, is_tensor, strict=True)
                ]
            )

        taken = [spec for spec, is_input in zip(specs, is_tensor, strict=True) if is_input]
        return trace(call, taken, self.name)

    def held_variables(self) -> Sequence[Variable]:
        """Return the variables that its traces capture.

        :meta private:
        """
        return self._held

    def __repr__(self) -> str:
        calls = " or ".join(dict.fromkeys(map(str, self._traces))) or " with no trace"
        return f"<loaded function {self.name}{calls}>"
