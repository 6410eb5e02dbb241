"""Files on plain paths and through the fsspec bridge, against TensorFlow's native file://.

A write here replaces its file all at once, which `tf.io.write_file` does not, so writes are also
timed against TensorFlow's way to do that.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fsspec
import tensorflow as tf
from harness import Growth, Row, compare, growth
from tensorflow.python.lib.io import file_io

import tfcffi as tfc

# Each case is given a file's URI on the bridge as `ours`, and its native one as `theirs`.
CASES = [
    ("`ops.ReadFile`", "tfc.ops.ReadFile(ours)", "tf.io.read_file(theirs)"),
    ("`fs.read`", "tfc.fs.read(ours)", "tf.io.gfile.GFile(theirs, 'rb').read()"),
    (
        "`ops.WriteFile` (atomic, unlike TensorFlow's)",
        "tfc.ops.WriteFile(ours, a)",
        "tf.io.write_file(theirs, A)",
    ),
]
# These are given a directory of 1,000 files, one of which is "0".
SMALL_CASES = [
    ("`fs.write`, 1 KB, against an atomic write", "tfc.fs.write(f, data)", "atomic_write(F, data)"),
    (
        "`ops.WriteFile`, 1 KB, against a write and a rename",
        "tfc.ops.WriteFile(f, a)",
        "tf.io.write_file(F + '~', A); tf.io.gfile.rename(F + '~', F, True)",
    ),
    ("`fs.stat`", "tfc.fs.stat(f)", "tf.io.gfile.stat(F)"),
    ("`fs.exists`", "tfc.fs.exists(f)", "tf.io.gfile.exists(F)"),
    ("`fs.listdir`, 1,000 files", "tfc.fs.listdir(ours)", "sorted(tf.io.gfile.listdir(theirs))"),
    (
        "`ops.MatchingFiles`, 1,000 files",
        "tfc.ops.MatchingFiles(ours + '/*')",
        "tf.io.matching_files(theirs + '/*')",
    ),
]


def filled(parent: str, count: int) -> Path:
    directory = Path(tempfile.mkdtemp(dir=parent))
    for name in range(count):
        (directory / str(name)).touch()
    return directory


def small_jobs(parent: str) -> Iterator[Row | Growth]:
    directory, data = filled(parent, 1000), b"x" * 1024
    names = {"tf": tf, "tfc": tfc, "atomic_write": file_io.atomic_write_string_to_file}
    names |= {"data": data, "a": tfc.tensor(data), "A": tf.constant(data)}
    for way, ours, theirs in ("plain", "", ""), ("through fsspec", "posix://", "file://"):
        names |= {"ours": f"{ours}{directory}", "f": f"{ours}{directory}/0"}
        names |= {"theirs": f"{theirs}{directory}", "F": f"{theirs}{directory}/0"}
        for case, *statements in SMALL_CASES:
            yield compare(f"{case}, {way}", *statements, names=names)

    names |= {"f": "ram://timed/0", "F": "ram://timed/0"}
    tfc.fs.write(names["f"], data)
    yield compare("`fs.stat`, ram://", "tfc.fs.stat(f)", "tf.io.gfile.stat(F)", names=names)
    reads = "tfc.fs.read(f)", "tf.io.gfile.GFile(F, 'rb').read()"
    yield compare("`fs.read`, 1 KB, ram://", *reads, names=names)

    def matching(count: int) -> Callable[[], object]:
        return partial(tfc.ops.MatchingFiles, f"posix://{filled(parent, count)}/*")

    yield growth("`ops.MatchingFiles` through fsspec, by files", matching, 2000)


def rows() -> Iterator[Row | Growth]:
    tfc.fs.register("posix", fsspec.filesystem("file"))
    with tempfile.TemporaryDirectory() as directory:
        yield from small_jobs(directory)
        path = Path(directory, "file")
        for label, size in (("256 MB", 256 << 20), ("1 KB", 1 << 10)):
            contents, is_large = b"x" * size, size > 1 << 20
            path.write_bytes(contents)
            names = {"tf": tf, "tfc": tfc, "ours": f"posix://{path}", "theirs": f"file://{path}"}
            names |= {"a": tfc.tensor(contents), "A": tf.constant(contents)}
            for case, ours, theirs in CASES:
                target = 0.7 if is_large and "read" in theirs else 0.95
                title, rounds = f"{case} through fsspec, {label}", 3 if is_large else 15
                yield compare(title, ours, theirs, target, names, rounds)
    tfc.fs.unregister("posix")
