"""What all optimizers share: their state, the learning rate, and the course of one step.

Each algorithm is given in two forms. The runtime's fused kernel updates a whole variable of float32
or float64. The same formula in plain ops serves where there is no such kernel: for some rows of a
table, and for 16-bit variables, whose slots are float32.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tfcffi import ops
from tfcffi.array.operators import Operators
from tfcffi.array.promotion import cast
from tfcffi.core import dtypes
from tfcffi.core.dtypes import DType
from tfcffi.dispatch import scope
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import DTypeError, FailedPreconditionError, InvalidArgumentError
from tfcffi.graph import nest
from tfcffi.graph.operation import Output
from tfcffi.optimizers import gradients as gradient_steps
from tfcffi.optimizers.gradients import COMPUTE_DTYPES, Gradient
from tfcffi.tracing.control_flow import cond

Nested: TypeAlias = Any
"""A value, or values in nested lists, tuples, dicts and dataclasses."""
LearningRate: TypeAlias = float | Variable | Callable[[Tensor], Tensor | float]
"""A number, a variable that holds one, or a function of the number of steps taken."""

# What to write in place of the attributes of Keras's optimizers.
_SPELLINGS = {
    "apply_gradients": "apply(gradients)",
    "iterations": "step",
    "lr": "learning_rate",
    "variables": "state",
}


class Parameter(NamedTuple):
    """A variable that is being trained, with the slots in which the optimizer keeps its history."""

    name: str
    variable: Variable
    slots: tuple[Variable, ...]
    is_lazy: bool


class Optimizer(abc.ABC):
    """The base class of `SGD`, `Adam` and `AdamW`, with the methods that they share.

    Create one of those with the variables to train, and call `apply` with their gradients on each
    step.
    """

    def __init__(
        self,
        variables: Nested,
        learning_rate: LearningRate,
        slot_names: Sequence[str],
        clip_norm: float | None,
        clip_value: float | None,
        lazy: Nested,
    ) -> None:
        if not scope.current_scope().is_eager:
            raise FailedPreconditionError(
                "An optimizer cannot be created inside a trace or Graph; create it outside"
            )
        for name, limit in ("clip_norm", clip_norm), ("clip_value", clip_value):
            if limit is not None and not 0 < limit < math.inf:
                raise InvalidArgumentError(f"`{name}` must be positive and finite, got {limit}")
        self._clip_norm, self._clip_value, self._slot_names = clip_norm, clip_value, slot_names
        leaves, self._structure = nest.flatten(variables)
        names = nest.names(self._structure, "variable")
        _require_trainable(leaves, names)
        self._trained = set(leaves)
        lazy_tables = self._subset(lazy, "lazy")
        # A variable that is listed twice, as tied weights are, has one Parameter.
        by_variable: dict[Variable, Parameter] = {}
        for name, variable in zip(names, leaves, strict=True):
            if variable not in by_variable:
                slots = tuple(_new_slot(variable) for _ in slot_names)
                by_variable[variable] = Parameter(name, variable, slots, variable in lazy_tables)
        self._parameters = [by_variable[variable] for variable in leaves]
        self._learning_rate: Variable | Callable[[Tensor], Tensor | float]
        with scope.using(scope.changed_scope(context=leaves[0].context)):
            self._step = Variable(0, dtypes.int64, trainable=False)
            if isinstance(learning_rate, Variable) or callable(learning_rate):
                self._learning_rate = learning_rate
            else:
                rate = non_negative(learning_rate, "learning_rate")
                self._learning_rate = Variable(rate, dtypes.float64, trainable=False)

    def __setattr__(self, name: str, value: object) -> None:
        # An assignment such as `optimizer.lr = 0.1` would otherwise be accepted and ignored.
        if not (name.startswith("_") or name == "learning_rate"):
            raise AttributeError(
                f"An optimizer's {name!r} cannot be set. Only `learning_rate` can; "
                "pass other settings when you create it"
            )
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

        def __getattr__(self, name: str) -> object:
            advice = f". Use `{_SPELLINGS[name]}`" if name in _SPELLINGS else ""
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{advice}")

    @property
    def step(self) -> Variable:
        """An int64 variable that counts the calls of `apply`."""
        return self._step

    def _subset(self, variables: Nested, argument: str) -> set[Variable]:
        """Return some of the trained variables, which were given as `argument`."""
        leaves = nest.flatten(variables)[0]
        if not all(isinstance(leaf, Variable) and leaf in self._trained for leaf in leaves):
            raise InvalidArgumentError(f"`{argument}` takes a list of some of the `variables`")
        return set(leaves)

    @property
    def learning_rate(self) -> Variable | Tensor:
        """The learning rate of the next step.

        You can assign a number to it. Traced functions use the new rate without being traced again.
        """
        source = self._learning_rate
        if isinstance(source, Variable):
            return source
        rate: Tensor = as_value(source(self.step.read()), dtypes.float64, like=self.step.handle)
        return rate

    @learning_rate.setter
    def learning_rate(self, rate: float | Variable | Tensor) -> None:
        source = self._learning_rate
        if not isinstance(source, Variable):
            raise FailedPreconditionError("The learning rate follows a schedule, and cannot be set")
        if callable(rate):
            raise DTypeError("Pass a schedule as `learning_rate` when you create the optimizer")
        if isinstance(rate, Operators):
            source.assign(rate.astype(source.dtype))
        else:
            source.assign(non_negative(rate, "learning_rate"))

    @property
    def state(self) -> dict[str, Nested]:
        """The optimizer's own variables, for `Checkpoint.save` and `Checkpoint.restore`.

        These are the step count, the learning rate unless it follows a schedule, and the slots,
        such as Adam's moving averages. Each kind of slot has the same structure as the trained
        variables. The trained variables are not included, so save them beside this.
        """
        state: dict[str, Nested] = {"step": self.step}
        if isinstance(self._learning_rate, Variable):
            state["learning_rate"] = self._learning_rate
        for position, name in enumerate(self._slot_names):
            slots = [parameter.slots[position] for parameter in self._parameters]
            state[name] = nest.pack(self._structure, slots)
        return state

    def apply(self, gradients: Nested) -> None:
        """Update the variables by one step. This works eagerly and inside a traced function.

        Args:
            gradients: The gradients, in the same structure as the variables. A variable whose
                gradient is None is left unchanged. One that is listed twice is updated once, with
                its first gradient.

        Raises:
            InvalidArgumentError: The structure or a shape differs from that of the variables, or
                every gradient is None.
            DTypeError: A gradient's dtype is not that of its variable.

        Example:
            >>> weights = {"w": tfc.Variable(3.0)}
            >>> sgd = tfc.optimizers.SGD(weights, learning_rate=0.25)
            >>> with tfc.GradientTape() as tape:
            ...     loss = weights["w"] ** 2
            >>> sgd.apply(tape.gradient(loss, weights))
            >>> weights["w"].item()
            1.5
        """
        parameters, checked = self._checked(gradients)
        if self._clip_value is not None:
            checked = gradient_steps.clip_by_value(checked, self._clip_value)
        if self._clip_norm is not None:
            checked = gradient_steps.clip_by_global_norm(checked, self._clip_norm)
        rate = as_value(self.learning_rate)
        if rate.shape not in ((), None):
            raise InvalidArgumentError(f"A learning rate is a scalar, got shape {rate.shape}")
        self.step.assign_add(1)
        by_dtype: dict[DType, Sequence[Tensor]] = {}
        for parameter, gradient in zip(parameters, checked, strict=True):
            dtype = gradient.values.dtype
            if dtype not in by_dtype:
                by_dtype[dtype] = self._coefficients(cast(rate, dtype))
            is_whole = gradient.indices is None and not parameter.is_lazy
            if is_whole and parameter.variable.dtype is dtype:
                self._apply_kernel(parameter, gradient.values, by_dtype[dtype])
            else:
                self._apply_formula(parameter, gradient, by_dtype[dtype])

    def _checked(self, gradients: Nested) -> tuple[list[Parameter], list[Gradient]]:
        """Check every gradient before any variable changes, and drop those that are None."""
        if isinstance(gradients, zip):
            raise InvalidArgumentError("`apply` takes the gradients alone, without their variables")
        leaves = nest.flatten_as(self._structure, gradients, "The gradients")
        parameters: dict[int, Parameter] = {}
        checked = []
        for parameter, gradient in zip(self._parameters, leaves, strict=True):
            if gradient is not None and id(parameter) not in parameters:
                parameters[id(parameter)] = parameter
                # Without slots, a row whose gradient is zero would not change anyway.
                wants_rows = parameter.is_lazy or not parameter.slots
                checked.append(
                    gradient_steps.checked(gradient, parameter.variable, parameter.name, wants_rows)
                )
        if not checked:
            raise InvalidArgumentError(
                "Every gradient is None. Compute the loss from the variables under the tape"
            )
        return list(parameters.values()), checked

    def _apply_formula(
        self, parameter: Parameter, gradient: Gradient, coefficients: Sequence[Tensor]
    ) -> None:
        values, indices, rest = gradient
        targets = parameter.variable, *parameter.slots

        def read(target: Variable) -> Tensor:
            rows: Tensor = target.read() if indices is None else target.gather_rows(indices)
            return rows.astype(values.dtype)

        increments = self._increments(parameter, values, read, coefficients)
        if parameter.is_lazy:
            # Going by values gives one answer, whether or not the gradient arrives as rows.
            row_axes = tuple(range(1, len(parameter.variable.shape)))
            is_used = ops.Any(ops.NotEqual(values, 0.0), row_axes, True)
            increments = [ops.SelectV2(is_used, increment, 0.0) for increment in increments]
        for target, increment in zip(targets, increments, strict=True):
            if indices is None:
                target.assign_add(cast(increment, target.dtype))
            else:
                places = ops.ExpandDims(indices, 1)
                ops.ResourceScatterNdAdd(target, places, cast(increment, target.dtype))
        if indices is not None and rest is not None:
            if not parameter.is_lazy:
                # It has no slots, so only the learning rate is left to apply.
                (rest,) = self._increments(parameter, rest, read, coefficients)
            _spread_nan(targets, indices, rest)

    @abc.abstractmethod
    def _coefficients(self, rate: Tensor) -> Sequence[Tensor]:
        """Return the scalars that every variable of the dtype of `rate` needs in this step."""

    @abc.abstractmethod
    def _apply_kernel(
        self, parameter: Parameter, gradient: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        """Update a whole variable and its slots by the runtime's fused kernel."""

    @abc.abstractmethod
    def _increments(
        self,
        parameter: Parameter,
        gradient: Tensor,
        read: Callable[[Variable], Tensor],
        coefficients: Sequence[Tensor],
    ) -> list[Tensor]:
        """Return what to add to the variable and to each slot. `read` gives their matching rows."""


