"""Start-up, tensors, operators and ops."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from harness import Row, compare, compare_processes

import tfcffi as tfc

# Lower-case names are tfcffi's values, and upper-case ones are TensorFlow's.
CASES = [
    ("`a + b`, 2x2", "a + b", "A + B", 3),
    ("`ops.AddV2`", "ops.AddV2(a, b)", "raw.AddV2(x=A, y=B)", 2),
    ("`a @ b`", "a @ b", "A @ B", 3),
    ("`a.sum()`", "a.sum()", "tf.reduce_sum(A)", 3),
    ("`a * 2.0`", "a * 2.0", "A * 2.0", 5),
    ("`a[0, 1:]`", "a[0, 1:]", "A[0, 1:]", 5),
    ("NumPy to tensor and back, 2x2", "tfc.tensor(small).numpy()", "tf.constant(small).numpy()", 2),
    ("64 MB array to tensor, copying", "tfc.tensor(huge)", "tf.constant(huge)", 1.4),
    ("64 MB array to tensor, shared", "tfc.tensor(huge, copy=False)", "tf.constant(huge)", 1.4),
    (
        "100,000 short strings in and out",
        "tfc.tensor(words).numpy()",
        "tf.constant(words).numpy()",
        1,
    ),
    (
        "Op with attrs",
        "ops.MatMul(a, b, transpose_a=True)",
        "raw.MatMul(a=A, b=B, transpose_a=True)",
    ),
    ("Prepared `Op`", "prepared(a, b)", "raw.MatMul(a=A, b=B, transpose_a=True)"),
    (
        "Op with list attrs",
        "ops.MaxPool(image, [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')",
        "raw.MaxPool(input=IMAGE, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding='VALID')",
    ),
    ("Op with a list input", "ops.ConcatV2([a, b], 0)", "raw.ConcatV2(values=[A, B], axis=0)"),
    ("Op with 1,000 inputs", "ops.AddN([a] * 1000)", "raw.AddN(inputs=[A] * 1000)"),
    ("Op with several outputs", "ops.TopKV2(a, 1)", "raw.TopKV2(input=A, k=1)"),
    ("Op with 1,000 outputs", "ops.Unpack(m, 1000)", "raw.Unpack(value=M, num=1000)"),
    ("Scalar that never repeats", "a * next(reals)", "A * next(reals)"),
    ("Index that keeps changing", "m[next(rows), 2:]", "M[next(rows), 2:]"),
    ("Integer-array index", "m[picks]", "tf.gather(M, picks)"),
    ("Boolean mask", "m[mask]", "M[MASK]"),
    ("`a // b`, floats", "a // b", "A // B"),
    (
        "Chain of fresh tensors",
        "((a @ b + 1).T @ a).mean(0)",
        "tf.reduce_mean(tf.transpose(A @ B + 1) @ A, 0)",
    ),
    ("`float(a.sum())`", "float(a.sum())", "float(tf.reduce_sum(A))"),
    ("`np.asarray(a)`, again", "np.asarray(a)", "np.asarray(A)"),
    ("`np.asarray(a + b)`", "np.asarray(a + b)", "np.asarray(A + B)"),
    (
        "Nested lists to tensor, 2x2",
        "tfc.tensor([[1., 2.], [3., 4.]])",
        "tf.constant([[1., 2.], [3., 4.]])",
    ),
    ("List of 100,000 floats to tensor", "tfc.tensor(floats)", "tf.constant(floats)"),
    ("List of 100,000 `str` to tensor", "tfc.tensor(texts)", "tf.constant(texts)"),
    ("Transposed 4 MB array to tensor", "tfc.tensor(square.T)", "tf.constant(square.T)"),
    ("64 MB tensor to array, copying", "h.numpy()", "H.numpy()"),
    ("New variable", "tfc.Variable(a)", "tf.Variable(A)"),
    ("`v.assign_add(a)`", "v.assign_add(a)", "V.assign_add(A)"),
    ("`v * a`", "v * a", "V * A"),
    ("`a @ b`, 1000x1000", "m @ m", "M @ M"),
    ("`a + b`, 1000x1000", "m + m", "M + M"),
]


def names() -> dict[str, object]:
    random = np.random.default_rng(0)
    memory = np.ones(2**24 + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    arrays = {
        "a": random.random((2, 2), np.float32),
        "b": random.random((2, 2), np.float32),
        "m": random.random((1000, 1000), np.float32),
        "h": memory[start : start + 2**24],
        "image": random.random((1, 4, 4, 1), np.float32),
        "mask": random.random(1000) < 0.01,
    }
    texts = [f"word{number}" for number in range(100_000)]
    return {
        **{name: tfc.tensor(array) for name, array in arrays.items()},
        **{name.upper(): tf.constant(array) for name, array in arrays.items()},
        "np": np,
        "tf": tf,
        "tfc": tfc,
        "ops": tfc.ops,
        "raw": tf.raw_ops,
        "v": tfc.Variable(arrays["a"]),
        "V": tf.Variable(arrays["a"]),
        "prepared": tfc.Op("MatMul", transpose_a=True),
        "small": arrays["a"],
        "square": arrays["m"],
        "huge": arrays["h"],
        "picks": random.integers(1000, size=8),
        "floats": random.random(100_000).tolist(),
        "texts": texts,
        "words": np.array([text.encode() for text in texts], object),
        "reals": itertools.count(0.5),
        "rows": itertools.cycle(range(1000)),
    }


def rows() -> Iterator[Row]:
    time, memory = compare_processes(
        "Process start to first result",
        "import tfcffi as tfc; a = tfc.tensor([1., 2.]); (a + a).numpy()",
        "import tensorflow as tf; a = tf.constant([1., 2.]); (a + a).numpy()",
        target=6,
    )
    yield time
    yield memory._replace(target=1 / 0.72)
    values = names()
    for case in CASES:
        yield compare(*case, names=values)
