"""Converts an Arrow column to the NumPy values that an input takes, changing none silently."""

import dataclasses
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfcffi.core import dtypes
from tfcffi.core.conversion import Array, to_array
from tfcffi.core.dtypes import DType
from tfcffi.data.scoring.rows import cell_error
from tfcffi.errors import DTypeError

_TEXT_TYPES = pa.string(), pa.large_string()
_BINARY_TYPES = pa.binary(), pa.large_binary()
# How R, spreadsheets, databases and Python write a number that is missing.
_MISSING_MARKS = "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"
_WITH_EXPONENT = r"^([+-]?\d+)[eE]\+?(\d{1,2})$"
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|gif|bmp)$", re.IGNORECASE)
_NUMBER_WITH_POINT = re.compile(r"\s*[-+]?\d*(\.\d+)+(,\d*)?\s*")
_NUMBER_WITH_COMMA = re.compile(r"\s*[+-]?[\d.]*,[\d.,]+([eE][+-]?\d+)?\s*")


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    """How to read numeric cells.

    Attributes:
        missing: The number that an empty cell stands for. With None, such a cell is an error.
        decimal_comma: Whether text has a comma for its decimal point.
    """

    missing: float | None = None
    decimal_comma: bool = False


def is_text(column: pa.Array) -> bool:
    """Return whether a column holds text."""
    return column.type in _TEXT_TYPES


def is_binary(column: pa.Array) -> bool:
    """Return whether a column holds bytes."""
    return column.type in _BINARY_TYPES


def is_list(column: pa.Array) -> bool:
    """Return whether each cell of a column is a list."""
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _with_float16_decoded(arrow_type: pa.DataType) -> pa.DataType:
    """pyarrow garbles float16 values when it merges the dictionaries of several chunks."""
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        items = _with_float16_decoded(arrow_type.value_type)
        return arrow_type if items == arrow_type.value_type else pa.large_list(items)
    is_affected = pa.types.is_dictionary(arrow_type) and arrow_type.value_type == pa.float16()
    return pa.float16() if is_affected else arrow_type