def non_negative(value: float, name: str, below: float = math.inf) -> float:
    """Return a hyperparameter as a float, or raise if it is outside its range."""
    if not 0 <= float(value) < below:
        raise InvalidArgumentError(f"`{name}` must be at least 0 and below {below}, got {value}")
    return float(value)


def _require_trainable(variables: list[object], names: list[str]) -> None:
    if not variables:
        raise InvalidArgumentError("An optimizer needs at least one variable")
    for name, variable in zip(names, variables, strict=True):
        if not isinstance(variable, Variable):
            is_model = hasattr(variable, "trainable_variables")
            raise DTypeError(
                "An optimizer takes Variables in nested lists, tuples, dicts and dataclasses, "
                f"but {name} is a {type(variable).__name__}"
                + (". For a loaded model, pass its `trainable_variables`" if is_model else "")
            )
        if variable.dtype not in COMPUTE_DTYPES:
            raise DTypeError(f"Only real floats can be trained, but {name} is {variable.dtype}")


def _new_slot(variable: Variable) -> Variable:
    """Return a variable of zeros that lives beside this one."""
    with scope.using(scope.changed_scope(context=variable.context)):
        zeros = ops.Fill(variable.shape, as_value(0, COMPUTE_DTYPES[variable.dtype]))
        return Variable(zeros, device=variable.device, trainable=False)


def _spread_nan(targets: Sequence[Variable], indices: Tensor, rest: Tensor) -> None:
    """If `rest` is NaN, add it to every row but those at `indices`, as a dense update would."""

    def spread() -> None:
        for target in targets:
            filled = ops.Fill(target.shape, cast(rest, target.dtype))
            zeros = ops.ZerosLike(ops.GatherV2(filled, indices, 0))
            target.assign_add(ops.TensorScatterUpdate(filled, ops.ExpandDims(indices, 1), zeros))

    known = rest.constant_value() if isinstance(rest, Output) else rest.item()
    if known is None:
        cond(ops.IsNan(rest), spread, lambda: None)
    elif known != 0:
        spread()
