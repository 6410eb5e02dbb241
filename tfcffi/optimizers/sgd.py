"""Stochastic gradient descent."""

from collections.abc import Callable, Sequence

from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import current_scope
from tfcffi.dispatch.values import as_value
from tfcffi.eager.tensor import Tensor
from tfcffi.eager.variable import Variable
from tfcffi.optimizers.optimizer import LearningRate, Nested, Optimizer, Parameter, non_negative


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    A step computes `velocity = momentum * velocity - learning_rate * gradient`, and then
    `variable += velocity`. Without momentum, the gradient of an embedding lookup updates only the
    rows that were looked up.

    Args:
        variables: The variables to train: one, or any nesting of lists, tuples, dicts and
            dataclasses.
        learning_rate: A number, a Variable, or a schedule. A schedule is a function that takes the
            number of steps so far as an int64 tensor, and returns the rate.
        momentum: The fraction of the velocity that each step keeps. 0 gives plain gradient descent.
        nesterov: Whether to use Nesterov momentum.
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
        >>> w = tfc.Variable(0.0)
        >>> sgd = tfc.optimizers.SGD(w, learning_rate=1.0, momentum=0.5)
        >>> sgd.apply(1.0)
        >>> sgd.apply(1.0)
        >>> w.item()
        -2.5
    """

    def __init__(
        self,
        variables: Nested,
        learning_rate: LearningRate = 0.01,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        lazy: Nested = (),
    ) -> None:
        self._momentum, self._nesterov = non_negative(momentum, "momentum", below=1), nesterov
        self._kernel = (
            Op("ResourceApplyKerasMomentum", use_locking=True, use_nesterov=nesterov)
            if momentum
            else Op("ResourceApplyGradientDescent", use_locking=True)
        )
        slot_names = ["velocity"] if momentum else []
        super().__init__(variables, learning_rate, slot_names, clip_norm, clip_value, lazy)

    def _coefficients(self, rate: Tensor) -> Sequence[Tensor]:
        return rate, as_value(self._momentum, rate.dtype, like=rate)

    def _apply_kernel(
        self, parameter: Parameter, gradient: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        handle, (rate, momentum) = parameter.variable.handle, coefficients
        inputs = [handle, rate, gradient]
        if parameter.slots:
            inputs = [handle, parameter.slots[0].handle, rate, gradient, momentum]
        current_scope().apply(self._kernel, inputs)  # `apply` has checked what the op's guards do.

    def _increments(
        self,
        parameter: Parameter,
        gradient: Tensor,
        read: Callable[[Variable], Tensor],
        coefficients: Sequence[Tensor],
    ) -> list[Tensor]:
        rate, momentum = coefficients
        descent = gradient * -rate
        if not parameter.slots:
            return [descent]
        previous = read(parameter.slots[0])
        velocity = previous * momentum + descent
        return [velocity * momentum + descent if self._nesterov else velocity, velocity - previous]
