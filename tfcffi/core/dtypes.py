"""Element types, and their NumPy equivalents."""

import functools
import importlib
from typing import Any, Literal, TypeAlias

import numpy as np

from tfcffi.errors import DTypeError

Category: TypeAlias = Literal[
    "bool", "signed", "unsigned", "float", "complex", "quantized", "string", "opaque"
]
DTypeLike: TypeAlias = Any
"""A DType, or a NumPy dtype, scalar type or name, or TensorFlow's own DType."""

# TF1 graphs mark a mutable reference by adding this to the dtype's number.
REFERENCE_OFFSET = 100

_by_number: dict[int, "DType"] = {}
_by_alias: dict[object, "DType"] = {}


class DType:
    """The type of a tensor's elements, such as `tfcffi.float32`.

    There is one object for each type. It compares equal to its name and to its NumPy dtype, and any
    function that takes a dtype accepts those too.

    Attributes:
        name: Its name, such as "float32".
        number: Its value in TensorFlow's DataType enum.
        is_integer: Whether it is a signed or unsigned integer type.
        is_floating: Whether it is a real floating-point type.
        is_complex: Whether it is a complex type.

    Example:
        >>> dtype = tfc.tensor(1.5).dtype
        >>> dtype, dtype == "float32", dtype == np.float32, dtype.is_floating
        (tfcffi.float32, True, True, True)
    """

    def __init__(self, name: str, number: int, category: Category, storage: str = "") -> None:
        self.name = name
        self.number = number
        self.category = category
        self.is_integer = category in ("signed", "unsigned")
        self.is_floating = category == "float"
        self.is_complex = category == "complex"
        self.is_numeric = category not in ("string", "opaque")
        self._storage = storage or name
        _by_number[number] = _by_alias[name] = self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype of the arrays that `Tensor.numpy()` returns for this type.

        That is `object` for strings, and a plain integer dtype for quantized types.
        """
        if self.category == "opaque":
            raise DTypeError(f"A {self.name} tensor is a handle, and has no NumPy value")
        if self._storage in np.sctypeDict and hasattr(np, self._storage):
            return np.dtype(self._storage)
        # Importing ml_dtypes is slow, so it waits until one of its types is needed.
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), self._storage)
        return np.dtype(scalar)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same as `numpy`. NumPy reads this attribute, so `np.zeros(2, x.dtype)` works."""
        if self.category == "opaque":
            raise AttributeError(f"NumPy has no dtype for {self.name}")
        return self.numpy

    def __eq__(self, other: object) -> bool:
        try:
            return self is as_dtype(other)
        except DTypeError:
            return NotImplemented

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tfcffi.{self.name}"


float32 = DType("float32", 1, "float")
float64 = DType("float64", 2, "float")
int32 = DType("int32", 3, "signed")
uint8 = DType("uint8", 4, "unsigned")
int16 = DType("int16", 5, "signed")
int8 = DType("int8", 6, "signed")
string = DType("string", 7, "string", "object_")
complex64 = DType("complex64", 8, "complex")
int64 = DType("int64", 9, "signed")
bool_ = DType("bool", 10, "bool")
qint8 = DType("qint8", 11, "quantized", "int8")
quint8 = DType("quint8", 12, "quantized", "uint8")
qint32 = DType("qint32", 13, "quantized", "int32")
bfloat16 = DType("bfloat16", 14, "float")
qint16 = DType("qint16", 15, "quantized", "int16")
quint16 = DType("quint16", 16, "quantized", "uint16")
uint16 = DType("uint16", 17, "unsigned")
complex128 = DType("complex128", 18, "complex")
float16 = DType("float16", 19, "float")
resource = DType("resource", 20, "opaque")
variant = DType("variant", 21, "opaque")
uint32 = DType("uint32", 22, "unsigned")
uint64 = DType("uint64", 23, "unsigned")
float8_e5m2 = DType("float8_e5m2", 24, "float")
float8_e4m3fn = DType("float8_e4m3fn", 25, "float")
float8_e4m3fnuz = DType("float8_e4m3fnuz", 26, "float")
float8_e4m3b11fnuz = DType("float8_e4m3b11fnuz", 27, "float")
float8_e5m2fnuz = DType("float8_e5m2fnuz", 28, "float")
int4 = DType("int4", 29, "signed")
uint4 = DType("uint4", 30, "unsigned")
int2 = DType("int2", 31, "signed")
uint2 = DType("uint2", 32, "unsigned")
float4_e2m1fn = DType("float4_e2m1fn", 33, "float")

ALL = tuple(_by_number.values())

# Python's own types mean what their values convert to; "float" is also TensorFlow's float32.
_by_alias.update(
    {float: float32, "float": float32, int: int32, complex: complex64, str: string, bytes: string}
)


def from_number(number: int) -> DType:
    """Return the dtype with this TF_DataType number. A reference type gives its base type."""
    try:
        return _by_number[number % REFERENCE_OFFSET]
    except KeyError:
        raise DTypeError(f"{number} is not the number of a dtype that tfcffi knows") from None


@functools.lru_cache(maxsize=256)
def from_numpy(dtype: np.dtype[Any]) -> DType:
    """Return the dtype that holds a NumPy array's values."""
    if dtype.kind in "OSUT":
        return string
    # TensorFlow's Python writes a quantized type as a structure with one field of that name.
    quantized = dtype.names and len(dtype.names) == 1 and dtype.names[0].startswith("q")
    found = _by_alias.get(dtype.names[0] if dtype.names and quantized else dtype.name)
    if found is None:
        raise DTypeError(f"TensorFlow has no dtype for NumPy's {dtype}")
    return found


def as_dtype(value: DTypeLike) -> DType:
    """Return the DType that `value` names."""
    if type(value) is DType:
        return value
    if isinstance(value, str | type) and value in _by_alias:
        return _by_alias[value]
    if hasattr(value, "as_datatype_enum"):
        return from_number(value.as_datatype_enum)
    if not isinstance(value, str | type | np.dtype):
        raise DTypeError(f"Expected a dtype, got {type(value).__name__}")
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{value!r} is not a dtype") from None
    if dtype.kind == "O" and isinstance(value, type) and value not in (object, np.object_):
        raise DTypeError(f"{value!r} is not a dtype")
    return from_numpy(dtype)
