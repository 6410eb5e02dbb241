"""Gives large inputs to the oneDNN kernels that the runtime chooses only inside functions.

They are several times quicker than the plain ones on large inputs, and slower on small ones. They
also check less, so they get only calls that are seen to be valid.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tfcffi.capi import ffi
from tfcffi.core import dtypes
from tfcffi.dispatch.op import Op
from tfcffi.dispatch.scope import Settings
from tfcffi.eager import onednn
from tfcffi.eager.plan import Plan
from tfcffi.eager.tensor import Tensor

_LEAST_ELEMENTS, _MOST_ELEMENTS = 2**17, 2**31 - 1
_MOST_AXES = 5


def _moves_last_axis(op: Op, inputs: Sequence[Tensor]) -> bool:
    """Otherwise the plain kernel copies whole rows, which is quicker still."""
    x, order = inputs
    axes = list(range(len(x.shape)))
    if order.shape != (len(axes),) or order.dtype is not dtypes.int32:
        return False
    return sorted(given := order.tolist()) == axes and given[-1] != axes[-1]


def _pools_images(op: Op, inputs: Sequence[Tensor]) -> bool:
    shape, window, strides = inputs[0].shape, op.attrs["ksize"], op.attrs["strides"]
    return (
        op.attrs["padding"] != b"EXPLICIT"
        and op.attrs.get("data_format", b"NHWC") == b"NHWC"
        and len(shape) == len(window) == len(strides) == 4
        and window[0] == window[-1] == strides[0] == strides[-1] == 1
        and all(0 < each <= size for each, size in zip([*window, *strides], shape * 2, strict=True))
    )


# Its Softmax and MaxPool3D are left out: they turn NaN and infinite inputs into finite results.
_KERNELS: dict[str, tuple[str, Callable[[Op, Sequence[Tensor]], bool]]] = {
    "ConjugateTranspose": ("_MklTranspose", _moves_last_axis),  # The same, on real numbers.
    "MaxPool": ("_MklNativeMaxPool", _pools_images),
    "Transpose": ("_MklTranspose", _moves_last_axis),
}


def by_size(plan: Plan, kinds: Sequence[Any], settings: Settings) -> Any:
    """`plan`, or a stand-in for it if large inputs have a quicker kernel."""
    is_candidate = plan.op.name in _KERNELS and plan.kind and plan.kind.dtype is dtypes.float32
    return _SizedPlan(plan, kinds, settings) if is_candidate else plan


class _SizedPlan:
    kind = None

    def __init__(self, plain: Plan, kinds: Sequence[Any], settings: Settings) -> None:
        self.op, self.executor = plain.op, plain.executor
        self._plain, self._kinds, self._settings = plain, kinds, settings
        self._kernel, self._suits = _KERNELS[self.op.name]

    @functools.cached_property
    def _large(self) -> Plan | None:
        context = self._plain.context
        if not onednn.is_used(context):
            return None
        op = Op(self._kernel, **self.op.attrs, _kernel=onednn.LABEL)
        return Plan(op, self._kinds, context, self._settings)

    def run(self, inputs: Sequence[Tensor], handles: list[int], settings: Settings) -> Any:
        shape = inputs[0].shape
        is_large = (
            _LEAST_ELEMENTS <= math.prod(shape) <= _MOST_ELEMENTS and len(shape) <= _MOST_AXES
        )
        plan = is_large and self._suits(self.op, inputs) and self._large
        # A pooling kernel has a second output, for its own gradient.
        return (plan or self._plain)._execute(inputs, handles, ffi.NULL)[0]
