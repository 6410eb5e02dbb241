"""Saving, opening, reading and restoring checkpoints."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tensorflow as tf
from harness import Growth, Row, compare, growth

import tfcffi as tfc

# Both sides read the checkpoint at `a`, except to restore.
# Opening also takes hold of the data file, which TensorFlow leaves until the first read.
CASES = {
    "save": ("tfc.Checkpoint.save(a, ours)", "theirs.write(b)"),
    "restore": ("tfc.Checkpoint(a).restore(ours)", "theirs.read(b)"),
    "open and read one": ("tfc.Checkpoint(a)['v0']", "tf.train.load_variable(a, 'v0')"),
    "open, hold the data open and list": ("tfc.Checkpoint(a).specs", "tf.train.list_variables(a)"),
    "read one": ("opened['v0']", "OPENED.get_tensor('v0')"),
}
SMALL = np.ones(64, np.float32)


def variables(count: int, value: np.ndarray) -> dict[str, tfc.Variable]:
    return {f"v{n}": tfc.Variable(value) for n in range(count)}


def strings(count: int) -> np.ndarray:
    return np.array([b"word %d" % n for n in range(count)], object)


def compared(folder: str, title: str, count: int, value: np.ndarray, *cases: str) -> Iterator[Row]:
    ours = variables(count, value)
    theirs = tf.train.Checkpoint(**{key: tf.Variable(value) for key in ours})
    a, b = tfc.Checkpoint.save(f"{folder}/ours", ours), theirs.write(f"{folder}/theirs")
    names = {"tf": tf, "tfc": tfc, "ours": ours, "theirs": theirs, "a": a, "b": b}
    names |= {"opened": tfc.Checkpoint(a), "OPENED": tf.train.load_checkpoint(a)}
    for case in cases or CASES:
        yield compare(f"Checkpoint {case}, {title}", *CASES[case], names=names, rounds=5)


def round_trip(prefix: str, values: dict[str, tfc.Variable]) -> Callable[[], object]:
    return lambda: tfc.Checkpoint(tfc.Checkpoint.save(prefix, values)).restore(values)


def rows() -> Iterator[Row | Growth]:
    with tempfile.TemporaryDirectory() as folder:
        yield from compared(folder, "100 small variables", 100, SMALL)
        large = "save", "restore", "open and read one"
        yield from compared(folder, "64 MB", 4, np.ones(2**22, np.float32), *large)
        yield from compared(folder, "100,000 strings", 1, strings(100_000), *large)
        trip, title = partial(round_trip, f"{folder}/grown"), "Checkpoint save and restore"
        yield growth(f"{title}, by entries", lambda n: trip(variables(n, SMALL)), 500)
        yield growth(f"{title}, by strings", lambda n: trip(variables(1, strings(n))), 100_000)
