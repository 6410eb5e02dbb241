"""What certain kernels assume without checking, so that a mistake would abort the process.

tools/fuzz.py finds these. Shapes and values that are not known yet pass, and
graph/safeguards.py checks them in the run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcffi.capi.library import release
from tfcffi.core import dtypes
from tfcffi.core.conversion import SEQUENCES, Nested
from tfcffi.core.shapes import compatible
from tfcffi.dispatch.values import Operand, natural_dtype
from tfcffi.errors import InvalidArgumentError

# The rank of each input in order: a number, a least number with "+", or "." for any.
_RANKS = {
    "AvgPool": "4",
    "AvgPool3D": "5",
    "BlockLSTM BlockLSTMV2": "0 3 2 2 2 1 1 1 1",
    "Conv": "3+ 3+",
    "Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter": "4 1 4",
    "Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput": "1 4 4",
    "Conv3DBackpropFilterV2": "5 1 5",
    "Conv3DBackpropInputV2": "1 5 5",
    "DeserializeIterator": "0 1",
    "FusedPadConv2D": "4 2 4",
    "FusedResizeAndPadConv2D": "4 1 2 4",
    "LRNGrad": "4 4 4",
    "LSTMBlockCell": "2 2 2 2 1 1 1 1",
    "LSTMBlockCellGrad": "2 2 2 2 1 1 1 1 2 2 2 2 2 2 2 2",
    "MultiDeviceIteratorGetNextFromShard MultiDeviceIteratorInit": "0 0 0",
    "ParseExample": "1 1 0 0",
    "QuantizedInstanceNorm": "4 0 0",
    "RaggedGather": "1 1+",
    "RaggedTensorToVariantGradient": ". 1 1",
    "RequantizePerChannel": "4 1 1 0 0",
    "ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub "
    "ResourceScatterNdUpdate": "0 1+",
    "ScatterNdNonAliasingAdd": "1+ 1+",
    "TensorListConcatV2": "0 . 1",
    "TensorListGetItem": "0 0",
    "UnbatchGrad": "1+ 2 1+ 0",
}
if release() < (2, 22):
    _RANKS |= {
        "AvgPoolGrad": "1 4",
        "Conv2D DepthwiseConv2dNative": "4 4",
        "Conv3D": "5 5",
        "Unbatch": "1+ 2 0",
        "FakeQuantWithMinMaxVarsPerChannel": "1+ 1 1",
        "FakeQuantWithMinMaxVarsPerChannelGradient": "1+ 1+ 1 1",
    }


class Call:
    """An op's attrs by name, and what is known of its inputs by position."""

    def __init__(self, op: Any, inputs: Sequence[Any]) -> None:
        self.op, self.inputs = op, inputs

    def __getitem__(self, attr: str) -> Any:
        return self.op.attrs.get(attr, self.op.schema.defaults.get(attr))

    def dtype(self, position: int) -> Any:
        value = self.inputs[position]
        return value.dtype if isinstance(value, Operand) else natural_dtype(value)[0]

    def shapes(self, position: int) -> list[Any]:
        """The known shapes of an input, or of the items of a list input."""
        argument, value = self.op.schema.inputs[position], self.inputs[position]
        items = value if argument.is_list and isinstance(value, SEQUENCES) else [value]
        return [shape for item in items if (shape := _shape(item, argument.dtype)) is not None]

    def ranks(self, position: int) -> list[int]:
        return list(map(len, self.shapes(position)))

    def values(self, position: int) -> list[Any]:
        """An input's elements, or none if it is symbolic."""
        known = []
        for leaf in Nested(self.inputs[position]).leaves:
            if not isinstance(leaf, Operand) or hasattr(leaf, "__dlpack__"):
                known += np.asarray(leaf).ravel().tolist()
        return known


def _shape(value: Any, dtype: dtypes.DType | None) -> Any:
    if dtype is dtypes.resource:
        value = getattr(value, "handle", value)
    nested = Nested(value)
    first = nested.leaves[0] if nested.leaves else 0
    rest = first.shape if isinstance(first, Operand) else np.shape(first)
    return None if rest is None else nested.shape + rest


def _has_windows(length: int, other: str = "dilations") -> Callable[[Call], bool]:
    return lambda call: all(
        len(call[name] or ()) == length and min(call[name]) > 0 for name in ("strides", other)
    )


def _batches_agree(call: Call) -> bool:
    count, shape = call["batch_dims"], variable_layout(call.inputs[0])[1]
    if not count or shape is None:
        return True
    batches = [indices[:count] for indices in call.shapes(1)]
    return 0 < count < len(shape) and all(compatible(each, shape[:count]) for each in batches)


def _is_permutation(call: Call) -> bool:
    if not (values := call.values(1)):
        return True
    (shape,) = call.shapes(1)
    return bool(shape) and bool((np.sort(np.reshape(values, shape)) == np.arange(shape[-1])).all())


def _diagonal_fits(call: Call) -> bool:
    bands = len(set(call.values(2))) > 1
    return all(own >= rank - 1 + bands for rank in call.ranks(0) for own in call.ranks(1))


def _updates_fit(at: int) -> Callable[[Call], bool]:
    return lambda call: all(
        updates >= indices - 1 for indices in call.ranks(at) for updates in call.ranks(at + 1)
    )


