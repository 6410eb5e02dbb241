"""Arrays, lists and strings to tensors, and back."""

import pickle
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth

import tfcffi as tfc

# Lower-case names are tfcffi's values, and upper-case ones are TensorFlow's.
CASES = [
    ("NumPy to tensor and back, 2x2", "tfc.tensor(small).numpy()", "tf.constant(small).numpy()", 2),
    ("64 MB array to tensor, copying", "tfc.tensor(huge)", "tf.constant(huge)", 1.4),
    ("64 MB array to tensor, shared", "tfc.tensor(huge, copy=False)", "tf.constant(huge)", 1.4),
    (
        "100,000 short strings in and out",
        "tfc.tensor(words).numpy()",
        "tf.constant(words).numpy()",
        1,
    ),
    ("64 MB tensor to array, copying", "h.numpy()", "H.numpy()"),
    ("`a.numpy()`", "a.numpy()", "A.numpy()"),
    ("`np.asarray(a)`, again", "np.asarray(a)", "np.asarray(A)"),
    ("`np.asarray(a + a)`", "np.asarray(a + a)", "np.asarray(A + A)"),
    ("`float(a)`", "float(s)", "float(S)"),
    ("`np.from_dlpack(a)`", "np.from_dlpack(a)", "np.from_dlpack(A)"),
    (
        "`from_dlpack`, shared",
        "tfc.from_dlpack(huge, copy=False)",
        "tf.experimental.dlpack.from_dlpack(huge.__dlpack__())",
    ),
    ("Pickling and unpickling, 2x2", "loads(dumps(a))", "loads(dumps(A))"),
]


def floats(count: int) -> list[float]:
    return np.random.default_rng(0).random(count).tolist()


def texts(count: int) -> list[str]:
    return [f"word{number}" for number in range(count)]


VALUES: dict[str, Callable[[], object]] = {
    "A float": lambda: 1.5,
    "A `str`": lambda: "word",
    "Nested lists, 2x2,": lambda: [[1.0, 2.0], [3.0, 4.0]],
    "1,000 floats": lambda: floats(1000),
    "100,000 floats": lambda: floats(100_000),
    "1,000,000 floats": lambda: floats(1_000_000),
    "50,000 pairs of ints": lambda: [[number, -number] for number in range(50_000)],
    "100,000 bools": lambda: [each < 0.5 for each in floats(100_000)],
    "10,000 NumPy scalars": lambda: list(np.float32(floats(10_000))),
    "1,000 arrays": lambda: list(np.ones((1000, 100), np.float32)),
    "100,000 `str`": lambda: texts(100_000),
    "1,000,000 `str`": lambda: texts(1_000_000),
    "A Unicode array of 100,000 words": lambda: np.array(["café", *texts(99_999)]),
    "A transposed 4 MB array": lambda: np.ones((1000, 1000), np.float32).T,
}


def names() -> dict[str, object]:
    memory = np.ones(2**24 + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    small, huge = np.ones((2, 2), np.float32), memory[start : start + 2**24]
    arrays = {"a": small, "h": huge, "s": small[0, 0]}
    return {
        **{name: tfc.tensor(array) for name, array in arrays.items()},
        **{name.upper(): tf.constant(array) for name, array in arrays.items()},
        "np": np,
        "tf": tf,
        "tfc": tfc,
        "dumps": pickle.dumps,
        "loads": pickle.loads,
        "small": small,
        "huge": huge,
        "words": np.array([text.encode() for text in texts(100_000)], object),
    }


def round_trip(value: object) -> Callable[[], object]:
    return lambda: tfc.tensor(value).numpy()


def rows() -> Iterator[Row | Growth]:
    values = names()
    for case in CASES:
        yield compare(*case, names=values)
    for label, make in VALUES.items():
        values["value"] = make()
        yield compare(
            f"{label} to a tensor", "tfc.tensor(value)", "tf.constant(value)", names=values
        )
    yield growth("Floats in and out", lambda size: round_trip(floats(size)), 100_000)
    yield growth("Strings in and out", lambda size: round_trip(texts(size)), 100_000)
