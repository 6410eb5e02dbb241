"""How the folder `0.2.0` was made. It has to be run by release 0.2.0, and never needs to be again.

    git worktree add /tmp/old 24eae78
    (cd /tmp/old && python build_ffi.py)
    PYTHONPATH=/tmp/old python tests/compatibility/write_0_2_0.py

That release wrote no assets. A table that was filled from a file went into the checkpoint.
"""

import collections
import dataclasses
import re
import tempfile
from pathlib import Path

import numpy as np

import tfcffi as tfc
from tfcffi import ops

FOLDER = Path(__file__).with_name("0.2.0")
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
Moments = collections.namedtuple("Moments", ["mean", "variance"])


@dataclasses.dataclass
class Layer:
    kernel: object
    bias: object


def write_manual():
    """Copy the Python blocks of each page into one script."""
    checkout = Path(tfc.__file__).parent.parent
    (FOLDER / "manual").mkdir(parents=True)
    for page in [checkout / "README.md", *(checkout / "docs").glob("*.md")]:
        if blocks := BLOCK.findall(page.read_text()):
            (FOLDER / "manual" / f"{page.stem}.txt").write_text("\n".join(blocks))


def write_model():
    kernel = tfc.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    bias = tfc.Variable([0.5, -0.5])
    calls = tfc.Variable(7, "int64")
    title = tfc.Variable("café")
    offsets = tfc.tensor([10.0, 20.0])
    # A captured tensor of this size was saved as a variable, and not as a constant.
    large = tfc.tensor((np.arange(2**18 + 1) % 7).astype(np.uint8))

    vocabulary = ops.HashTableV2(tfc.string, tfc.int64)
    with tempfile.NamedTemporaryFile("w") as file:
        print("red\ngreen\nblue", file=file, flush=True)
        ops.InitializeTableFromTextFileV2(vocabulary, file.name, key_index=-2, value_index=-1)
    vectors = ops.MutableHashTableOfTensorsV2(tfc.int64, tfc.float32, value_shape=[2])
    ops.LookupTableInsertV2(vectors, np.int64([0, 2]), [[1.0, 2.0], [3.0, 4.0]])
    prices = ops.MutableDenseHashTableV2(
        np.int64(-1), np.int64(-2), tfc.float32, initial_num_buckets=8
    )
    ops.LookupTableInsertV2(prices, np.int64([1, 2]), [1.5, 2.5])

    @tfc.function(signature=[tfc.Spec((None, 3), tfc.float32)])
    def predict(x):
        scores = x @ kernel + bias
        return {"scores": scores, "more": {"shifted": scores + offsets, "both": [x.sum(), title]}}

    @tfc.function(signature=[tfc.Spec((None,), tfc.string)])
    def look_up(words):
        ids = ops.LookupTableFindV2(vocabulary, words, np.int64(9))
        return {
            "ids": ids,
            "vectors": ops.LookupTableFindV2(vectors, ids, [0.0, 0.0]),
            "prices": ops.LookupTableFindV2(prices, ids, 0.0),
            "large": large[2**18 - ids],
        }

    @tfc.function(signature=[tfc.Spec((), tfc.int32)])
    def loop(steps):
        def body(i, total):
            return i + 1, tfc.cond(i % 2 == 0, lambda: total + bias, lambda: total * 2)

        return tfc.while_loop(lambda i, _: i < steps, body, (0, tfc.tensor([1.0, 1.0])))

    @tfc.function
    def count():
        calls.assign_add(1)
        return {"calls": calls.read()}

    signatures = {"serving_default": predict, "look_up": look_up, "loop": loop, "count": count}
    tfc.SavedModel.export(str(FOLDER / "model"), signatures)


def write_checkpoint():
    state = {
        "layers": [
            Layer(tfc.Variable([[1.0, 2.0], [3.0, 4.0]]), tfc.Variable([0.5, 1.5], "bfloat16"))
        ],
        "moments": Moments(np.float64([0.1, 0.2]), tfc.tensor([1 + 2j], "complex64")),
        "by_id": {3: (tfc.Variable([True, False]), tfc.tensor(np.ones((0, 2), np.int8)))},
        "words": tfc.Variable([b"caf\xc3\xa9", b"", b"\xff\x00"]),
        "a.b/c": tfc.Variable(2**40, "int64"),
    }
    for step in (9, 10):
        tfc.Checkpoint.save(str(FOLDER / f"training/step-{step}"), state | {"step": step})


def write_graphs():
    @tfc.function
    def power(base, exponent):
        return tfc.while_loop(
            lambda i, _: i < exponent, lambda i, y: (i + 1, y * base), (0, ops.OnesLike(base))
        )[1]

    with tfc.Graph().as_default() as graph:
        x = ops.Placeholder(tfc.float32, (None, 2), name="x")
        exponent = ops.PlaceholderWithDefault(3, shape=(), name="exponent")
        with graph.name_scope("layer"):
            y = ops.Relu(x @ np.float32([[1, -1], [2, 1]]), name="y")
        ops.Identity(power(y, exponent), name="power")
    graph.save(str(FOLDER / "graph.pb"))
    graph.save(str(FOLDER / "graph.pbtxt"))


if __name__ == "__main__":
    if tfc.__version__ != "0.2.0":
        raise SystemExit(f"This needs release 0.2.0 on PYTHONPATH, and found {tfc.__version__}.")
    write_manual()
    write_model()
    write_checkpoint()
    write_graphs()
