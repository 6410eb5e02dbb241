"""Make a SciPy function a differentiable op, and use it inside a traced function."""

from typing import Any

import numpy as np
from scipy import special

import tfcffi as tfc


@tfc.define_op(
    "Airy",
    inputs=["x: T"],
    outputs=["value: T", "slope: T"],
    attrs=["T: {float, double}"],
    shape=lambda x: [x, x],
)
def airy(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Airy function Ai and its derivative, which TensorFlow lacks."""
    return special.airy(x)[:2]


@tfc.register_gradient("Airy")
def airy_gradient(op: Any, d_value: tfc.Tensor | None, d_slope: tfc.Tensor | None) -> tfc.Tensor:
    [x], [value, slope] = op.inputs, op.outputs
    # Ai'' = x Ai. An output that the result does not depend on has no gradient.
    pairs = [(d_value, slope), (d_slope, x * value)]
    return sum(upstream * local for upstream, local in pairs if upstream is not None)


position = tfc.Variable(np.float64(0))


@tfc.function
def climb() -> tfc.Tensor:
    with tfc.GradientTape() as tape:
        height = airy(position).value
    position.assign_add(tape.gradient(height, position))
    return height


for _ in range(40):
    height = climb()
print(f"Ai peaks at x = {position.item():.6f}, where it is {height.item():.6f}")
print(f"SciPy puts that peak at {special.ai_zeros(1)[1][0]:.6f}")
