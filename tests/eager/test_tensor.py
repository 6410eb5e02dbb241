import contextlib
import copy
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_same

import tfcffi as tfc
from tfcffi import errors, ops
from tfcffi.capi import lib
from tfcffi.core import dtypes

NUMERIC = [each for each in dtypes.ALL if each.is_numeric and lib.TF_DataTypeSize(each.number)]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3)


def at_offset(array, offset):
    """A copy of `array` that starts this many bytes past a 64-byte boundary."""
    memory = np.empty(array.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    placed = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    placed[...] = array
    return placed


LAYOUTS = {
    "C": lambda a: a,
    "Fortran": lambda a: a.copy("F"),
    "strided": lambda a: np.stack([a, a], -1)[..., 1],
    "reversed": lambda a: a[::-1].copy()[::-1] if a.ndim else a,
    "misaligned": lambda a: at_offset(a, 1),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()) if a.dtype.isbuiltin == 1 else a,
}


@st.composite
def bit_patterns(draw, dtype):
    """Arbitrary bytes, so NaN payloads, denormals and -0.0 all come up."""
    shape = draw(SHAPES)
    size = int(np.prod(shape)) * dtype.numpy.itemsize
    raw = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (raw & 1 if dtype is tfc.bool else raw.copy()).view(dtype.numpy).reshape(shape)


@pytest.fixture(scope="module")
def two_cpus():
    return tfc.Context(cpu_devices=2)


def round_trips(value):
    yield value.numpy()
    yield np.asarray(value)
    yield pickle.loads(pickle.dumps(value)).numpy()
    yield ops.Identity(value).numpy()
    yield value.to("CPU:1").to("CPU:0").numpy()


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@given(data=st.data(), layout=st.sampled_from(list(LAYOUTS)), share=st.sampled_from([True, None]))
def test_round_trips_are_bit_exact(two_cpus, dtype, data, layout, share):
    array = data.draw(bit_patterns(dtype))
    with two_cpus.as_default():
        named = dtype if dtype.category == "quantized" else None
        value = tfc.tensor(LAYOUTS[layout](array), named, copy=share)
        assert (value.dtype, value.shape) == (dtype, array.shape)
        results = list(round_trips(value))
        with contextlib.suppress(*[BufferError] * (array.dtype.isbuiltin == 2 or bool(named))):
            results.append(tfc.from_dlpack(value.__dlpack__()).numpy())
    for result in results:
        assert (result.dtype, result.shape) == (array.dtype, array.shape)
        assert result.tobytes() == array.tobytes()


AROUND_INLINE_LIMIT = st.binary(max_size=3) | st.binary(min_size=20, max_size=25)


@given(arrays.arrays(object, SHAPES, elements=AROUND_INLINE_LIMIT), st.booleans())
def test_strings_round_trip(two_cpus, array, transposed):
    array = array.T if transposed else array
    with two_cpus.as_default():
        for result in round_trips(tfc.tensor(array)):
            assert_same(result, array)


def test_strings_keep_nuls_and_any_length():
    items = [b"a\0b", b"a\0", b"", b"x" * 1000, "é\0"]
    assert tfc.tensor(items).tolist() == [*items[:-1], b"\xc3\xa9\0"]
    assert tfc.tensor(np.array(["é", "ab"])).tolist() == [b"\xc3\xa9", b"ab"]
    assert tfc.tensor(["a"] * 20 + [tfc.tensor("b")]).tolist() == [b"a"] * 20 + [b"b"]
    assert tfc.tensor(Path("a/b")).item() == b"a/b"


