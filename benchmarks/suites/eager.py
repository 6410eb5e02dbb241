"""Start-up, operators, ops and variables, also beside PyTorch if it is installed."""

import importlib.util
import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from harness import Growth, Row, best_times, compare, compare_processes, first_result, growth

import tfcffi as tfc

# Lower-case names are tfcffi's values, and upper-case ones are TensorFlow's.
CASES = [
    ("`a + b`, 2x2", "a + b", "A + B", 3),
    ("`ops.AddV2`", "ops.AddV2(a, b)", "raw.AddV2(x=A, y=B)", 2),
    ("`a @ b`", "a @ b", "A @ B", 3),
    ("`a.sum()`", "a.sum()", "tf.reduce_sum(A)", 3),
    ("`a * 2.0`", "a * 2.0", "A * 2.0", 5),
    ("`a[0, 1:]`", "a[0, 1:]", "A[0, 1:]", 5),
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
    ("Op with 10,000 inputs", "ops.Pack([a] * 10_000)", "raw.Pack(values=[A] * 10_000)"),
    ("Op with several outputs", "ops.TopKV2(a, 1)", "raw.TopKV2(input=A, k=1)"),
    ("Op with 1,000 outputs", "ops.Unpack(m, 1000)", "raw.Unpack(value=M, num=1000)"),
    ("Scalar that never repeats", "a * next(reals)", "A * next(reals)"),
    ("Index that keeps changing", "m[next(rows), 2:]", "M[next(rows), 2:]"),
    ("Integer-array index", "m[picks]", "tf.gather(M, picks)"),
    ("Boolean mask", "m[mask]", "M[MASK]"),
    ("Boolean mask, 1000x1000", "m[half]", "M[HALF]"),
    (
        "Two tensors of 100,000 indices",
        "m[many, many]",
        "tf.gather_nd(M, tf.stack([MANY, MANY], 1))",
    ),
    ("`a // b`, floats", "a // b", "A // B"),
    ("`a // b`, floats, 1000x1000", "m // 0.3", "M // 0.3"),
    ("`a << b`", "i << i", "tf.bitwise.left_shift(I, I)"),
    ("Sum of 100,000 int32, in 64 bits", "many.sum()", "tf.reduce_sum(tf.cast(MANY, tf.int64))"),
    ("`a.astype`", "a.astype(tfc.int32)", "tf.cast(A, tf.int32)"),
    ("`a.T`, 1000x1000", "m.T", "tf.transpose(M)"),
    (
        "Transposing 6 MB of images",
        "batch.transpose(0, 3, 1, 2)",
        "tf.transpose(BATCH, [0, 3, 1, 2])",
    ),
    (
        "`ops.MaxPool`, 6 MB",
        "ops.MaxPool(batch, [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')",
        "tf.nn.max_pool2d(BATCH, 2, 2, 'VALID')",
    ),
    (
        "`ops.Conv2D`, 6 MB",
        "ops.Conv2D(batch, weights, [1, 1, 1, 1], 'SAME')",
        "tf.nn.conv2d(BATCH, WEIGHTS, 1, 'SAME')",
    ),
    ("`ops.Softmax`, 1000x1000", "ops.Softmax(m)", "raw.Softmax(logits=M)"),
    ("Iterating over 1,000 rows", "list(m)", "list(M)"),
    ("Op in a `device` block", "with tfc.device('CPU:0'): a + b", "with tf.device('CPU:0'): A + B"),
    ("Random op", "ops.RandomUniform([2, 2], tfc.float32)", "tf.random.uniform([2, 2])"),
    (
        "Chain of fresh tensors",
        "((a @ b + 1).T @ a).mean(0)",
        "tf.reduce_mean(tf.transpose(A @ B + 1) @ A, 0)",
    ),
    ("`float(a.sum())`", "float(a.sum())", "float(tf.reduce_sum(A))"),
    ("New variable", "tfc.Variable(a)", "tf.Variable(A)"),
    ("`v.assign_add(a)`", "v.assign_add(a)", "V.assign_add(A)"),
    ("`v * a`", "v * a", "V * A"),
    ("`a @ b`, 1000x1000", "m @ m", "M @ M"),
    ("`a + b`, 1000x1000", "m + m", "M + M"),
]
# PyTorch runs tfcffi's statement in these cases, on tensors of its own.
IN_PYTORCH = {
    *("a + b", "a @ b", "a.sum()", "a * 2.0", "a[0, 1:]", "a // b", "float(a.sum())", "v * a"),
    *("m[mask]", "m[half]", "m[many, many]", "m // 0.3", "m @ m", "m + m", "list(m)"),
    "((a @ b + 1).T @ a).mean(0)",
}


def inputs() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "a": random.random((2, 2), np.float32),
        "b": random.random((2, 2), np.float32),
        "m": random.random((1000, 1000), np.float32),
        "i": random.integers(8, size=(2, 2), dtype=np.int32),
        "many": random.integers(1000, size=100_000, dtype=np.int32),
        "half": random.random((1000, 1000)) < 0.5,
        "image": random.random((1, 4, 4, 1), np.float32),
        "batch": random.random((16, 56, 56, 32), np.float32),
        "weights": random.random((3, 3, 32, 32), np.float32),
        "mask": random.random(1000) < 0.01,
    }


def pytorch_names() -> dict[str, object]:
    import torch

    tensors = {name: torch.from_numpy(array) for name, array in inputs().items()}
    return tensors | {"v": torch.nn.Parameter(tensors["a"], requires_grad=False)}


def names() -> dict[str, object]:
    arrays = inputs()
    return {
        **{name: tfc.tensor(array) for name, array in arrays.items()},
        **{name.upper(): tf.constant(array) for name, array in arrays.items()},
        "tf": tf,
        "tfc": tfc,
        "ops": tfc.ops,
        "raw": tf.raw_ops,
        "v": tfc.Variable(arrays["a"]),
        "V": tf.Variable(arrays["a"]),
        "prepared": tfc.Op("MatMul", transpose_a=True),
        "picks": np.random.default_rng(0).integers(1000, size=8),
        "reals": itertools.count(0.5),
        "rows": itertools.cycle(range(1000)),
    }


def rows() -> Iterator[Row | Growth]:
    time, memory = compare_processes(
        "Process start to first result",
        "import tfcffi as tfc; a = tfc.tensor([1., 2.]); (a + a).numpy()",
        "import tensorflow as tf; a = tf.constant([1., 2.]); (a + a).numpy()",
        target=6,
    )
    has_pytorch = importlib.util.find_spec("torch") is not None
    if has_pytorch:
        code = "import torch; a = torch.tensor([1., 2.]); (a + a).numpy()"
        seconds, peak = map(min, zip(*(first_result(code) for _ in range(5)), strict=True))
        time, memory = time._replace(pytorch=seconds), memory._replace(pytorch=peak)
    yield time
    yield memory._replace(target=1 / 0.72)
    values, pytorch_values = names(), pytorch_names() if has_pytorch else None
    for case in CASES:
        row = compare(*case, names=values)
        if pytorch_values and case[1] in IN_PYTORCH:
            # It does not take turns with the others, because its threads spin after each op.
            row = row._replace(pytorch=best_times(case[1], names=pytorch_values, rounds=15)[0])
        yield row
    a = tfc.tensor([1.0, 2.0])
    yield growth("Inputs of an op", lambda size: lambda: tfc.ops.AddN([a] * size), 1000)
    yield growth("Outputs of an op", lambda size: lambda: tfc.ops.IdentityN([a] * size), 1000)
    yield growth("Variables", lambda size: lambda: [tfc.Variable(a) for _ in range(size)], 1000)