_CONDITIONS: list[tuple[str, str, Callable[[Call], bool]]] = [
    (
        "Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNativeBackpropFilter "
        "DepthwiseConv2dNativeBackpropInput",
        "strides and dilations must be 4 positive numbers",
        _has_windows(4),
    ),
    (
        "Conv3DBackpropFilterV2 Conv3DBackpropInputV2",
        "strides and dilations must be 5 positive numbers",
        _has_windows(5),
    ),
    (
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
        "input_sizes cannot be negative",
        lambda call: min(call.values(0), default=0) >= 0,
    ),
    (
        "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
        "filter_sizes cannot be negative",
        lambda call: min(call.values(1), default=0) >= 0,
    ),
    ("AudioSpectrogram", "window_size must be positive", lambda call: call["window_size"] > 0),
    (
        "QuantizeAndDequantizeV3",
        "input_min and input_max must be scalars unless axis is given",
        lambda call: call["axis"] >= 0 or not any(call.ranks(1) + call.ranks(2)),
    ),
    ("MatrixSetDiagV2 MatrixSetDiagV3", "diagonal has too few dimensions", _diagonal_fits),
    ("ScatterNd", "updates has too few dimensions for indices", _updates_fit(0)),
    (
        "Dequantize",
        "min_range and max_range must be vectors if axis is given",
        lambda call: call["axis"] < 0 or all(rank == 1 for rank in call.ranks(1) + call.ranks(2)),
    ),
    ("Conv", "batch_dims cannot be negative", lambda call: call["batch_dims"] >= 0),
    (
        "ConjugateTranspose",
        "x must be numeric",
        lambda call: (call.dtype(0) or dtypes.float32).is_numeric,
    ),
    ("CustomAggregator", "num_bins cannot be negative", lambda call: call["num_bins"] >= 0),
    (
        "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D",
        "fft_length must be positive",
        lambda call: min(call.values(1), default=1) > 0,
    ),
    (
        "ResourceGather",
        "the variable must have the first batch_dims axes of indices, and one more",
        _batches_agree,
    ),
    ("AvgPool", "ksize and strides must be 4 positive numbers", _has_windows(4, "ksize")),
    ("QuantizeAndDequantizeV3", "axis cannot be below -1", lambda call: call["axis"] >= -1),
    (
        "StatefulRandomBinomial",
        "shape must be an int32 tensor or array",
        lambda call: hasattr(call.inputs[2], "dtype") and call.dtype(2) is dtypes.int32,
    ),
    (
        "RaggedGather",
        "OUTPUT_RAGGED_RANK must be the ragged rank of params plus the rank of indices, less one",
        lambda call: all(
            call["OUTPUT_RAGGED_RANK"] == len(call.inputs[0]) + rank - 1 for rank in call.ranks(2)
        ),
    ),
    ("SparseMatrixSparseCholesky", "permutation must hold each row's number once", _is_permutation),
    (
        "TensorListConcatV2",
        "leading_dims cannot be negative",
        lambda call: min(call.values(2), default=0) >= 0,
    ),
]
if release() < (2, 22):
    _CONDITIONS += [
        (
            "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub "
            "TensorScatterUpdate",
            "updates has too few dimensions for indices",
            _updates_fit(1),
        ),
        (
            "UnicodeDecodeWithOffsets",
            "Tsplits must be int64",
            lambda call: call["Tsplits"] is dtypes.int64,
        ),
    ]


def made_with(handle: Any) -> dict[str, Any]:
    """The attrs of the op that made a resource's handle, if that is known."""
    origin = getattr(getattr(handle, "handle", handle), "_origin", None)
    return origin[0].attrs if origin else {}


def variable_layout(variable: Any) -> tuple[Any, Any]:
    """The dtype and shape of a variable or its handle; None where unknown."""
    attrs = made_with(variable)
    return attrs.get("dtype"), attrs.get("shape")


_RANKS_BY_OP = {name: ranks.split() for names, ranks in _RANKS.items() for name in names.split()}
_CONDITIONS_BY_OP: dict[str, list[tuple[str, Callable[[Call], bool]]]] = {}
for _names, _message, _holds in _CONDITIONS:
    for _name in _names.split():
        _CONDITIONS_BY_OP.setdefault(_name, []).append((_message, _holds))

CHECKED_OPS = _RANKS_BY_OP.keys() | _CONDITIONS_BY_OP.keys()


def check(op: Any, inputs: Sequence[Any]) -> None:
    """Raise if the inputs, one for each that the op declares, break its kernel's assumptions."""
    call = Call(op, inputs)
    for position, wanted in enumerate(_RANKS_BY_OP.get(op.name, ())):
        for rank in call.ranks(position) if wanted != "." else ():
            if rank < int(wanted[0]) or (rank > int(wanted[0]) and len(wanted) == 1):
                name = op.schema.parameter(op.schema.inputs[position].name)
                raise InvalidArgumentError(
                    f"Input {name!r} must have rank {wanted.replace('+', ' or more')}, got {rank}"
                )
    for message, holds in _CONDITIONS_BY_OP.get(op.name, ()):
        if not holds(call):
            raise InvalidArgumentError(message)