def test_nan_payloads_and_negative_zero_survive():
    bits = np.array([0x7FC00001, 0xFFA12345, 0x80000000, 1], np.uint32)
    assert_same(ops.Identity(bits.view(np.float32)).numpy().view(np.uint32), bits)
    one = tfc.tensor(1.0)
    assert [np.signbit(float(one * zero)) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1.5, np.float32(1.5)),
        (1, np.int32(1)),
        (2**31, np.int64(2**31)),
        ([1, -(2**40)], np.int64([1, -(2**40)])),
        (True, np.True_),
        (1j, np.complex64(1j)),
        ([1, 2.5], np.float32([1, 2.5])),
        ([True, 2], np.int32([1, 2])),
        ([[], []], np.empty((2, 0), "f4")),
        (range(3), np.int32([0, 1, 2])),
        (np.float64(0.1), np.float64(0.1)),
        ([np.float64(0.1), 1], np.float64([0.1, 1])),
        ([[1, 2], np.int8([3, 4])], np.int8([[1, 2], [3, 4]])),
        (np.array([1, 2], object), np.int32([1, 2])),
        (np.ones(2, ">f4"), np.ones(2, "f4")),
        (memoryview(b"ab"), np.uint8([97, 98])),
    ],
)
def test_values_take_their_natural_dtype(value, expected):
    assert_same(tfc.tensor(value), expected)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (0.1, "float64", np.float64(0.1)),
        (2.0, np.int8, np.int8(2)),
        (2**64 - 1, "uint64", np.uint64(2**64 - 1)),
        ([2**53 + 1, 1.0], "int64", np.int64([2**53 + 1, 1])),
        (10**30, "float32", np.float32(1e30)),
        (np.float64([0.1, np.inf, np.nan]), "float16", np.float16([0.1, np.inf, np.nan])),
        (1 + 0j, float, np.float32(1)),
        ([], "string", np.empty(0, object)),
    ],
)
def test_conversions_that_keep_the_value_are_made(value, dtype, expected):
    assert_same(tfc.tensor(value, dtype), expected)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, "uint8"),
        (-1, "uint64"),
        (np.int64([-1]), "uint64"),
        (np.uint64([2**63]), "int64"),
        (np.float64([2.0**63]), "int64"),
        (1.5, "int32"),
        (float("nan"), "int32"),
        (1e39, None),
        (70000, "float16"),
        (1e6, "float8_e4m3fn"),
        (8, "int4"),
        (2, "bool"),
        (1j, "float32"),
        (2**63, None),
        (np.array([2.0**64], np.float32), "uint64"),
        ("1", "int32"),
        (1, "string"),
        ([1, "a"], None),
        (["a", 1], None),
        (["a"] * 20 + [["b"]], None),
        ([[1], [1, 2]], None),
        ([1, [2]], None),
        ([[1], 2], None),
        (None, None),
        ([1, None], None),
        ({1: 2}, None),
        (np.ma.array([1, 2], mask=[0, 1]), None),
        ([np.ma.array([1, 2], mask=[0, 1])], None),
        (np.array(["2020"], "M8[Y]"), None),
        (np.ones(1, np.longdouble), None),
        (1, "resource"),
        (1, "no such dtype"),
        ("\ud800", None),
    ],
    ids=ascii,
)
def test_conversions_that_would_change_the_value_raise(value, dtype):
    with pytest.raises(ValueError, match=r"\w+ \w+"):
        tfc.tensor(value, dtype)


def outcome(value, dtype):
    try:
        return tfc.tensor(value, dtype).numpy()
    except ValueError as error:
        return type(error)


EDGES = [2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, 2**63, 1e39, 7e4, -0.0, np.nan, np.inf]
LEAVES = [0, 1, 300, 1.0, 0.1, True, False, 1j, "a", b"b", None, np.float64(2), *EDGES]


@pytest.mark.parametrize(
    "dtype", [None, "float16", "float32", "float64", "int32", "int64", "uint64", "bool", "string"]
)
def test_long_lists_convert_as_short_ones_do(dtype):
    for first, last in itertools.product(LEAVES, repeat=2):
        short = outcome([[first, first], (first, last)], dtype)
        long = outcome([[first, first]] * 40 + [(first, last)], dtype)
        if isinstance(short, type):
            assert long is short, (first, last)
        else:
            assert_same(long[-2:], short)
            assert long.shape == (41, 2)


@pytest.mark.parametrize("leaf", [1, 1.5, True, "a", "long" * 10])
@pytest.mark.parametrize("last", [0, 29, 31])
def test_long_ragged_lists_are_refused(leaf, last):
    with pytest.raises(ValueError, match="differ in length"):
        tfc.tensor([[leaf] * 30] * 9 + [[leaf] * last])


@pytest.mark.parametrize("leaf", [1.5, "a"])
def test_ragged_list_with_a_long_first_row_takes_no_memory_for_the_rest(leaf):
    with pytest.raises(ValueError, match="differ in length"):
        tfc.tensor([[leaf] * 200_000] + [[leaf]] * 200_000)


@pytest.mark.parametrize(
    "numbers",
    [range(100), range(7, -500, -3), range(2**31 - 50, 2**31 + 50), range(0, 2**63, 2**57)],
)
def test_long_ranges_equal_their_lists(numbers):
    assert_same(tfc.tensor(numbers), tfc.tensor(list(numbers)).numpy())


@given(st.lists(st.text(max_size=30), max_size=6), st.booleans(), st.sampled_from("<>"))
def test_fixed_width_strings_lose_only_their_padding(texts, encoded, order):
    array = np.array([each.encode() for each in texts], "S") if encoded else np.array(texts, "U")
    array = np.stack([array, array[::-1]]).astype(array.dtype.newbyteorder(order)).T
    expected = [[each if encoded else each.encode() for each in row] for row in array.tolist()]
    assert tfc.tensor(array).tolist() == expected


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "float64", "int32", "int64"])
def test_item_gives_numpys_python_value(dtype):
    for value in (0, 1, -7):
        array = (
            np.array([[value / 3]]).astype(dtype)
            if "float" in dtype
            else np.array([value]).astype(dtype)
        )
        item = tfc.tensor(array).item()
        assert (item, type(item)) == (array.item(), type(array.item()))
    for size in (0, 2):
        with pytest.raises(TypeError, match="Only one element"):
            tfc.tensor(np.ones(size, dtype)).item()


