"""Adam, and Adam with decoupled weight decay."""

from collections.abc import Callable, Sequence

from tfcffi import ops
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.errors import InvalidArgumentError
from tfcffi.optimizers.optimizer import LearningRate, Nested, Optimizer, Parameter, non_negative

_ADAM = Op("ResourceApplyAdam", use_locking=True)


class Adam(Optimizer):
    """The Adam optimizer.

    It keeps moving averages of each gradient and of its square. A step follows the first average,
    divided by the square root of the second.

    Args:
        variables: The variables to train: one, or any nesting of lists, tuples, dicts and
            dataclasses.
        learning_rate: A number, a Variable, or a schedule. A schedule is a function that takes the
            number of steps so far as an int64 tensor, and returns the rate.
        beta_1: The decay rate of the moving average of the gradient.
        beta_2: The decay rate of the moving average of the squared gradient.
        epsilon: A small number that is added to the denominator, to avoid dividing by zero.
        clip_norm: If the global norm of all the gradients is above this, scale them down to it.
        clip_value: Clip each element of each gradient to this magnitude, before `clip_norm`.
        lazy: The embedding tables, among `variables`, that get sparse updates. A step skips each
            row whose gradient is zero, so its cost depends on the batch and not on the table's
            size.

    Raises:
        DTypeError: An item of `variables` is not a Variable with a real floating-point dtype.
        InvalidArgumentError: There are no variables, or a setting is outside its range.
        FailedPreconditionError: It is created inside a traced function or a `Graph`.

    Example:
        >>> w = tfc.Variable([1.0, 1.0])
        >>> adam = tfc.optimizers.Adam(w, learning_rate=0.1)
        >>> adam.apply([500.0, -2.0])
        >>> w.numpy().round(3)
        array([0.9, 1.1], dtype=float32)
    """

    def __init__(
        self,
        variables: Nested,
        learning_rate: LearningRate = 1e-3,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        lazy: Nested = (),
    ) -> None:
        if not epsilon > 0:  # An element whose gradient is zero would become NaN.
            raise InvalidArgumentError(f"`epsilon` must be positive, got {epsilon}")
        betas = non_negative(beta_1, "beta_1", below=1), non_negative(beta_2, "beta_2", below=1)
        self._constants = *betas, float(epsilon)
        super().__init__(variables, learning_rate, ["m", "v"], clip_norm, clip_value, lazy)

    def _coefficients(self, rate: Tensor) -> Sequence[Tensor]:
        beta_1, beta_2, epsilon = (as_value(c, rate.dtype, like=rate) for c in self._constants)
        step = ops.Cast(self.step.read(), rate.dtype)
        return ops.Pow(beta_1, step), ops.Pow(beta_2, step), rate, beta_1, beta_2, epsilon

    def _apply_kernel(
        self, parameter: Parameter, gradient: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        m, v = parameter.slots
        inputs = parameter.variable.handle, m.handle, v.handle, *coefficients[:6], gradient
        current_scope().apply(_ADAM, inputs)  # `apply` has checked what the op's guards do.

    def _increments(
        self,
        parameter: Parameter,
        gradient: Tensor,
        read: Callable[[Variable], Tensor],
        coefficients: Sequence[Tensor],
    ) -> list[Tensor]:
        power_1, power_2, rate, beta_1, beta_2, epsilon = coefficients[:6]
        m, v = map(read, parameter.slots)
        to_m, to_v = (gradient - m) * (1 - beta_1), (ops.Square(gradient) - v) * (1 - beta_2)
        corrected_rate = rate * ops.Sqrt(1 - power_2) / (1 - power_1)
        return [(m + to_m) * -corrected_rate / (ops.Sqrt(v + to_v) + epsilon), to_m, to_v]


class AdamW(Adam):
    """The Adam optimizer with decoupled weight decay.

    Before each Adam step, it subtracts `learning_rate * weight_decay * variable` from each
    variable.

    Args:
        variables: The variables to train: one, or any nesting of lists, tuples, dicts and
            dataclasses.
        learning_rate: A number, a Variable, or a schedule. A schedule is a function that takes the
            number of steps so far as an int64 tensor, and returns the rate.
        weight_decay: How strongly the variables are pulled towards zero.
        no_decay: The variables to exempt from weight decay, such as biases.
        beta_1: The decay rate of the moving average of the gradient.
        beta_2: The decay rate of the moving average of the squared gradient.
        epsilon: A small number that is added to the denominator, to avoid dividing by zero.
        clip_norm: If the global norm of all the gradients is above this, scale them down to it.
        clip_value: Clip each element of each gradient to this magnitude, before `clip_norm`.
        lazy: The embedding tables, among `variables`, that get sparse updates. A step skips each
            row whose gradient is zero, so its cost depends on the batch and not on the table's
            size. A skipped row does not decay either.

    Raises:
        DTypeError: An item of `variables` is not a Variable with a real floating-point dtype.
        InvalidArgumentError: There are no variables, or a setting is outside its range.
        FailedPreconditionError: It is created inside a traced function or a `Graph`.

    Example:
        >>> w, bias = tfc.Variable(8.0), tfc.Variable(8.0)
        >>> adamw = tfc.optimizers.AdamW([w, bias], 0.5, weight_decay=0.5, no_decay=[bias])
        >>> adamw.apply([0.0, 0.0])
        >>> w.item(), bias.item()
        (6.0, 8.0)
    """

    def __init__(
        self,
        variables: Nested,
        learning_rate: LearningRate = 1e-3,
        *,
        weight_decay: float = 0.004,
        no_decay: Nested = (),
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        lazy: Nested = (),
    ) -> None:
        self._weight_decay = non_negative(weight_decay, "weight_decay")
        super().__init__(
            variables,
            learning_rate,
            beta_1=beta_1,
            beta_2=beta_2,
            epsilon=epsilon,
            clip_norm=clip_norm,
            clip_value=clip_value,
            lazy=lazy,
        )
        self._undecayed = self._subset(no_decay, "no_decay")

    def _coefficients(self, rate: Tensor) -> Sequence[Tensor]:
        return *super()._coefficients(rate), ops.Mul(rate, self._weight_decay)

    def _apply_kernel(
        self, parameter: Parameter, gradient: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        variable = parameter.variable
        if variable not in self._undecayed:
            # The product is a temporary, so the variable's buffer can be updated in place.
            variable.assign_sub(ops.Mul(variable.read(), coefficients[-1]))
        super()._apply_kernel(parameter, gradient, coefficients)

    def _increments(
        self,
        parameter: Parameter,
        gradient: Tensor,
        read: Callable[[Variable], Tensor],
        coefficients: Sequence[Tensor],
    ) -> list[Tensor]:
        increments = super()._increments(parameter, gradient, read, coefficients)
        if parameter.variable not in self._undecayed:
            increments[0] -= read(parameter.variable) * coefficients[-1]
        return increments