def plain(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Return a column as one array, without the encodings that only save space."""
    if (decoded := _with_float16_decoded(column.type)) != column.type:
        column = column.cast(decoded)
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_fixed_size_binary(array.type):
        return array.cast(pa.large_binary())
    without_views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return array.cast(without_views.get(array.type, array.type))


def parse_lists(name: str, column: pa.Array) -> pa.Array:
    """Parse text such as "[1, 2]", which is how a CSV file holds a list. Leave other columns."""
    if not is_text(column) or not pc.any(pc.starts_with(column, "[")).as_py():
        return column
    try:
        return pa.array([json.loads(text) if text else None for text in column.to_pylist()])
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise cell_error(name, column, "which is not a list such as [1, 2]") from None


def dense_values(name: str, column: pa.Array, dtype: DType, numbers: NumberFormat) -> Array:
    """Return an array with a first axis for the rows, and another for each level of lists."""
    shape, leaves = [len(column)], column
    while is_list(leaves):
        lengths = pc.unique(pc.list_value_length(leaves)).to_pylist() or [0]
        if None in lengths:
            raise cell_error(name, column, "but the model needs a list there")
        if len(lengths) > 1:
            raise cell_error(name, column, "whose lists differ in length")
        shape.append(lengths[0])
        leaves = leaves.flatten()
    return flat_values(name, leaves, dtype, numbers, column).reshape(shape)


def ragged_values(
    name: str, column: pa.Array, dtype: DType, numbers: NumberFormat
) -> tuple[Array, Array]:
    """Return all the values of a column, and how many each row has. An empty cell has none."""
    cells = column if dtype is dtypes.string else parse_lists(name, column)
    if is_list(cells):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        return flat_values(name, cells.flatten(), dtype, numbers, column), lengths.astype(np.int64)
    if is_text(cells):
        cells = _empty_as_null(cells)
    if numbers.missing is not None and dtype is not dtypes.string:
        return flat_values(name, cells, dtype, numbers, column), np.ones(len(cells), np.int64)
    lengths = cells.is_valid().to_numpy(zero_copy_only=False).astype(np.int64)
    return flat_values(name, cells.drop_null(), dtype, numbers, column), lengths


def flat_values(
    name: str, leaves: pa.Array, dtype: DType, numbers: NumberFormat, column: pa.Array
) -> Array:
    """Convert the innermost values of `column` to a vector of `dtype`."""
    try:
        if dtype is dtypes.string:
            text = leaves if is_binary(leaves) else leaves.cast(pa.large_string())
            text = text.fill_null("") if text.null_count else text
            return text.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
        if pa.types.is_temporal(leaves.type):
            raise DTypeError("A date or a time has no single number")
        if is_text(leaves) or is_binary(leaves) or pa.types.is_decimal(leaves.type):
            leaves = _parse_numbers(leaves.cast(pa.large_string()), dtype, numbers)
        if not leaves.null_count:
            return to_array(leaves.to_numpy(zero_copy_only=False), dtype)[0]
        if numbers.missing is not None:
            values = np.full(len(leaves), to_array(numbers.missing, dtype)[0])
            is_present = leaves.is_valid().to_numpy(zero_copy_only=False)
            present = leaves.drop_null().to_numpy(zero_copy_only=False)
            values[is_present] = to_array(present, dtype)[0]
            return values
        problem = "but the model needs a number. Give one with --missing, or `missing=` in Python"
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, DTypeError):
        problem = f"which is not a value of {dtype}{_advice(leaves, numbers)}"
    raise cell_error(name, column, problem)


def _advice(leaves: pa.Array, numbers: NumberFormat) -> str:
    value: Any = leaves[0].as_py() if len(leaves) else None
    if isinstance(value, str) and not numbers.decimal_comma and _NUMBER_WITH_COMMA.fullmatch(value):
        return ". Pass --decimal-comma if the comma is a decimal point, or else remove it"
    if isinstance(value, str) and numbers.decimal_comma and _NUMBER_WITH_POINT.fullmatch(value):
        return ". With --decimal-comma, a point is refused, as it could separate thousands"
    if isinstance(value, str) and value.strip() in _MISSING_MARKS:
        return ". Give a number for it with --missing, or `missing=` in Python"
    if isinstance(value, str) and "\N{MINUS SIGN}" in value:
        return ". Replace its typographic minus sign (U+2212) with a hyphen"
    if isinstance(value, str) and _IMAGE_NAME.search(value):
        return ". Files that a table names are not opened, so score the images' folder instead"
    return ""


def _empty_as_null(text: pa.Array) -> pa.Array:
    if pc.min(pc.binary_length(text)).as_py():
        return text
    return pc.if_else(pc.equal(text, ""), None, text)


def _without_exponent(text: str) -> str:
    """Spell out an integer such as 1e+05, which is how R writes a round one."""
    match = re.match(_WITH_EXPONENT, text)
    return str(int(match[1]) * 10 ** int(match[2])) if match else text


def _parse_numbers(text: pa.Array, dtype: DType, numbers: NumberFormat) -> pa.Array:
    text = _empty_as_null(pc.utf8_trim_whitespace(text))
    if numbers.missing is not None:
        text = pc.if_else(pc.is_in(text, pa.array(_MISSING_MARKS)), None, text)
    if numbers.decimal_comma:
        if pc.any(pc.match_substring(text, ".")).as_py():
            raise DTypeError("Beside decimal commas, a point may be a thousands separator")
        text = pc.replace_substring(text, ",", ".")
    if dtype is dtypes.bool_:
        return text.cast(pa.bool_())
    if not dtype.is_integer:
        return text.cast(pa.float64())
    # Integers do not go through floats, which would round large identifiers.
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        text = pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0{0,2})?$", r"\1")
        if pc.any(pc.match_substring_regex(text, _WITH_EXPONENT)).as_py():
            text = pa.array([cell and _without_exponent(cell) for cell in text.to_pylist()])
    return text.cast(pa.uint64() if dtype is dtypes.uint64 else pa.int64())