def test_converting_a_tensor_is_checked_too():
    assert_same(tfc.tensor(tfc.tensor([1.0, 2.0]), "int8"), np.int8([1, 2]))
    with pytest.raises(ValueError, match=r"1\.5"):
        tfc.tensor(tfc.tensor(1.5), "int32")


def test_lists_of_tensors_are_stacked():
    one = tfc.tensor(1.0, "float64")
    assert_same(tfc.tensor([[one, 2], [3, 4]]), np.float64([[1, 2], [3, 4]]))
    assert_same(tfc.tensor([tfc.tensor(1), 0.1], "float64"), np.float64([1, 0.1]))


def test_endless_nesting_is_refused():
    nested = []
    nested += [nested, nested]
    with pytest.raises(ValueError, match="nested more than 64"):
        tfc.tensor(nested)


@pytest.mark.parametrize("offset", [0, 4, 16, 32])
def test_tensor_is_independent_of_its_source_at_any_alignment(offset):
    array = at_offset(np.zeros(16, "f4"), offset)
    values = [tfc.tensor(array), tfc.from_dlpack(array), ops.Identity(array), tfc.Variable(array)]
    array[3] = 42
    assert not any(each.numpy().any() for each in values)


def test_sharing_happens_on_request_and_keeps_the_array_alive():
    array = at_offset(np.zeros(16, "f4"), 0)
    shared = tfc.tensor(array, copy=False)
    copies = [tfc.tensor(shared), tfc.Variable(shared), tfc.Variable(array).assign(shared)]
    copies[1].assign_add(1).assign_sub(1)
    copies.append(tfc.Variable(array))
    ops.AssignVariableOp(copies[-1], shared)
    array[3] = 42
    del array
    assert float(shared[3]) == 42
    assert not any(each.numpy().any() for each in copies)


@pytest.mark.parametrize(
    "value",
    [
        at_offset(np.zeros(16, "f4"), 4),
        at_offset(np.zeros(16, "f4"), 0)[::2],
        at_offset(np.zeros(16, ">f4"), 0),
        np.array([b"a"], object),
        [0.0],
    ],
)
def test_sharing_that_is_impossible_raises_or_copies(value):
    with pytest.raises(ValueError, match="copy=False"):
        tfc.tensor(value, copy=False)
    assert ops.GatherV2(tfc.tensor(value, copy=None), 0, 0).item() == value[0]


def test_asarray_is_a_read_only_view_and_numpy_a_writable_copy():
    value = tfc.tensor([1.0, 2.0]) + 0
    view, independent = np.asarray(value), value.numpy()
    assert np.shares_memory(view, np.asarray(value))
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    assert np.asarray(value) is not view
    independent[0] = np.array(value)[1] = 9
    del value
    for _ in range(10):
        tfc.tensor([7.0, 7.0]) + 0
    assert view.tolist() == [1, 2]


def test_rank_may_exceed_numpys():
    deep = ops.Reshape(5.0, [1] * 253)
    assert deep.shape == (1,) * 253
    assert float(deep.sum()) == 5
    assert "float32" in repr(deep)
    with pytest.raises(errors.InvalidArgumentError, match="at most 64 dimensions"):
        deep.numpy()


def test_a_scalar_is_formatted_as_its_value():
    step = tfc.Variable(7)
    assert f"step-{step} {tfc.tensor(0.1)} {tfc.tensor(True)}" == "step-7 0.1 True"
    for other in tfc.tensor([7]), step.handle:
        assert f"{other}" == repr(other)
    traced = []
    tfc.function(lambda x: traced.extend([f"{step}", f"{x}" == str(x)]))(step.read())
    assert traced[1]
    with pytest.raises(TypeError, match="is symbolic"):
        tfc.function(lambda x: f"{x:.3f}")(tfc.tensor(0.5))


def test_python_protocols():
    value = tfc.tensor([[1, 2], [3, 4]])
    assert repr(value) == "Tensor([[1, 2],\n        [3, 4]], shape=(2, 2), dtype=int32)"
    assert (len(value), value.ndim, value.size) == (2, 2, 4)
    assert [row.tolist() for row in value] == [[1, 2], [3, 4]]
    assert (3 in value, 5 in value) == (True, False)
    assert "abc"[value[0, 0]] == "b"
    assert f"{tfc.tensor(0.5):.2f}" == "0.50"
    assert (value == None) is False  # noqa: E711
    assert copy.deepcopy(value).tolist() == value.tolist()
    assert (np.sum(value).item(), np.mean(value).item(), np.sqrt(value)[1, 1]) == (10, 2.5, 2)
    for misuse in (bool, float, lambda v: len(v[0, 0]), tfc.Tensor, lambda v: v + object()):
        with pytest.raises((TypeError, ValueError)):
            misuse(value)
